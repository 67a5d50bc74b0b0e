"""The optional header of a gt.txt, det.txt or tracks file, which maps columns to MOTChallenge's order."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from modelpack_reid.io.delimited import MIN_CELL_COUNT
from modelpack_reid.io.tables import find_column_indices, normalize_column_name

COLUMN_ALIASES = {
    "frame": ("frame", "frameid", "framenumber", "frameno", "framenum", "frameidx", "frameindex", "fid", "imageid"),
    "id": (
        "trackid",
        "trackerid",
        "objectid",
        "objid",
        "targetid",
        "personid",
        "identity",
        "track",
        "tid",
        "pid",
        "id",
    ),
    "left": ("left", "xleft", "x1", "xmin", "minx", "xtl", "tlx", "topleftx", "x0", "x"),
    "top": ("top", "ytop", "y1", "ymin", "miny", "ytl", "tly", "toplefty", "y0", "y"),
    "width": ("width", "w"),
    "height": ("height", "h"),
    "right": ("right", "xright", "x2", "xmax", "maxx", "xbr", "brx"),
    "bottom": ("bottom", "ybottom", "y2", "ymax", "maxy", "ybr", "bry"),
    "center_x": ("cx", "xc", "xcenter", "xcentre", "centerx", "centrex"),
    "center_y": ("cy", "yc", "ycenter", "ycentre", "centery", "centrey"),
    "score": (
        *("conf", "confidence", "score", "confidencescore", "prob", "probability"),
        *("counts", "flag", "notignored", "consider", "active"),
    ),
    "class": ("class", "classid", "cls", "category", "categoryid", "label", "classname"),
    "visibility": ("visibility", "vis", "visibilityratio"),
}
"""The accepted names of each column in order of preference: normalised, and without a `bb`, `bbox` or `box` prefix."""
STANDARD_COLUMNS = ("frame", "id", "left", "top", "width", "height", "score", "class", "visibility")
DEFAULT_VALUES = {"id": -1.0, "score": 1.0, "class": 1.0}
INDEX_COLUMN_ALIASES = ("", "unnamed0", "index", "idx", "row")


class AxisColumns(NamedTuple):
    """The names of the columns that can describe a box along one axis."""

    start: str
    end: str
    center: str
    size: str


AXES = (AxisColumns("left", "right", "center_x", "width"), AxisColumns("top", "bottom", "center_y", "height"))


@dataclass(frozen=True)
class MotHeader:
    """A parsed header line.

    Attributes:
        column_indices: Index of each recognised column, by its key in `COLUMN_ALIASES`.
        has_index_column: Whether the first column is a row index, as pandas and R write it.
        column_count: Number of columns, recognised or not.
    """

    column_indices: dict[str, int]
    has_index_column: bool
    column_count: int

    @property
    def is_standard(self) -> bool:
        """Whether the columns are in MOTChallenge's order, after any index column."""
        if self.column_indices and self.get_missing_columns():
            return False

        offset = int(self.has_index_column)
        return all(
            column in STANDARD_COLUMNS and index == offset + STANDARD_COLUMNS.index(column)
            for column, index in self.column_indices.items()
        )

    def get_missing_columns(self) -> list[str]:
        """Return a description of each required column, or pair of columns, that the header lacks."""
        missing = [] if "frame" in self.column_indices else ["frame"]
        for axis in AXES:
            sufficient_pairs = ({axis.start, axis.size}, {axis.start, axis.end}, {axis.center, axis.size})
            if not any(pair <= self.column_indices.keys() for pair in sufficient_pairs):
                missing.append(f"{axis.start} with {axis.size} or {axis.end}")
        return missing

    def convert_row(self, values: Sequence[float]) -> tuple[float, ...]:
        """Convert `values`, given in the order of `column_indices`, to the order of `STANDARD_COLUMNS`."""
        row = DEFAULT_VALUES | dict(zip(self.column_indices, values, strict=True))
        for axis in AXES:
            if axis.start in row and axis.end in row:
                row[axis.size] = row[axis.end] - row[axis.start]
            elif axis.center in row and axis.size in row:
                row[axis.start] = row[axis.center] - row[axis.size] / 2

        # The row ends after the box, or after the last optional column that the file has.
        last_index = max(
            index
            for index, column in enumerate(STANDARD_COLUMNS)
            if column == "height" or column in self.column_indices
        )
        return tuple(row[column] for column in STANDARD_COLUMNS[: last_index + 1])


def parse_mot_header(line: str) -> MotHeader | None:
    """Parse a header line. Return None for a line that names no column, such as a title."""
    names = _split_column_names(line)
    if {"x0", "y0", "x1", "y1"} <= set(names):  # Here (x1, y1) is the bottom right corner.
        names = [{"x1": "x2", "y1": "y2"}.get(name, name) for name in names]

    column_indices = find_column_indices(names, COLUMN_ALIASES)
    has_index_column = names[0] in INDEX_COLUMN_ALIASES
    # pandas names columns 0, 1, ... by default, and R names them V1, V2, ...
    has_default_names = has_index_column and all(re.fullmatch(r"v?\d+", name) for name in names[1:])

    if len(names) < MIN_CELL_COUNT or not (column_indices or has_default_names):
        return None
    return MotHeader(column_indices, has_index_column, column_count=len(names))


def _split_column_names(line: str) -> list[str]:
    """Return the normalised cells of a header line, which may be written as a `#` comment."""
    line = line.rstrip(" \t,;")
    delimiter = r"[,;\t]" if re.search(r"[,;\t]", line) else r" +"
    cells = re.split(delimiter, re.sub(r"^\s*#\s*(?=[^\s,;])", "", line))
    return [re.sub(r"^(bbox|bb|box)", "", normalize_column_name(cell)) for cell in cells]
