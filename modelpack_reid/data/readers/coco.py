"""Reader for COCO JSON (Lin et al. 2014): one file, or one per split. Crowd annotations become ignore regions."""

import logging
import math
import posixpath
from collections import defaultdict
from itertools import compress, product
from typing import Any

from modelpack_reid.data.readers.annotation_files import convert_structure_errors, read_json_files
from modelpack_reid.data.readers.image_paths import resolve_image_paths
from modelpack_reid.data.readers.subsets import infer_split
from modelpack_reid.data.readers.tree import DatasetTree
from modelpack_reid.data.samples import Annotation, Sample, Split
from modelpack_reid.errors import UserError

logger = logging.getLogger(__name__)

OTHER_TASK_PREFIXES = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_")
MAX_PROBED_IMAGES = 20
EXPECTED_STRUCTURE = (
    "images with an id and a file_name, categories with an id and a name, "
    "and annotations with a listed image_id and category_id and a bbox"
)
CROWD_ANNOTATIONS = "annotations have iscrowd=1, so they are ignored regions and are not trained on"

JsonObject = dict[str, Any]


def read_coco(tree: DatasetTree) -> list[Sample] | None:
    """Read the frames of the dataset's COCO files; None if it has none."""
    json_names = tree.find_description_candidates(".json")
    other_task_names = []
    if not tree.description_name:
        other_task_names = [name for name in json_names if posixpath.basename(name).startswith(OTHER_TASK_PREFIXES)]

    contents = _read_coco_files(tree, sorted(set(json_names) - set(other_task_names)))
    if not contents:  # Keypoint files also have boxes.
        contents = _read_coco_files(tree, [name for name in other_task_names if "person_keypoints_" in name])
    if not contents:
        return None

    tree.mark_as_read(contents)
    tree.exclude_files("annotation files are for COCO's other tasks", other_task_names)

    splits: dict[str, Split | None] = {}
    if len(contents) > 1:
        # CVAT names its unassigned subset `default`.
        splits = {name: infer_split(name.replace("_default.", "_train.")) for name in contents}
    if None in splits.values():
        raise UserError(f"{tree.path} contains several COCO files: {', '.join(contents)}. Give one as --dataset.")

    samples = []
    for name, content in contents.items():
        with convert_structure_errors(tree.get_file(name), EXPECTED_STRUCTURE):
            samples += _make_samples(tree, name, content, splits.get(name))
    return samples


def _read_coco_files(tree: DatasetTree, names: list[str]) -> dict[str, JsonObject]:
    return {
        name: content
        for name, content in read_json_files(tree, names, ('"images"', '"annotations"')).items()
        if isinstance(content, dict) and content.get("annotations") and "images" in content
    }


def _make_samples(tree: DatasetTree, annotation_name: str, content: JsonObject, split: Split | None) -> list[Sample]:
    images_by_id = {str(image["id"]): image for image in content["images"]}
    # An id may be a number or a string. Zero-padding sorts both numerically.
    categories = sorted(content["categories"], key=lambda category: str(category["id"]).zfill(9))
    class_names_by_id = {str(category["id"]): str(category["name"]) for category in categories}

    annotations_by_image: dict[str, list[Annotation]] = defaultdict(list)
    crowds_by_image: dict[str, list[Annotation]] = defaultdict(list)
    used_classes = set()
    crowd_flags = _find_crowds(tree, annotation_name, content["annotations"])
    for record, is_crowd in zip(content["annotations"], crowd_flags, strict=True):
        left, top, width, height = map(float, record["bbox"])
        image_id = str(record["image_id"])
        if image_id not in images_by_id or not math.isfinite(left + top + width + height):
            raise ValueError(f"annotation {record.get('id')} has an unlisted image_id or a non-finite bbox")

        class_name = class_names_by_id[str(record["category_id"])]
        used_classes.add(class_name)
        target = crowds_by_image if is_crowd else annotations_by_image
        target[image_id].append(Annotation(class_name, box=(left, top, left + width, top + height)))

    # Roboflow lists the supercategory of all classes as a category with no annotations.
    unused_supercategories = {category.get("supercategory") for category in categories} - used_classes
    labelled_classes = tuple(
        name for name in dict.fromkeys(class_names_by_id.values()) if name not in unused_supercategories
    )

    image_names = _resolve_images(tree, annotation_name, [image["file_name"] for image in images_by_id.values()])
    samples = []
    for image_id, image in images_by_id.items():
        shape = (int(image.get("height") or 0), int(image.get("width") or 0))
        samples.append(
            Sample(
                tree.get_image_file(image_names[image["file_name"]]),
                tuple(annotations_by_image[image_id]),
                split,
                ignore_regions=tuple(crowds_by_image[image_id]),
                labelled_classes=labelled_classes,
                reference_shape=shape if all(shape) else None,
            )
        )
    return sorted(samples, key=lambda sample: str(sample.image_source))


def _find_crowds(tree: DatasetTree, annotation_name: str, records: list[JsonObject]) -> list[bool]:
    """Return whether each annotation record is a crowd, and report the crowds."""
    file = tree.get_file(annotation_name)
    crowd_flags = [bool(int(record.get("iscrowd") or 0)) for record in records]

    # CVAT also sets iscrowd on single objects that are drawn as masks.
    is_cvat_export = annotation_name.endswith("_default.json") or any(
        "occluded" in (record.get("attributes") or ()) for record in records
    )
    if is_cvat_export or all(crowd_flags):
        crowd_flags = [
            is_crowd and not isinstance(record.get("segmentation"), dict)
            for record, is_crowd in zip(records, crowd_flags, strict=True)
        ]

    crowd_locations = [f"{file}, id {record.get('id')}" for record in compress(records, crowd_flags)]
    if not crowd_locations:
        return crowd_flags

    # If single objects also have segmentations, as in COCO itself, iscrowd has its intended meaning.
    if any(record.get("segmentation") and not record.get("iscrowd") for record in records):
        logger.info(f"{file}: {len(crowd_locations):,} {CROWD_ANNOTATIONS}.")
    else:
        tree.findings.add_and_warn(CROWD_ANNOTATIONS, crowd_locations)
    return crowd_flags


def _resolve_images(tree: DatasetTree, annotation_name: str, paths: list[str]) -> dict[str, str]:
    """Return the name in `tree` for each `file_name`. Raises `UserError` if none of them exists."""
    image_names = resolve_image_paths(
        tree,
        annotation_name,
        paths,
        splits=[infer_split(posixpath.basename(annotation_name))],
        base_directory=_find_image_directory(tree, annotation_name, paths[:MAX_PROBED_IMAGES]),
    )
    if not any(map(tree.has_file, image_names.values())):
        raise UserError(
            f"{tree.get_file(annotation_name)}: its images, such as {paths[0]}, are not in the dataset. "
            "Put them in images/."
        )
    return image_names


def _find_image_directory(tree: DatasetTree, annotation_name: str, paths: list[str]) -> str | None:
    """Return the first conventional directory that contains any of `paths`.

    For `annotations/instances_val2017.json`, the candidates include `val2017`, `images/val2017` and `images`, both
    inside and next to `annotations`, and that directory itself.
    """
    annotation_directory, stem = posixpath.split(posixpath.splitext(annotation_name)[0])
    subset_name = stem.partition("_")[2] or stem

    for leaf, parent, container in product((subset_name, stem, ""), ("", ".."), ("", "images", "data")):
        directory = posixpath.join(annotation_directory, parent, container, leaf)
        if any(tree.has_file(posixpath.join(directory, path)) for path in paths):
            return directory
    return None
