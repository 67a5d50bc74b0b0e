"""Parsing of one Darknet label file, which has one row per object."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from modelpack_reid.data.samples import Annotation, normalize_name
from modelpack_reid.errors import UserError
from modelpack_reid.io.delimited import split_cells
from modelpack_reid.io.files import File
from modelpack_reid.vision.boxes import MAX_BOXES_PER_IMAGE
from modelpack_reid.vision.types import Box

ROW_SYNTAX = "CLASS [IDENTITY] X_CENTRE Y_CENTRE WIDTH HEIGHT [TRACK], or CLASS and a polygon, in fractions from 0 to 1"
BOX_VALUE_COUNT = 4
MAX_NORMALIZED_COORDINATE = 2
"""A box may extend beyond its image, but a larger value is taken to be in pixels."""

_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|[-+]?(nan|inf)", re.IGNORECASE)


class DarknetRow(NamedTuple):
    """One row of a label file: a class index or name, and the numbers after it."""

    line_number: int
    class_text: str
    values: list[float]


def read_darknet_rows(file: File) -> list[DarknetRow]:
    """Return the rows of a label file. The meaning of their values depends on the dataset's other files.

    Raises:
        UserError: If a value is missing or not finite, or there are too many rows.
    """
    rows: list[DarknetRow] = []
    for line_number, line in enumerate(file.read_text().splitlines(), 1):
        if len(rows) > MAX_BOXES_PER_IMAGE:
            raise UserError(
                f"{file} has more than {MAX_BOXES_PER_IMAGE:,} boxes. Check it, or split its image into tiles."
            )

        if cells := split_cells(line):
            try:
                rows.append(_parse_row(line_number, cells))
            except ValueError as error:
                raise _make_row_error(file, line_number, error) from error
    return rows


def convert_darknet_rows(
    file: File,
    rows: Sequence[DarknetRow],
    *,
    class_names: Sequence[str] | None,
    pose_length: int | None,
    video_name: str,
) -> tuple[Annotation, ...]:
    """Return the distinct annotations of `rows`, with normalised xyxy boxes.

    Args:
        file: The label file, for error messages.
        rows: The result of `read_darknet_rows`.
        class_names: The names by class index. If None, the index itself is the name.
        pose_length: The number of values in a box and its keypoints; None if longer rows are polygons.
        video_name: The scope within which track ids are unique.

    Raises:
        UserError: If a row does not follow `ROW_SYNTAX`, or two rows have the same track id.
    """
    annotations = []
    for row in rows:
        try:
            coordinates, identity = _separate_identity(row.values, pose_length, video_name)
            class_name = _resolve_class_name(row.class_text, class_names)
            annotations.append(Annotation(class_name, identity, _compute_box(coordinates)))
        except ValueError as error:
            raise _make_row_error(file, row.line_number, error) from error
    unique_annotations = tuple(dict.fromkeys(annotations))

    # Only an identity from a trailing track id has the prefix `video_name/`.
    identities = (annotation.identity for annotation in unique_annotations)
    track_identities = [identity for identity in identities if identity and "/" in identity]
    if len(set(track_identities)) < len(track_identities):
        raise UserError(f"{file}: two rows end in the same track id. If that column is a confidence, remove it.")
    return unique_annotations


def _make_row_error(file: File, line_number: int, error: ValueError) -> UserError:
    return UserError(f"{file}, line {line_number}: {error}. Expected {ROW_SYNTAX}.")


def _parse_row(line_number: int, cells: list[str]) -> DarknetRow:
    if "" in cells:
        raise ValueError("a value is missing")
    cells = [cell.replace(",", ".") for cell in cells]

    # A class name may have several words.
    first_value_index = next((index for index in range(1, len(cells)) if _NUMBER.fullmatch(cells[index])), len(cells))
    values = [float(cell) for cell in cells[first_value_index:]]
    if not all(map(math.isfinite, values)):
        raise ValueError("a value is not a finite number")
    return DarknetRow(line_number, " ".join(cells[:first_value_index]), values)


def _separate_identity(values: list[float], pose_length: int | None, video_name: str) -> tuple[list[float], str | None]:
    """Return the coordinates of a row's box or polygon, and its identity: JDE's first value, or CVAT's last."""
    if pose_length is None and _is_jde_row(values):
        identity_number, *coordinates = values
        identity = str(int(identity_number)) if identity_number >= 0 else None
        return coordinates, identity

    identity = None
    has_extra_value = len(values) % 2 == 1 if pose_length is None else len(values) == pose_length + 1
    if has_extra_value and len(values) > BOX_VALUE_COUNT and values[-1].is_integer():
        *values, track_id = values
        identity = f"{video_name}/{int(track_id)}" if track_id >= 0 else None

    coordinates = values if pose_length is None else values[:BOX_VALUE_COUNT]
    return coordinates, identity


def _is_jde_row(values: list[float]) -> bool:
    """Return whether `values` are an integer identity followed by a box."""
    return (
        len(values) == 1 + BOX_VALUE_COUNT and values[0].is_integer() and abs(values[-1]) <= MAX_NORMALIZED_COORDINATE
    )


def _compute_box(coordinates: list[float]) -> Box:
    """Return the xyxy box of a centre and size, or of a polygon's vertices."""
    if len(coordinates) < BOX_VALUE_COUNT or len(coordinates) % 2:
        raise ValueError(f"the row has {len(coordinates)} numbers after the class")

    largest_value = max(coordinates, key=abs)
    if abs(largest_value) > MAX_NORMALIZED_COORDINATE:
        raise ValueError(f"{largest_value:g} looks like pixels, which could be a corner, a centre or a size")

    if len(coordinates) == BOX_VALUE_COUNT:
        center_x, center_y, width, height = coordinates
        return center_x - width / 2, center_y - height / 2, center_x + width / 2, center_y + height / 2

    x_values = coordinates[::2]
    y_values = coordinates[1::2]
    return min(x_values), min(y_values), max(x_values), max(y_values)


def _resolve_class_name(class_text: str, class_names: Sequence[str] | None) -> str:
    """Return the class that `class_text` denotes, as a 0-based index or as a name in any letter case."""
    if _NUMBER.fullmatch(class_text):
        index = float(class_text)
        if index.is_integer() and index >= 0:
            if class_names is None:
                return str(int(index))
            if index < len(class_names):
                return class_names[int(index)]
    elif class_names is None:
        return class_text
    else:
        for class_name in class_names:
            if normalize_name(class_name) == normalize_name(class_text):
                return class_name

    if class_names is None:
        raise ValueError(f"the class index {class_text} is not a non-negative integer")
    raise ValueError(f"{class_text} is not one of the {len(class_names)} classes, whose indices start at 0")
