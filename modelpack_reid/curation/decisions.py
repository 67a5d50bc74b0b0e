"""Reading and writing decisions.csv, which lists the decision for each crop. A user may edit it to override them."""

import posixpath
from collections.abc import Mapping, Sequence
from pathlib import Path

from modelpack_reid.curation.crop_filter import REASON_USER_OVERRIDE, CropAction, CropDecision
from modelpack_reid.data.samples import Sample
from modelpack_reid.errors import UserError
from modelpack_reid.io.files import File
from modelpack_reid.io.tables import CsvRow, find_csv_table
from modelpack_reid.io.writers import open_csv_writer
from modelpack_reid.vision.types import Box

DECISIONS_FILE = Path("review", "decisions.csv")
"""In a subdirectory, because the dataset reader would take a CSV file in the root for a second manifest."""

BOX_COLUMNS = ("left", "top", "right", "bottom")
COLUMNS = ("path", "identity", "decision", "reason", *BOX_COLUMNS)
REQUIRED_COLUMNS = ("path", "decision")


def compute_relative_paths(crops: Sequence[Sample]) -> list[str]:
    """Return each crop's path relative to the directory that contains them all, so that the dataset can be moved."""
    paths = [str(crop.image_source) for crop in crops]
    common_directory, _, _ = posixpath.commonprefix(paths).rpartition("/")
    return [path.removeprefix(common_directory).removeprefix("/") for path in paths]


def write_decisions(path: Path, crops: Sequence[Sample], decisions: Sequence[CropDecision]) -> None:
    """Create the directory of `path` and write one row per crop, grouped by reason, with the kept crops last."""

    def get_sort_key(index: int) -> tuple[bool, str]:
        return decisions[index].action == CropAction.KEEP, decisions[index].reason

    relative_paths = compute_relative_paths(crops)
    path.parent.mkdir()
    with open_csv_writer(path, COLUMNS) as write_row:
        for index in sorted(range(len(crops)), key=get_sort_key):
            decision = decisions[index]
            box_cells = decision.box or [""] * len(BOX_COLUMNS)
            write_row(
                (relative_paths[index], crops[index].identity, decision.action.value, decision.reason, *box_cells)
            )


def read_decisions(path: Path, crops: Sequence[Sample]) -> dict[int, CropDecision]:
    """Return the decisions in the file at `path`, by index into `crops`. The file need not list every crop.

    Raises:
        UserError: If the file has no header, or a row is invalid, names an unknown crop or contradicts another row.
    """
    column_aliases = {column: (column,) for column in COLUMNS}
    table = find_csv_table(File(str(path)), column_aliases, REQUIRED_COLUMNS)
    if table is None:
        raise UserError(f"{path} has no header. Expected the columns path and decision, as `clean` writes them.")

    indices_by_path = {crop_path: index for index, crop_path in enumerate(compute_relative_paths(crops))}
    decisions: dict[int, CropDecision] = {}
    for row in table.iterate_rows():
        index = _find_crop_index(row, indices_by_path)
        decision = _parse_decision(row)

        first_decision = decisions.setdefault(index, decision)
        if first_decision.action != decision.action:
            raise UserError(
                f"{row.location}: {row.cells['path']} has the decision {decision.action} here and "
                f"{first_decision.action} in an earlier row. Keep one of the rows."
            )
    return decisions


def _find_crop_index(row: CsvRow, indices_by_path: Mapping[str, int]) -> int:
    # The CSV writer puts an apostrophe before text that looks like a formula, and a Windows user may type backslashes.
    crop_path = row.cells["path"]
    for candidate in (crop_path, crop_path.removeprefix("'"), crop_path.replace("\\", "/")):
        if candidate in indices_by_path:
            return indices_by_path[candidate]

    raise UserError(
        f"{row.location}: {crop_path!r} is not a training crop of --dataset. Use the dataset for which `clean` wrote "
        "this file."
    )


def _parse_decision(row: CsvRow) -> CropDecision:
    action_text = row.cells["decision"]
    try:
        action = CropAction(action_text.lower())
    except ValueError:
        raise UserError(f"{row.location}: the decision is {action_text!r}. Expected keep, drop or crop.") from None

    box = _parse_box(row)
    if action == CropAction.CROP and box is None:
        raise UserError(
            f"{row.location}: the decision crop requires a box in the columns {', '.join(BOX_COLUMNS)}, in pixels."
        )

    if action == CropAction.KEEP:
        return CropDecision(action, box=box)
    return CropDecision(action, row.cells.get("reason") or REASON_USER_OVERRIDE, box)


def _parse_box(row: CsvRow) -> Box | None:
    """Return the box in whole pixels, or None if it is missing, invalid or empty. Decimal commas are accepted."""
    cells = [row.cells.get(column, "").replace(",", ".") for column in BOX_COLUMNS]
    try:
        left, top, right, bottom = (round(float(cell)) for cell in cells)
    except (ValueError, OverflowError):
        return None

    has_area = right > left and bottom > top
    return (left, top, right, bottom) if has_area else None
