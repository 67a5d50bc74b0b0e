"""Reader for Datumaro JSON, as CVAT exports it: `annotations/SUBSET.json` next to `images/SUBSET/`."""

import posixpath
from pathlib import PurePosixPath
from typing import Any

from modelpack_reid.data.readers.annotation_files import convert_structure_errors, read_json_files
from modelpack_reid.data.readers.image_paths import resolve_image_paths
from modelpack_reid.data.readers.shapes import (
    SHAPES_WITHOUT_BOX,
    assign_labelled_classes,
    compute_bounding_box,
    get_corners,
)
from modelpack_reid.data.readers.subsets import infer_split
from modelpack_reid.data.readers.tree import DatasetTree
from modelpack_reid.data.samples import Annotation, Sample
from modelpack_reid.vision.types import Box

EXPECTED_STRUCTURE = "Datumaro's label categories, and items with an image path and annotations"


def read_datumaro(tree: DatasetTree) -> list[Sample] | None:
    """Read the frames of the dataset's Datumaro files; None if it has none."""
    contents = read_json_files(tree, tree.find_description_candidates(".json"), ('"items"', '"categories"'))

    frames = []
    for name, content in contents.items():
        if isinstance(content, dict) and {"items", "categories"} <= content.keys():
            with convert_structure_errors(tree.get_file(name), EXPECTED_STRUCTURE):
                frames += _read_items(tree, name, content)
            tree.mark_as_read([name])
    return assign_labelled_classes(frames) or None


def _read_items(tree: DatasetTree, annotation_name: str, content: dict[str, Any]) -> list[Sample]:
    items = content["items"]
    class_names = [str(label["name"]) for label in content["categories"]["label"]["labels"]]
    subset_name = PurePosixPath(annotation_name).stem
    split = infer_split(subset_name)

    paths = [f"../images/{subset_name}/{_get_image_path(item)}" for item in items]
    image_names = resolve_image_paths(tree, annotation_name, paths)

    has_tracks = any("track_id" in shape.get("attributes", {}) for item in items for shape in item["annotations"])
    sequence = posixpath.splitext(annotation_name)[0] if has_tracks else None

    frames = []
    skipped_shapes = []
    for item, path in zip(items, paths, strict=True):
        annotations = []
        for shape in item["annotations"]:
            track_id = shape.get("attributes", {}).get("track_id")
            identity = None if track_id is None else f"{sequence}/{track_id}"
            if box := _compute_shape_box(shape):
                annotations.append(Annotation(class_names[shape["label_id"]], identity, box))
            else:
                skipped_shapes.append(f"{tree.get_file(annotation_name)}, {shape['type']} in {item['id']}")
        frames.append(Sample(tree.get_image_file(image_names[path]), tuple(annotations), split, sequence=sequence))

    tree.findings.add_and_warn(SHAPES_WITHOUT_BOX, skipped_shapes)
    return frames


def _get_image_path(item: dict[str, Any]) -> str:
    """Return the path below the subset's directory. A video frame has no path, and is saved under its id."""
    return str(item.get("image", {}).get("path") or item["id"] + ".png")


def _compute_shape_box(shape: dict[str, Any]) -> Box | None:
    """Return the bounding box of a box or polygon; None for any other shape."""
    if shape["type"] == "bbox":
        left, top, width, height = map(float, shape["bbox"])
        corners = get_corners(left, top, left + width, top + height)
        rotation_degrees = float(shape.get("attributes", {}).get("rotation", 0))
        return compute_bounding_box(corners, rotation_degrees, pivot=(left + width / 2, top + height / 2))

    if shape["type"] == "polygon":
        coordinates = [float(value) for value in shape["points"]]
        return compute_bounding_box(list(zip(coordinates[::2], coordinates[1::2], strict=True)))
    return None
