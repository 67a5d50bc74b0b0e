"""The regions of a frame that may hold people, each scaled to suit the detector and packed into one canvas."""

import math
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components

from modelpack_reid.models.config import MAX_STRIDE
from modelpack_reid.vision.boxes import compute_iou
from modelpack_reid.vision.types import Box, Shape

DEFAULT_PIXEL_COUNT = 288 * 448
"""The area to which the whole view is scaled, which also limits a canvas."""
TARGET_PERSON_HEIGHT = 64
"""Smaller people are enlarged to this, in canvas pixels. It was as accurate as 80 on the tuning footage."""
MAX_SCALE = 2.0
MARGIN_HEIGHTS = 0.15
MIN_REGION_SIZE_HEIGHTS = (0.7, 1.3)
"""The width and height, in person heights, to which a region is enlarged, since a blob may be part of a person."""
TILE_GAP_PIXELS = 4
SCALE_FACTORS = (1, 0.85, 0.7, 0.55, 0.4, 0)
"""The reductions that are tried in turn until the regions fit. No region is reduced more than the whole view is."""
CANVAS_SHAPES = (
    (128, 128),
    (128, 192),
    (128, 288),
    (192, 256),
    (128, 448),
    (192, 352),
    (256, 320),
    (192, 512),
    (288, 384),
    (384, 512),
    (512, 768),
)
"""A runtime spends time on each new input shape, so there are few."""

RECENT_BOX_COUNT = 400
NEIGHBOR_COUNT = 9
MAX_NEIGHBOR_DISTANCE_HEIGHTS = 1.5
HORIZONTAL_DISTANCE_WEIGHT = 0.3
"""Under perspective, a person's size depends mostly on the row."""


class Tile(NamedTuple):
    """The xyxy `source` box in frame pixels, and the xyxy `target` box to which it is resized in the canvas."""

    source: tuple[int, int, int, int]
    target: tuple[int, int, int, int]


class CanvasPlan(NamedTuple):
    """The shape of a detector's input, and its tiles."""

    shape: Shape
    tiles: Sequence[Tile]


class PersonSizes:
    """Predicts the height of a person at a position, from the nearest recent detections."""

    def __init__(self) -> None:
        self._boxes: deque[NDArray[Any]] = deque(maxlen=RECENT_BOX_COUNT)

    def add_boxes(self, boxes: NDArray[Any]) -> None:
        """Add the xyxy boxes of confident detections."""
        self._boxes.extend(boxes)

    def predict_heights(self, boxes: NDArray[Any]) -> NDArray[np.float64]:
        """Return the expected height at the centre of each xyxy box, or NaN where no person has been seen nearby."""
        if not self._boxes:
            return np.full(len(boxes), np.nan)

        known_boxes = np.array(self._boxes)
        offsets = (boxes[:, None, :2] + boxes[:, None, 2:] - known_boxes[:, :2] - known_boxes[:, 2:]) / 2
        distances = np.hypot(HORIZONTAL_DISTANCE_WEIGHT * offsets[..., 0], offsets[..., 1])
        neighbors = np.argsort(distances, axis=1)[:, :NEIGHBOR_COUNT]
        heights = np.median((known_boxes[:, 3] - known_boxes[:, 1])[neighbors], axis=1)
        return np.where(distances.min(axis=1) <= MAX_NEIGHBOR_DISTANCE_HEIGHTS * heights, heights, np.nan)


class CanvasPlanner:
    """Plans the detector's input for the xyxy `view`, no larger than the view when it is fitted into `max_shape`."""

    def __init__(self, view: Box, max_shape: Shape | None = None) -> None:
        left, top, right, bottom = (int(coordinate) for coordinate in view)
        self._view = (left, top, right, bottom)
        height, width = bottom - top, right - left
        if max_shape:
            self._view_scale = min(max_shape[0] / height, max_shape[1] / width)
        else:
            self._view_scale = min(MAX_SCALE, math.sqrt(DEFAULT_PIXEL_COUNT / (height * width)))
        self.whole_view = self._plan_single_tile(self._view, self._view_scale)

        max_area = math.prod(self.whole_view.shape)
        self._shapes = sorted((shape for shape in CANVAS_SHAPES if math.prod(shape) < max_area), key=math.prod)
        self._shapes.append(self.whole_view.shape)

    def plan_regions(self, blobs: NDArray[Any], person_heights: NDArray[Any]) -> CanvasPlan | None:
        """Return the smallest canvas that shows the xyxy `blobs`, or None if there are none.

        `person_heights` is the expected height of a person at each blob, or NaN.
        """
        if not len(blobs):
            return None

        is_known = ~np.isnan(person_heights)
        blob_lengths = (blobs[:, 2:] - blobs[:, :2]).max(axis=1)
        heights = np.where(is_known, person_heights, blob_lengths)

        regions, heights = _merge_regions(self._pad_blobs(blobs, heights), heights)
        preferred_scales = np.minimum(TARGET_PERSON_HEIGHT / heights, MAX_SCALE)
        for factor in SCALE_FACTORS:
            scales = np.maximum(factor * preferred_scales, self._view_scale)
            for shape in self._shapes:
                if tiles := _pack_tiles(regions, scales, shape):
                    return CanvasPlan(shape, tiles)
        return self.whole_view

    def _pad_blobs(self, blobs: NDArray[Any], heights: NDArray[Any]) -> NDArray[np.int64]:
        sizes = blobs[:, 2:] - blobs[:, :2]
        min_sizes = heights[:, None] * MIN_REGION_SIZE_HEIGHTS
        margins = np.maximum(MARGIN_HEIGHTS * heights[:, None], (min_sizes - sizes) / 2)
        regions = np.hstack([np.floor(blobs[:, :2] - margins), np.ceil(blobs[:, 2:] + margins)]).astype(int)
        return np.clip(regions, self._view[:2] * 2, self._view[2:] * 2)

    @staticmethod
    def _plan_single_tile(source: tuple[int, int, int, int], scale: float) -> CanvasPlan:
        left, top, right, bottom = source
        lengths = np.array([bottom - top, right - left])
        shape = MAX_STRIDE * np.maximum(np.round(scale * lengths / MAX_STRIDE), 1).astype(int)
        height, width = np.maximum(lengths * (shape / lengths).min(), 1).astype(int).tolist()
        return CanvasPlan(tuple(shape.tolist()), [Tile(source, (0, 0, width, height))])


def _merge_regions(regions: NDArray[Any], heights: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Replace overlapping xyxy `regions` by their bounding box, with the lowest of their person `heights`."""
    while True:
        group_count, groups = connected_components(compute_iou(regions[:, None], regions) > 0, directed=False)
        if group_count == len(regions):
            return regions, heights
        members = [groups == group for group in range(group_count)]
        regions = np.array([[*regions[member, :2].min(axis=0), *regions[member, 2:].max(axis=0)] for member in members])
        heights = np.array([heights[member].min() for member in members])


def _pack_tiles(regions: NDArray[Any], scales: NDArray[Any], shape: Shape) -> list[Tile]:
    """Arrange the scaled regions in columns, from the widest. Return no tiles if they do not fit `shape`."""
    canvas_height, canvas_width = shape
    sizes = np.maximum((regions[:, 2:] - regions[:, :2]) * scales[:, None], 1).astype(int)
    if sizes.prod(axis=1).sum() > canvas_height * canvas_width:
        return []

    tiles = []
    column_ends: dict[int, int] = {}  # The next free y of each column, by the column's x.
    next_column_x = 0
    for (width, height), region in sorted(zip(sizes.tolist(), regions.tolist(), strict=True), reverse=True):
        x = next((x for x, end in column_ends.items() if end + height <= canvas_height), next_column_x)
        y = column_ends.get(x, 0)
        if x + width > canvas_width or y + height > canvas_height:
            return []
        tiles.append(Tile(tuple(region), (x, y, x + width, y + height)))
        column_ends[x] = y + height + TILE_GAP_PIXELS
        next_column_x = max(next_column_x, x + width + TILE_GAP_PIXELS)
    return tiles
