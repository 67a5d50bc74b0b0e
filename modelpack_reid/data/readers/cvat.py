"""Reader for CVAT's native `annotations.xml`, for images and for video. Each track is an identity."""

import posixpath
import re
from collections import defaultdict
from pathlib import PurePosixPath
from xml.etree.ElementTree import Element

from modelpack_reid.data.readers.annotation_files import convert_structure_errors, parse_xml, read_xml_texts
from modelpack_reid.data.readers.image_paths import resolve_image_paths
from modelpack_reid.data.readers.shapes import (
    FRAMES_WITHOUT_IMAGE,
    SHAPES_WITHOUT_BOX,
    assign_labelled_classes,
    compute_bounding_box,
    get_corners,
)
from modelpack_reid.data.readers.subsets import infer_split
from modelpack_reid.data.readers.tree import DatasetTree
from modelpack_reid.data.samples import Annotation, Sample
from modelpack_reid.errors import UserError
from modelpack_reid.vision.types import Box

EXPECTED_STRUCTURE = "CVAT's images or tracks, whose shapes have a label and coordinates"
MAX_PROBED_FILES = 100
"""With more XML files, only those named like `annotations` are read: Pascal VOC and LabelMe have one per image."""


def read_cvat_xml(tree: DatasetTree) -> list[Sample] | None:
    """Read the frames of the dataset's CVAT XML files; None if it has none."""
    xml_names = tree.find_description_candidates(".xml")
    if len(xml_names) > MAX_PROBED_FILES:
        xml_names = [name for name in xml_names if "annotations" in posixpath.basename(name).lower()]
    texts = read_xml_texts(tree, xml_names, r"<annotations[\s>]")

    frames = []
    declared_classes = []
    for name, text in texts.items():
        with convert_structure_errors(tree.get_file(name), EXPECTED_STRUCTURE):
            root = parse_xml(text)
            declared_classes += [label.findtext("name", "") for label in root.iterfind("meta/*/labels/label")]
            if root.find("track") is None:
                frames += _read_images(tree, name, root)
            else:
                frames += _read_tracks(tree, name, root)
    if not frames:
        return None

    tree.mark_as_read(texts)
    used_classes = {annotation.label for frame in frames for annotation in frame.annotations}
    return assign_labelled_classes(frames, [name for name in declared_classes if name in used_classes])


def _read_images(tree: DatasetTree, annotation_name: str, root: Element) -> list[Sample]:
    """Read an export in the format "CVAT for images"."""
    file = tree.get_file(annotation_name)
    images_by_subset = defaultdict(list)
    for image in root.iterfind("image"):
        images_by_subset[image.get("subset", "")].append(image)

    frames = []
    skipped_shapes = []
    for subset_name, images in images_by_subset.items():
        split = infer_split(subset_name) or infer_split(posixpath.dirname(annotation_name))
        paths = [_get_image_path(image, subset_name) for image in images]
        image_names = resolve_image_paths(tree, annotation_name, paths, splits=[split])

        for image, path in zip(images, paths, strict=True):
            annotations = []
            for shape in image:
                if box := _compute_shape_box(shape):
                    annotations.append(Annotation(shape.attrib["label"], box=box))
                else:
                    skipped_shapes.append(f"{file}, {shape.tag} in {image.get('name')}")

            image_file = tree.get_image_file(image_names[path])
            image_shape = (int(image.attrib["height"]), int(image.attrib["width"]))
            frames.append(Sample(image_file, tuple(annotations), split, reference_shape=image_shape))

    tree.findings.add_and_warn(SHAPES_WITHOUT_BOX, skipped_shapes)
    return frames


def _get_image_path(image: Element, subset_name: str) -> str:
    """Return the exported path: a project's images are in images/SUBSET/, and video frames are named with no suffix."""
    path = posixpath.join("images", subset_name, image.attrib["name"])
    return path if PurePosixPath(path).suffix else f"{path}.png"


def _read_tracks(tree: DatasetTree, annotation_name: str, root: Element) -> list[Sample]:
    """Read an export in the format "CVAT for video"."""
    file = tree.get_file(annotation_name)
    if len(root.findall("meta/project/tasks/task")) > 1:
        raise UserError(
            f"{file} has the tracks of several tasks, and does not name their images. "
            "Export each task separately, and put the exports in subdirectories of one directory."
        )

    sequence = posixpath.dirname(annotation_name) or "sequence"
    annotations_by_frame = defaultdict(list)
    skipped_shapes = []
    for track in root.iterfind("track"):
        shapes = [shape for shape in track if shape.get("outside") != "1"]
        # CVAT exports an untracked shape as a track of one frame, which is not an identity.
        identity = f"{sequence}/{track.attrib['id']}" if len(shapes) > 1 else None

        for shape in shapes:
            if box := _compute_shape_box(shape):
                frame_number = int(shape.attrib["frame"])
                annotations_by_frame[frame_number].append(Annotation(track.attrib["label"], identity, box))
            else:
                skipped_shapes.append(f"{file}, {shape.tag} in frame {shape.get('frame')}")
    tree.findings.add_and_warn(SHAPES_WITHOUT_BOX, skipped_shapes)

    names_by_number = _find_numbered_frames(tree, annotation_name, root)
    missing_numbers = sorted(annotations_by_frame.keys() - names_by_number.keys())
    tree.findings.add_and_warn(FRAMES_WITHOUT_IMAGE, [f"{file}, frame {number}" for number in missing_numbers])

    split = infer_split(sequence)
    return [
        Sample(tree.get_image_file(name), tuple(annotations_by_frame[frame_number]), split, sequence=sequence)
        for frame_number, name in sorted(names_by_number.items())
    ]


def _find_numbered_frames(tree: DatasetTree, annotation_name: str, root: Element) -> dict[int, str]:
    """Return the image names by frame number: the number in `frame_000007`, or else the index in name order."""
    image_names = tree.find_images_under(posixpath.join(posixpath.dirname(annotation_name), "images"))
    if not image_names:
        raise UserError(
            f"{tree.get_file(annotation_name)} has no images/ directory next to it. "
            "Export it again with 'Save images' enabled."
        )

    matches = [re.fullmatch(r"frame_(?P<number>\d+)", PurePosixPath(name).stem) for name in image_names]
    is_image_task = root.findtext("meta/*/mode") == "annotation"
    if all(matches) and not is_image_task:
        return {int(match["number"]): name for match, name in zip(matches, image_names, strict=True) if match}

    start_frame = int(root.findtext("meta/*/start_frame") or 0)
    return dict(enumerate(image_names, start_frame))


def _compute_shape_box(shape: Element) -> Box | None:
    """Return the bounding box of a box, polygon, mask or ellipse; None for any other shape."""

    def parse_attributes(*names: str) -> list[float]:
        return [float(shape.attrib[name]) for name in names]

    match shape.tag:
        case "polygon":
            vertices = (point.split(",") for point in shape.attrib["points"].split(";"))
            return compute_bounding_box([(float(x), float(y)) for x, y in vertices])
        case "box":
            left, top, right, bottom = parse_attributes("xtl", "ytl", "xbr", "ybr")
        case "mask":
            left, top, width, height = parse_attributes("left", "top", "width", "height")
            right = left + width
            bottom = top + height
        case "ellipse":
            center_x, center_y, radius_x, radius_y = parse_attributes("cx", "cy", "rx", "ry")
            left = center_x - radius_x
            top = center_y - radius_y
            right = center_x + radius_x
            bottom = center_y + radius_y
        case _:
            return None

    center = ((left + right) / 2, (top + bottom) / 2)
    rotation_degrees = float(shape.get("rotation", 0))
    return compute_bounding_box(get_corners(left, top, right, bottom), rotation_degrees, pivot=center)
