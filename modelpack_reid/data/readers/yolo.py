"""Reader for Darknet, YOLO and JDE labels: one text file per image, with or without a YAML description."""

import logging
import posixpath
import re
import reprlib
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from modelpack_reid.data.readers.darknet_labels import convert_darknet_rows, read_darknet_rows
from modelpack_reid.data.readers.keypoints import infer_pose_length
from modelpack_reid.data.readers.split_lists import apply_split_lists
from modelpack_reid.data.readers.subsets import infer_split
from modelpack_reid.data.readers.tree import DatasetTree
from modelpack_reid.data.readers.yolo_yaml import (
    YoloImage,
    find_split_images,
    find_yolo_description,
    list_split_keys,
    parse_class_names,
)
from modelpack_reid.data.samples import Annotation, Sample, Split
from modelpack_reid.errors import UserError
from modelpack_reid.vision.boxes import NORMALIZED_SHAPE

logger = logging.getLogger(__name__)

IMAGE_DIRECTORIES = ("images", "jpegimages")
LABEL_DIRECTORIES = ("labels_with_ids", "labels")
CLASS_LIST_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
SUMMARY_FILES = ("obj.data", "notes.json")
"""Files of CVAT's and Label Studio's exports that only repeat other files."""

_TRUNCATING_REPR = reprlib.Repr(maxlevel=2, maxstring=300)
"""Formats a YAML value, whose aliases may expand to billions of items."""


def read_yolo_with_yaml(tree: DatasetTree) -> list[Sample] | None:
    """Read the frames that a YAML file describes; None if there is no such file.

    An image that several splits list belongs to the first of train, validation and test.
    """
    description = find_yolo_description(tree)
    if description is None:
        return None

    yaml_file = tree.get_file(description.name)
    tree.mark_as_read([description.name, *_find_class_lists(tree)])

    images_by_path: dict[str, YoloImage] = {}
    for key, split in list_split_keys(description):
        split_images = find_split_images(tree, description, key, split)
        if not split_images and split == Split.TRAIN:
            value = _TRUNCATING_REPR.repr(description.content[key])
            raise UserError(f"{yaml_file}: there are no images at `{key}: {value}`. Correct the path.")

        new_images = {}
        for image in split_images:
            path = posixpath.normpath(tree.get_file(image.image_name).path)
            if path not in images_by_path:
                label_name = image.label_name or _find_label_file(tree, image.image_name)
                new_images[path] = YoloImage(image.image_name, label_name, split)

        if not new_images:
            logger.warning(f"{yaml_file}: `{key}` is empty or only repeats another split, and is skipped.")
        images_by_path |= new_images

    class_names = parse_class_names(tree, description)
    return _make_samples(tree, list(images_by_path.values()), class_names, description.content)


def read_yolo_without_yaml(tree: DatasetTree) -> list[Sample] | None:
    """Read frames with label files next to the images, or in a `labels` directory that mirrors `images`."""
    if tree.description_name:
        return None

    # This test of the stems is much faster than searching for each image's label file.
    text_stems = set(map(_get_stem, tree.find_by_suffix(".txt")))
    if not text_stems or text_stems.isdisjoint(map(_get_stem, tree.image_names)):
        return None

    images = [
        YoloImage(name, _find_label_file(tree, name), infer_split(posixpath.dirname(name))) for name in tree.image_names
    ]
    if not any(image.label_name for image in images):
        return None

    class_list_names = _find_class_lists(tree)
    tree.mark_as_read([*class_list_names, *tree.find_by_suffix(*SUMMARY_FILES)])
    samples = _make_samples(tree, images, _read_class_lists(tree, class_list_names), description=None)
    return apply_split_lists(tree, samples)


def _get_stem(name: str) -> str:
    file_name = name.rpartition("/")[2]
    return file_name.rpartition(".")[0]


def _find_class_lists(tree: DatasetTree) -> list[str]:
    if tree.description_name:
        return []
    return [name for name in tree.non_image_names if posixpath.basename(name).lower() in CLASS_LIST_FILES]


def _read_class_lists(tree: DatasetTree, names: list[str]) -> list[str] | None:
    """Return the longest class list. Every other must be a prefix of it, so that a class index has one meaning."""
    class_lists = {name: tree.get_file(name).read_lines() for name in names}
    longest_list = max(class_lists.values(), key=len, default=None)

    for name, class_names in class_lists.items():
        if longest_list and class_names != longest_list[: len(class_names)]:
            raise UserError(
                f"{tree.get_file(name)} contradicts another class list. Give each directory as a separate --dataset."
            )
    return longest_list


def _find_label_file(tree: DatasetTree, image_name: str) -> str | None:
    """Return the label file of an image: in a directory that mirrors its innermost `images`, or else next to it."""
    *directories, stem = posixpath.splitext(image_name)[0].split("/")
    image_levels = [level for level, name in enumerate(directories) if name.lower() in IMAGE_DIRECTORIES]

    candidate_directories = []
    if image_levels:
        level = image_levels[-1]
        candidate_directories = [[*directories[:level], name, *directories[level + 1 :]] for name in LABEL_DIRECTORIES]
    candidate_directories.append(directories)

    candidates = ["/".join([*path, stem + suffix]) for path in candidate_directories for suffix in (".txt", ".TXT")]
    return next(filter(tree.has_file, candidates), None)


def _make_samples(
    tree: DatasetTree, images: list[YoloImage], class_names: Sequence[str] | None, description: dict[str, Any] | None
) -> list[Sample]:
    images = _drop_unlabelled_splits(tree, images)
    background_names = [image.image_name for image in images if not image.label_name]
    tree.report_files("images have no label file, and count as background", background_names)

    label_names = [image.label_name for image in images if image.label_name]
    annotations_by_file = _read_label_files(tree, label_names, class_names, description)
    all_annotations = list(chain.from_iterable(annotations_by_file.values()))
    has_identities = any(annotation.identity for annotation in all_annotations)

    if class_names is None:
        # Zero-padding sorts class indices numerically.
        class_names = sorted({annotation.label or "" for annotation in all_annotations}, key=lambda name: name.zfill(9))
        if has_identities and class_names == ["0"]:  # JDE's labels have no class names, and are of people.
            class_names = ["person"]
            annotations_by_file = {
                name: tuple(replace(annotation, label="person") for annotation in annotations)
                for name, annotations in annotations_by_file.items()
            }
    labelled_classes = tuple(dict.fromkeys(class_names))

    samples = []
    for image_name, label_name, split in images:
        annotations = annotations_by_file.get(label_name, ()) if label_name else ()
        sequence = (posixpath.dirname(image_name) or ".") if has_identities else None
        samples.append(
            Sample(
                tree.get_image_file(image_name),
                annotations,
                split,
                sequence=sequence,
                labelled_classes=labelled_classes,
                reference_shape=NORMALIZED_SHAPE,
            )
        )
    return samples


def _drop_unlabelled_splits(tree: DatasetTree, images: list[YoloImage]) -> list[YoloImage]:
    """Report and remove each split in which no image has a label file, since it is not all background."""
    labelled_splits = {image.split for image in images if image.label_name}
    if not labelled_splits:
        raise UserError(f"{tree.path}: no image has a label file. Expected labels/NAME.txt for images/NAME.jpg.")

    for split in dict.fromkeys(image.split for image in images if image.split not in labelled_splits):
        scope = f"for {split}" if split else "outside the splits"
        image_names = [image.image_name for image in images if image.split == split]
        tree.report_files(f"images {scope} have no label files, and are left out", image_names)
    return [image for image in images if image.split in labelled_splits]


def _read_label_files(
    tree: DatasetTree, label_names: list[str], class_names: Sequence[str] | None, description: dict[str, Any] | None
) -> dict[str, tuple[Annotation, ...]]:
    """Return the annotations by label file. All rows are read first, to distinguish poses from polygons."""
    tree.mark_as_read(label_names)
    rows_by_file = {}
    for name in label_names:
        file = tree.get_file(name)
        with tree.findings.capture_label_errors(file):
            rows_by_file[name] = read_darknet_rows(file)

    pose_length = infer_pose_length(tree, [row.values for rows in rows_by_file.values() for row in rows], description)

    annotations_by_file = {}
    for name, rows in rows_by_file.items():
        file = tree.get_file(name)
        with tree.findings.capture_label_errors(file):
            annotations_by_file[name] = convert_darknet_rows(
                file, rows, class_names=class_names, pose_length=pose_length, video_name=_get_video_name(name)
            )
    return annotations_by_file


def _get_video_name(label_name: str) -> str:
    """Return the scope of a file's track ids: its video if it is named `[VIDEO_]frame_000000`, else its directory."""
    match = re.fullmatch(r"(?P<video>.+?)[_/-]?frame_?\d+\.\w+", label_name)
    return match["video"] if match else posixpath.dirname(label_name)
