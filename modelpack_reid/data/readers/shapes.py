"""Bounding boxes of the shapes that annotation tools export, and the class list of their frames."""

import math
from collections.abc import Iterable, Sequence

from modelpack_reid.data.samples import Sample
from modelpack_reid.vision.types import Box

SHAPES_WITHOUT_BOX = "annotations are points, lines, tags or other shapes with no box, and are skipped"
FRAMES_WITHOUT_IMAGE = "labelled frames have no image"

Point = tuple[float, float]
"""x and y."""


def compute_bounding_box(points: Sequence[Point], rotation_degrees: float = 0, pivot: Point = (0, 0)) -> Box:
    """Return the xyxy box of `points` after a clockwise rotation about `pivot`.

    Raises:
        ValueError: If a coordinate is not finite.
    """
    if not all(math.isfinite(x + y) for x, y in points):
        raise ValueError("a coordinate is not a finite number")
    if rotation_degrees:
        points = _rotate_points(points, math.radians(rotation_degrees), pivot)

    x_values, y_values = zip(*points, strict=True)
    return min(x_values), min(y_values), max(x_values), max(y_values)


def _rotate_points(points: Sequence[Point], radians: float, pivot: Point) -> list[Point]:
    rotation = complex(math.cos(radians), math.sin(radians))
    center = complex(*pivot)
    rotated_points = [(complex(*point) - center) * rotation + center for point in points]
    return [(point.real, point.imag) for point in rotated_points]


def get_corners(left: float, top: float, right: float, bottom: float) -> list[Point]:
    """Return the corners of a box, clockwise from the top left."""
    return [(left, top), (right, top), (right, bottom), (left, bottom)]


def assign_labelled_classes(frames: Sequence[Sample], declared_classes: Iterable[str] = ()) -> list[Sample]:
    """Set each frame's `labelled_classes` to `declared_classes`, then the other classes in any frame, sorted."""
    used_classes = {
        annotation.label or "" for frame in frames for annotation in (*frame.annotations, *frame.ignore_regions)
    }
    labelled_classes = tuple(dict.fromkeys([*declared_classes, *sorted(used_classes)]))
    return [frame.copy_with(labelled_classes=labelled_classes) for frame in frames]
