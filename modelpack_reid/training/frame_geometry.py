"""Selection of a detector's frame shape and finest stride, from the shapes of its frames and the sizes of their boxes.

The size of a box is the square root of its area. Decisions use a low quantile of the sizes.
"""

import logging
from collections.abc import Sequence
from math import prod

import numpy as np

from modelpack_reid.data.samples import Sample
from modelpack_reid.data.subsampling import sample_evenly
from modelpack_reid.models.config import DEFAULT_FINEST_STRIDE, FRAME_SIDE_RANGE, MAX_STRIDE
from modelpack_reid.vision.types import Shape

logger = logging.getLogger(__name__)

MAX_MEASURED_FRAMES = 2000
SIZE_QUANTILE = 0.1
PREFERRED_BOX_SIZE = 24
"""In pixels of the network's input: three cells of the default finest stride."""
MIN_SIZE_IN_CELLS = 1.5
"""A smaller box contains about one cell centre, and is detected poorly."""
MIN_PIXEL_COUNT_RATIO = 0.5
MAX_PIXEL_COUNT_RATIO = 4
MAX_UPSCALE = 2
"""Small objects do not enlarge a frame beyond this multiple of its source, because upsampling adds no detail."""


class FrameGeometry:
    """The shapes of verified training frames, and the sizes of the boxes that are trained on."""

    def __init__(self, frames: Sequence[Sample]) -> None:
        frames = sample_evenly(frames, MAX_MEASURED_FRAMES)
        self._frame_shapes = np.array([frame.reference_shape for frame in frames])
        self._max_pixel_count = float(np.median(np.prod(self._frame_shapes, axis=1))) * MAX_UPSCALE**2

        boxes_by_frame = [
            [annotation.box for annotation in frame.annotations if not annotation.is_occluded] for frame in frames
        ]
        boxes = np.array([box for frame_boxes in boxes_by_frame for box in frame_boxes]).reshape(-1, 4)
        self._box_sizes = np.sqrt(np.prod(boxes[:, 2:] - boxes[:, :2], axis=1))
        self._box_frame_shapes = np.repeat(self._frame_shapes, [*map(len, boxes_by_frame)], axis=0)

    def compute_size_quantile(self, frame_shape: Shape) -> float:
        """Return `SIZE_QUANTILE` of the box sizes after letterboxing to `frame_shape`; infinity without boxes."""
        if not len(self._box_sizes):
            return np.inf
        scales = np.min(frame_shape / self._box_frame_shapes, axis=1)
        return float(np.quantile(self._box_sizes * scales, SIZE_QUANTILE))

    def select_frame_shape(self, base_shape: Shape, *, can_grow: bool = True) -> Shape:
        """Return a shape with the frames' median aspect ratio and the area of `base_shape`, or more for small boxes."""
        base_pixel_count = prod(base_shape)
        box_size = self.compute_size_quantile(self._create_shape(base_pixel_count))
        pixel_count = min(
            base_pixel_count * (PREFERRED_BOX_SIZE / box_size) ** 2,
            base_pixel_count * MAX_PIXEL_COUNT_RATIO,
            self._max_pixel_count,
        )
        return self._create_shape(max(pixel_count, base_pixel_count) if can_grow else base_pixel_count)

    def select_low_resolution_shape(self, base_shape: Shape) -> Shape | None:
        """Return a smaller shape if `base_shape` exceeds `MAX_UPSCALE` and the boxes are small, or else None.

        For such frames, a finer stride is more accurate than more upsampling, and faster.
        """
        shape = self._create_shape(max(self._max_pixel_count, MIN_PIXEL_COUNT_RATIO * prod(base_shape)))
        is_suitable = (
            self._max_pixel_count < prod(base_shape) and self.compute_size_quantile(shape) < PREFERRED_BOX_SIZE
        )
        return shape if is_suitable else None

    def select_finest_stride(self, frame_shape: Shape, backbone_stride: int) -> int:
        """Return the default stride or, if the boxes are too small for it, the backbone's finest one."""
        is_too_small = self.compute_size_quantile(frame_shape) < MIN_SIZE_IN_CELLS * DEFAULT_FINEST_STRIDE
        return backbone_stride if is_too_small else DEFAULT_FINEST_STRIDE

    def warn_about_small_boxes(self, frame_shape: Shape, finest_stride: int, backbone_stride: int) -> None:
        """Log a warning, with a shape that is large enough, if the boxes are too small for these values."""
        box_size = self.compute_size_quantile(frame_shape)
        min_size = MIN_SIZE_IN_CELLS * finest_stride
        if box_size >= min_size:
            return

        height, width = (int(np.ceil(side * min_size / box_size / MAX_STRIDE)) * MAX_STRIDE for side in frame_shape)
        hint = f"Use --frame-shape={height}x{width} or more"
        if max(height, width) > FRAME_SIDE_RANGE[1]:
            hint = "Split the frames into tiles"
        if backbone_stride < finest_stride:
            hint += f", or use --finest-stride={backbone_stride}"
        logger.warning(
            f"At --frame-shape={frame_shape[0]}x{frame_shape[1]}, {SIZE_QUANTILE:.0%} of the boxes measure "
            f"{box_size:.1f} pixels or less, and a stride of {finest_stride} needs {min_size:g}. {hint}."
        )

    def _create_shape(self, pixel_count: float) -> Shape:
        aspect_ratio = np.median(self._frame_shapes[:, 1] / self._frame_shapes[:, 0])
        sides = np.sqrt([pixel_count / aspect_ratio, pixel_count * aspect_ratio])
        height, width = np.clip(np.round(sides / MAX_STRIDE) * MAX_STRIDE, *FRAME_SIDE_RANGE)
        return int(height), int(width)
