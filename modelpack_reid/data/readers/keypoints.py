"""Disambiguation of YOLO's pose rows, a box followed by keypoints, from its polygon rows."""

import logging
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from modelpack_reid.data.readers.darknet_labels import BOX_VALUE_COUNT
from modelpack_reid.data.readers.shapes import Point
from modelpack_reid.data.readers.tree import DatasetTree
from modelpack_reid.errors import UserError

logger = logging.getLogger(__name__)

KEYPOINT_MARGIN = 0.1
"""How far a keypoint may lie outside its box, as a fraction of the box's size."""
MIN_CONTAINED_FRACTION = 0.8
"""In a pose dataset, at least this fraction of the rows have all keypoints within their box."""
MIN_KEYPOINT_SPREAD = 0.5
"""The minimum fraction of its box's width or height that a typical skeleton spans."""
MIN_POSE_LENGTH = BOX_VALUE_COUNT + 2
"""A box and one keypoint."""
MIN_POSE_LENGTH_WITH_VISIBILITY = BOX_VALUE_COUNT + 2 * 3
"""A box and two keypoints with visibility flags."""
VISIBILITY_FLAGS = {0, 1, 2}


def infer_pose_length(
    tree: DatasetTree, rows: Sequence[Sequence[float]], description: dict[str, Any] | None
) -> int | None:
    """Return the number of values in a box and its keypoints; None if the rows longer than a box are polygons.

    Args:
        tree: The dataset.
        rows: The numbers after the class, for every label row of the dataset.
        description: The content of the dataset's YAML file, if it has one. Its `kpt_shape` takes precedence.

    Raises:
        UserError: If the rows fit both interpretations, and there is no YAML file.
    """
    long_rows = [row for row in rows if len(row) >= MIN_POSE_LENGTH]
    min_length = min(map(len, long_rows), default=BOX_VALUE_COUNT)

    if description and "kpt_shape" in description:
        try:
            keypoint_count, dimension_count = map(int, description["kpt_shape"])
        except (TypeError, ValueError):
            return min_length
        return BOX_VALUE_COUNT + keypoint_count * dimension_count

    are_poses = _detect_poses(long_rows, min_length)
    if are_poses is None and description is None:
        raise UserError(
            f"{tree.path}: the label rows could be polygons, or boxes with keypoints. Add a data.yaml with `train:` "
            "and `names:`, and for keypoints also `kpt_shape: [COUNT, 2]`."
        )
    if not are_poses:
        return None

    logger.info(f"{tree.path}: there is no kpt_shape, and the label rows are read as boxes followed by keypoints.")
    return min_length


def _detect_poses(rows: Sequence[Sequence[float]], min_length: int) -> bool | None:
    """Return True if `rows` are poses, False if they are polygons, and None if both are plausible."""
    if not rows or max(map(len, rows)) > min_length + 1:  # Every pose has all keypoints, and optionally a track id.
        return False

    first_flag_index = BOX_VALUE_COUNT + 2
    flags = {value for row in rows for value in row[first_flag_index:min_length:3]}
    if min_length >= MIN_POSE_LENGTH_WITH_VISIBILITY and flags <= VISIBILITY_FLAGS:
        return True

    if fmean(all(_is_in_box(point, row) for point in _get_keypoints(row)) for row in rows) < MIN_CONTAINED_FRACTION:
        return False

    # If a polygon is read as a pose, its second vertex becomes the box size, and lies among the other vertices.
    if fmean(_is_in_box(_get_box_size(row), row) for row in rows) <= 0.5:
        return True

    if fmean(map(_compute_keypoint_spread, rows)) >= MIN_KEYPOINT_SPREAD:
        return None
    return False


def _get_keypoints(row: Sequence[float]) -> list[Point]:
    """Return the points after the box, except (0, 0), which marks an unlabelled keypoint."""
    coordinates = row[BOX_VALUE_COUNT:]
    return [(x, y) for x, y in zip(coordinates[::2], coordinates[1::2], strict=False) if x or y]


def _get_box_size(row: Sequence[float]) -> tuple[float, float]:
    _, _, width, height = row[:BOX_VALUE_COUNT]
    return width, height


def _is_in_box(point: Point, row: Sequence[float]) -> bool:
    x, y = point
    center_x, center_y, width, height = row[:BOX_VALUE_COUNT]
    max_offset = 0.5 + KEYPOINT_MARGIN
    return abs(x - center_x) <= max_offset * width and abs(y - center_y) <= max_offset * height


def _compute_keypoint_spread(row: Sequence[float]) -> float:
    """Return the larger of the fractions of the box's width and height that its keypoints span."""
    extents = [max(values) - min(values) for values in zip(*_get_keypoints(row), strict=True)]
    return max(
        (extent / size for extent, size in zip(extents, _get_box_size(row), strict=False) if size > 0), default=0
    )
