"""Reader for MOTChallenge (Leal-Taixé et al. 2015, Milan et al. 2016): one sequence, or a directory of sequences.

A `sequence_directory` in this module is relative to the dataset's root, and is empty or ends in a slash.
"""

import posixpath
import re
from collections import defaultdict
from pathlib import PurePosixPath
from typing import NamedTuple

from modelpack_reid.data.readers.shapes import FRAMES_WITHOUT_IMAGE
from modelpack_reid.data.readers.subsets import infer_split
from modelpack_reid.data.readers.tree import DatasetTree
from modelpack_reid.data.samples import Annotation, Sample
from modelpack_reid.errors import UserError
from modelpack_reid.io.files import File
from modelpack_reid.io.mot import (
    DETECTIONS_FILE,
    FRAME_DIRECTORY,
    GROUND_TRUTH_FILE,
    LABEL_SOURCE_KEY,
    MODEL_LABELLED,
    SEQUENCE_INFO_FILE,
    read_sequence_info,
)
from modelpack_reid.io.mot_ground_truth import (
    CLASS_LIST_FILE,
    IGNORED_CLASS_IDS,
    OTHER_CLASS_ID,
    PEDESTRIAN_CLASS_IDS,
    has_person_class,
    read_class_names,
    read_ground_truth_rows,
)

PERSON_CLASS = "person"
DEFAULT_MOT_FRAME_RATE = 30
"""Frames per second of a sequence whose seqinfo.ini gives none."""


class _SequenceLabels(NamedTuple):
    """The content of a gt.txt. Both mappings are by frame number."""

    classes: tuple[str, ...]
    annotations: dict[int, list[Annotation]]
    ignore_regions: dict[int, list[Annotation]]


def read_mot_sequences(tree: DatasetTree) -> list[Sample] | None:
    """Read the frames of every sequence that has a gt/gt.txt; None if there is no such sequence."""
    if tree.description_name and tree.description_name.lower() != SEQUENCE_INFO_FILE:
        return None

    ground_truth_names = {
        name[: -len(GROUND_TRUTH_FILE)]: name
        for name in tree.find_by_suffix(GROUND_TRUTH_FILE)
        if f"/{name}".lower().endswith(f"/{GROUND_TRUTH_FILE}")
    }
    if not ground_truth_names:
        return None

    _skip_unlabelled_sequences(tree, labelled_directories=set(ground_truth_names))
    tree.mark_as_read(ground_truth_names.values())
    tree.mark_as_read(tree.find_by_suffix(SEQUENCE_INFO_FILE, DETECTIONS_FILE, f"gt/{CLASS_LIST_FILE}"))

    samples = []
    seen_sequences = set()
    duplicate_image_names = []
    for sequence_directory, ground_truth_name in ground_truth_names.items():
        ground_truth_file = tree.get_file(ground_truth_name)
        # MOT17 contains each sequence three times, once per public detector.
        sequence = re.sub(r"-(DPM|FRCNN|SDP)$", "", sequence_directory.rstrip("/")) or "sequence"
        sequence_key = (sequence, ground_truth_file.read_text())

        if sequence_key in seen_sequences:
            duplicate_image_names += tree.find_images_under(sequence_directory)
        else:
            seen_sequences.add(sequence_key)
            samples += _read_sequence(tree, sequence_directory, ground_truth_file, sequence)

    tree.exclude_files("images repeat a sequence for another public detector", duplicate_image_names)
    return samples


def read_frame_rate(tree: DatasetTree, sequence_directory: str = "") -> float | None:
    """Return the frames per second in a sequence's seqinfo.ini; None if it gives none.

    Raises:
        UserError: If the value is not a positive number.
    """
    info_file = tree.get_file(sequence_directory + SEQUENCE_INFO_FILE)
    text = read_sequence_info(info_file).get("framerate")
    if text is None:
        return None

    if not re.fullmatch(r"\d+([.,]\d+)?", text) or not re.search("[1-9]", text):
        raise UserError(f"{info_file}: frameRate is {text!r}. Expected a number above 0.")
    return float(text.replace(",", "."))


def find_numbered_frames(tree: DatasetTree, sequence_directory: str = "") -> dict[int, str]:
    """Return the image names of a sequence by frame number, which is the number that ends each file's stem.

    Raises:
        UserError: If the sequence has no numbered images.
    """
    sequence_info = read_sequence_info(tree.get_file(sequence_directory + SEQUENCE_INFO_FILE))
    frame_directory = sequence_info.get("imdir", FRAME_DIRECTORY)
    stems = {name: PurePosixPath(name).stem for name in tree.find_images_under(sequence_directory + frame_directory)}
    names_by_number = {int(match[0]): name for name, stem in stems.items() if (match := re.search(r"\d+$", stem))}

    # CVAT keeps the original image names, such as frame_000000, and numbers the frames of gt.txt from 1 in their order.
    is_cvat_export = tree.has_file(f"{sequence_directory}gt/{CLASS_LIST_FILE}")
    if is_cvat_export and not all(stem.isdigit() for stem in stems.values()):
        has_unique_numbers = len(names_by_number) == len(stems)
        ordered_names = [name for _, name in sorted(names_by_number.items())] if has_unique_numbers else list(stems)
        names_by_number = dict(enumerate(ordered_names, 1))

    if not names_by_number:
        raise UserError(f"{tree.get_file(sequence_directory or '.')} has no numbered frames in {frame_directory}/.")
    return names_by_number


def _skip_unlabelled_sequences(tree: DatasetTree, labelled_directories: set[str]) -> None:
    """Report each sequence that has no ground truth, in one finding for all of its images."""
    info_names = [
        name
        for name in tree.find_by_suffix(SEQUENCE_INFO_FILE)
        if name[: -len(SEQUENCE_INFO_FILE)] not in labelled_directories
    ]
    tree.report_files(f"sequences have no {GROUND_TRUTH_FILE}, and are skipped", info_names)

    skipped_directories = tuple(f"{posixpath.dirname(name)}/" for name in info_names)
    tree.mark_as_read(name for name in tree.image_names if name.startswith(skipped_directories))


def _read_sequence(tree: DatasetTree, sequence_directory: str, ground_truth_file: File, sequence: str) -> list[Sample]:
    frame_rate = read_frame_rate(tree, sequence_directory) or DEFAULT_MOT_FRAME_RATE
    names_by_number = find_numbered_frames(tree, sequence_directory)
    labels = _read_labels(tree, ground_truth_file, sequence)

    missing_numbers = sorted(labels.annotations.keys() - names_by_number.keys())
    missing_frames = [f"{ground_truth_file}, frame {number}" for number in missing_numbers]
    tree.findings.add_and_warn(FRAMES_WITHOUT_IMAGE, missing_frames)
    if 0 in names_by_number and 0 not in labels.annotations:
        raise UserError(
            f"{tree.get_file(names_by_number[0])} is frame 0, but gt.txt counts from 1. Number the images from 1."
        )

    sequence_info = read_sequence_info(tree.get_file(sequence_directory + SEQUENCE_INFO_FILE))
    is_model_labelled = sequence_info.get(LABEL_SOURCE_KEY, "").lower() == MODEL_LABELLED
    split = infer_split(posixpath.dirname(sequence))
    return [
        Sample(
            tree.get_image_file(name),
            tuple(labels.annotations.get(frame_number, ())),
            split,
            sequence=sequence,
            timestamp=(frame_number - 1) / frame_rate,
            ignore_regions=tuple(labels.ignore_regions.get(frame_number, ())),
            labelled_classes=labels.classes,
            is_model_labelled=is_model_labelled,
        )
        for frame_number, name in sorted(names_by_number.items())
    ]


def _read_labels(tree: DatasetTree, ground_truth_file: File, sequence: str) -> _SequenceLabels:
    """Read the people in a gt.txt, or all of its classes if labels.txt has no class for people."""
    class_names = read_class_names(ground_truth_file)
    is_people_only = has_person_class(class_names)

    annotations = defaultdict(list)
    ignore_regions = defaultdict(list)
    skipped_classes = []
    for row in read_ground_truth_rows(ground_truth_file):
        label = PERSON_CLASS if is_people_only else (row.class_name or class_names[0])
        is_target = row.class_id in PEDESTRIAN_CLASS_IDS or not is_people_only

        if is_target and row.is_scored:
            identity = f"{sequence}/{row.track_id}" if row.track_id >= 0 else None
            annotations[row.frame_number].append(Annotation(label, identity, row.box, row.is_occluded))
        elif is_target or row.class_id in IGNORED_CLASS_IDS.values():
            ignore_regions[row.frame_number].append(Annotation(label, box=row.box))
        elif row.class_id == OTHER_CLASS_ID and row.class_name:
            skipped_classes.append(row.class_name)

    tree.findings.add_and_warn(
        f"classes of {CLASS_LIST_FILE} are not people, and are skipped",
        [f"{ground_truth_file}, class {class_name}" for class_name in dict.fromkeys(skipped_classes)],
    )
    classes = (PERSON_CLASS,) if is_people_only else tuple(dict.fromkeys(class_names))
    return _SequenceLabels(classes, annotations, ignore_regions)
