"""The classes of a gt.txt: MOTChallenge's own, or those of the labels.txt that CVAT writes next to it."""

import logging
import os
import re
from pathlib import PurePath

from modelpack_reid.errors import UserError
from modelpack_reid.io.class_names import is_person_class
from modelpack_reid.io.files import File
from modelpack_reid.io.mot import (
    DISTRACTOR_CLASS_ID,
    PEDESTRIAN_CLASS_ID,
    SEQUENCE_INFO_FILE,
    MotRow,
    read_mot_rows,
    read_sequence_info,
)

logger = logging.getLogger(__name__)

CLASS_LIST_FILE = "labels.txt"

UNSPECIFIED_CLASS_ID = -1
OTHER_CLASS_ID = 0
"""A class of labels.txt that has no equivalent in MOTChallenge."""
NON_MOTORIZED_VEHICLE_CLASS_ID = 6
PEDESTRIAN_CLASS_IDS = {PEDESTRIAN_CLASS_ID, UNSPECIFIED_CLASS_ID}
IGNORED_CLASS_IDS = {
    "person on vehicle": 2,
    "static person": 7,
    "distractor": DISTRACTOR_CLASS_ID,
    "reflection": 12,
    "crowd": 13,
}
"""MOTChallenge's classes whose boxes are ignore regions: neither targets nor background."""


def read_class_names(ground_truth_file: File) -> list[str]:
    """Return the names in the labels.txt next to `ground_truth_file`; empty if there is no such file."""
    class_list_file = ground_truth_file.get_sibling(CLASS_LIST_FILE)
    return class_list_file.read_lines() if class_list_file.exists() else []


def has_person_class(class_names: list[str]) -> bool:
    """Return whether a class list includes people. An empty list or a single class of any name counts as people."""
    return len(class_names) < 2 or any(map(is_person_class, class_names))


def read_ground_truth_rows(file: File) -> list[MotRow]:
    """Return the rows of a gt.txt, with each `class_id` converted to the numbering and protocol of MOT17."""
    rows = read_mot_rows(file)
    if class_names := read_class_names(file):
        return [_apply_class_list(row, class_names, file) for row in rows]

    if rows and not any(row.class_id in PEDESTRIAN_CLASS_IDS for row in rows):
        logger.warning(
            f"{file} has no row of class 1, pedestrian. If it numbers its classes differently, "
            f"list their names in {CLASS_LIST_FILE} in the same directory, one per line from class 1."
        )

    if not _is_mot20(file):
        return rows
    # MOT20's protocol also ignores non-motorised vehicles.
    return [
        row._replace(class_id=DISTRACTOR_CLASS_ID) if row.class_id == NON_MOTORIZED_VEHICLE_CLASS_ID else row
        for row in rows
    ]


def _apply_class_list(row: MotRow, class_names: list[str], file: File) -> MotRow:
    """Convert a `class_id` that is a 1-based index into `class_names` to MOTChallenge's numbering."""
    if row.class_id == UNSPECIFIED_CLASS_ID:
        return row
    if not 1 <= row.class_id <= len(class_names):
        raise UserError(
            f"{file}: frame {row.frame_number} has class {row.class_id}, but {CLASS_LIST_FILE} names classes 1 to "
            f"{len(class_names)}. Correct either file."
        )

    class_name = class_names[row.class_id - 1]
    if len(class_names) == 1 or is_person_class(class_name):
        class_id = PEDESTRIAN_CLASS_ID
    else:
        class_id = IGNORED_CLASS_IDS.get(class_name.lower().replace("_", " "), OTHER_CLASS_ID)
    return row._replace(class_id=class_id, class_name=class_name)


def _is_mot20(ground_truth_file: File) -> bool:
    """Return whether seqinfo.ini or the sequence's directory has a MOT20 name. CVPR19 is MOT20's former name."""
    sequence_info = read_sequence_info(ground_truth_file.get_sibling(f"../{SEQUENCE_INFO_FILE}"))
    # Unlike `Path.resolve`, `abspath` keeps the name of a symbolic link.
    sequence_directory = PurePath(os.path.abspath(str(ground_truth_file))).parent.parent  # noqa: PTH100

    names = (sequence_info.get("name", ""), sequence_directory.name)
    return any(re.match(r"(MOT20|CVPR19)(?!\d)", name, re.IGNORECASE) for name in names)
