"""Reading and writing of MOTChallenge files: gt.txt, det.txt, tracks and seqinfo.ini.

On disk, a box is left, top, width and height, with 1-based pixel coordinates. Outside this module it is xyxy and
0-based.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from modelpack_reid.io.files import File
from modelpack_reid.io.mot_parsing import NumericRow, read_numeric_rows

GROUND_TRUTH_FILE = "gt/gt.txt"
DETECTIONS_FILE = "det/det.txt"
SEQUENCE_INFO_FILE = "seqinfo.ini"
FRAME_DIRECTORY = "img1"

LABEL_SOURCE_KEY = "labels"
MODEL_LABELLED = "model-labelled"
"""As the value of `LABEL_SOURCE_KEY` in seqinfo.ini, this marks the track ids as the output of a tracker."""

NO_TRACK_ID = -1
PEDESTRIAN_CLASS_ID = 1
DISTRACTOR_CLASS_ID = 8
MIN_VISIBILITY = 0.25
"""A box with a smaller visible fraction is occluded."""


class MotRow(NamedTuple):
    """One box of a gt.txt or a tracks file.

    Attributes:
        frame_number: 1-based.
        track_id: Negative if the box has no identity.
        box: xyxy, in 0-based pixels.
        is_scored: False if the confidence column is 0, which excludes a ground-truth box from evaluation.
        class_id: MOTChallenge's class number; `PEDESTRIAN_CLASS_ID` if the file has no class column.
        is_occluded: Whether the visibility is below `MIN_VISIBILITY`.
        class_name: The name in CVAT's labels.txt. Only `read_ground_truth_rows` sets it.
    """

    frame_number: int
    track_id: int
    box: tuple[float, float, float, float]
    is_scored: bool
    class_id: int
    is_occluded: bool
    class_name: str | None = None


class MotDetections(NamedTuple):
    """The rows of a det.txt as arrays, sorted by frame.

    Attributes:
        frame_numbers: `[count]`, 1-based.
        boxes: `[count, 4]`, xyxy, in 0-based pixels.
        sizes: `[count, 2]`, width and height as the file gives them; negative for a reversed box.
        scores: `[count]`, on the detector's own scale; 1 if the file has no score column.
    """

    frame_numbers: NDArray[np.float64]
    boxes: NDArray[np.float64]
    sizes: NDArray[np.float64]
    scores: NDArray[np.float64]


def read_mot_rows(file: File) -> list[MotRow]:
    """Return the distinct rows of a gt.txt or a tracks file, sorted by frame. Raises `UserError` if it is malformed."""
    return [_convert_row(row) for row in read_numeric_rows(file)]


def _convert_row(row: NumericRow) -> MotRow:
    frame_number, track_id, left, top, width, height, *optional_values = row
    box = (left - 1, top - 1, left - 1 + width, top - 1 + height)
    is_scored = not optional_values or optional_values[0] != 0

    match optional_values:
        case [_, class_id]:
            visibility = 1.0
        case [_, class_id, visibility]:
            pass
        case _:  # With ten columns, as in MOT15, the last three are world coordinates.
            class_id = float(PEDESTRIAN_CLASS_ID)
            visibility = 1.0

    return MotRow(
        frame_number=int(frame_number),
        track_id=int(track_id),
        box=box,
        is_scored=is_scored,
        class_id=int(class_id) if class_id.is_integer() else PEDESTRIAN_CLASS_ID,
        is_occluded=0 <= visibility < MIN_VISIBILITY,
    )


def read_mot_detections(file: File) -> MotDetections:
    """Return the distinct rows of a det.txt, unfiltered. Raises `UserError` if it is malformed."""
    column_count = 7
    default_score = 1
    rows = [(*row, default_score)[:column_count] for row in read_numeric_rows(file)]
    frame_numbers, _, lefts, tops, widths, heights, scores = np.array(rows, np.float64).reshape(-1, column_count).T

    boxes = np.column_stack([lefts, tops, lefts + widths, tops + heights]) - 1
    return MotDetections(frame_numbers, boxes, sizes=np.column_stack([widths, heights]), scores=scores)


def read_sequence_info(file: File) -> dict[str, str]:
    """Return the entries of a seqinfo.ini by lower-case key; empty if `file` does not exist."""
    if not file.exists():
        return {}

    matches = (re.fullmatch(r"(?P<key>\w+)\s*[=:]\s*(?P<value>.*)", line) for line in file.read_lines())
    return {match["key"].lower(): match["value"] for match in matches if match}


def format_track_row(frame_number: int, track_id: int, box: Iterable[float], score: float) -> str:
    """Return one line of a tracks file for an xyxy `box`, with its newline."""
    left, top, right, bottom = box
    box_cells = f"{left + 1:.2f},{top + 1:.2f},{right - left:.2f},{bottom - top:.2f}"
    return f"{frame_number},{track_id},{box_cells},{score:.3f},-1,-1,-1\n"


def format_ground_truth_row(
    frame_number: int,
    track_id: int,
    box: Iterable[float],
    *,
    is_scored: bool,
    visibility: float,
    origin: tuple[float, float] = (0, 0),
) -> str:
    """Return one line of a gt.txt, with its newline.

    Args:
        frame_number: 1-based.
        track_id: `NO_TRACK_ID` for a box with no identity.
        box: xyxy, in 0-based pixels.
        is_scored: True for a pedestrian. False writes a distractor, which is read back as an ignore region.
        visibility: The visible fraction of the box, from 0 to 1.
        origin: The x and y of the saved image's top left corner, in the coordinates of `box`.
    """
    left, top, right, bottom = box
    origin_x, origin_y = origin
    box_cells = f"{left - origin_x + 1:.1f},{top - origin_y + 1:.1f},{right - left:.1f},{bottom - top:.1f}"
    class_id = PEDESTRIAN_CLASS_ID if is_scored else DISTRACTOR_CLASS_ID
    return f"{frame_number},{track_id},{box_cells},{int(is_scored)},{class_id},{visibility:.2f}\n"


def format_sequence_info(name: str, frame_rate: float, *, is_model_labelled: bool) -> str:
    """Return the content of a seqinfo.ini for a sequence of JPEG frames in `FRAME_DIRECTORY`."""
    lines = ["[Sequence]", f"name={name}", f"imDir={FRAME_DIRECTORY}", f"frameRate={frame_rate}", "imExt=.jpg"]
    if is_model_labelled:
        lines.append(f"{LABEL_SOURCE_KEY}={MODEL_LABELLED}")
    return "\n".join(lines) + "\n"
