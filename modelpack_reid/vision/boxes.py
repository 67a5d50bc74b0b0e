"""Overlap measures for bounding boxes. Boxes are xyxy arrays: `[..., 4]`, as left, top, right and bottom."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from modelpack_reid.vision.types import Box

LEFT, TOP, RIGHT, BOTTOM = range(4)
"""Column indices of an xyxy box."""

MAX_BOXES_PER_IMAGE = 20_000

NORMALIZED_SHAPE = (1, 1)
"""The reference shape of boxes whose coordinates are fractions of the image width and height."""

_MIN_AREA = 1e-9
"""Lower bound of a denominator, so that an empty box has an overlap of 0."""


def compute_areas(boxes: NDArray[Any]) -> NDArray[Any]:
    """Return the area of each of the `[..., 4]` boxes."""
    widths = boxes[..., RIGHT] - boxes[..., LEFT]
    heights = boxes[..., BOTTOM] - boxes[..., TOP]
    return widths * heights


def compute_iou(boxes_a: NDArray[Any], boxes_b: NDArray[Any]) -> NDArray[Any]:
    """Return the intersection over union of two `[..., 4]` arrays, which are broadcast against each other.

    For the pairwise `[n, m]` matrix, call `compute_iou(boxes_a[:, None], boxes_b)`.
    """
    intersections = _compute_intersection_areas(boxes_a, boxes_b)
    unions = compute_areas(boxes_a) + compute_areas(boxes_b) - intersections
    return intersections / np.maximum(unions, _MIN_AREA)


def compute_ioa(boxes: NDArray[Any], regions: NDArray[Any]) -> NDArray[Any]:
    """Return the intersection over area: the fraction of each box that lies inside its region.

    `boxes` and `regions` are `[..., 4]`, and are broadcast against each other.
    """
    return _compute_intersection_areas(boxes, regions) / np.maximum(compute_areas(boxes), _MIN_AREA)


def compute_occlusion_ratios(boxes: NDArray[Any], is_occluder: NDArray[Any]) -> NDArray[Any]:
    """Return the largest fraction of each box that one occluder in front of it covers.

    A box is in front of another if its bottom edge is lower in the image, as for people on a ground plane.

    Args:
        boxes: `[boxes, 4]`, all from one frame.
        is_occluder: `[boxes]`, True for the boxes that can occlude others.
    """
    bottoms = boxes[:, BOTTOM]
    is_in_front = (bottoms > bottoms[:, None]) & is_occluder
    ioa = compute_ioa(boxes[:, None], boxes)
    return (ioa * is_in_front).max(axis=1, initial=0)


def compute_containment_ratios(boxes: NDArray[Any], scores: NDArray[Any]) -> NDArray[Any]:
    """Return each box's largest intersection over area, in either direction, with a higher-scoring box.

    A ratio near 1 marks a duplicate detection that contains, or is contained in, a better one.

    Args:
        boxes: `[boxes, 4]`, all from one frame.
        scores: `[boxes]`.
    """
    ioa = compute_ioa(boxes[:, None], boxes)
    has_higher_score = scores > scores[:, None]
    return (np.maximum(ioa, ioa.T) * has_higher_score).max(axis=1, initial=0)


def has_center_inside(boxes: NDArray[Any], region: Box) -> NDArray[np.bool_]:
    """Return a `[boxes]` mask of the `[boxes, 4]` boxes whose centre is inside `region` or on its edge."""
    centers = (boxes[:, :2] + boxes[:, 2:]) / 2
    return np.all((centers >= region[:2]) & (centers <= region[2:]), axis=1)


def _compute_intersection_areas(boxes_a: NDArray[Any], boxes_b: NDArray[Any]) -> NDArray[Any]:
    top_left = np.maximum(boxes_a[..., :2], boxes_b[..., :2])
    bottom_right = np.minimum(boxes_a[..., 2:], boxes_b[..., 2:])
    sizes = np.maximum(bottom_right - top_left, 0)
    return sizes[..., 0] * sizes[..., 1]
