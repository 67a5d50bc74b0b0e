"""The choice of the boxes in a frame that a canvas must show: moving blobs, and people who stand still."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from modelpack_reid.detectors.background import FrameMotion
from modelpack_reid.detectors.regions import PersonSizes
from modelpack_reid.vision.boxes import compute_areas, compute_iou

MIN_MOVING_AREA = 0.01
"""The moving foreground that a blob needs, in squared person heights."""
MAX_HEIGHT_RATIO = 5
"""The expected person is at most this many times as long as the blob, which may be a person far behind the others."""
MAX_MOVING_FILL = 0.1
"""A person with less moving foreground stands still or resembles the ground, and so has no reliable blob."""


class RegionSelector:
    """Selects boxes from each frame's motion, and from the detections of the previous batch.

    Args:
        person_sizes: The heights of the people seen so far.
        batch_size: The number of frames that are planned before the detections of the first one are known.
    """

    def __init__(self, person_sizes: PersonSizes, batch_size: int) -> None:
        self._person_sizes = person_sizes
        self._batch_size = batch_size
        self._still_boxes = np.zeros((0, 4))
        self._previous_blobs = np.zeros((0, 4))
        self._previous_ages = np.zeros(0)
        """The number of frames since each of `_previous_blobs` last moved."""

    def select_boxes(self, motion: FrameMotion) -> NDArray[Any]:
        """Return the xyxy boxes for the next frame. A blob that has stopped stays until its detection is known."""
        blobs = motion.find_blobs(motion.foreground | motion.changes)
        moving_areas = motion.compute_fill_ratios(motion.moving_foreground, blobs) * compute_areas(blobs)
        max_heights = MAX_HEIGHT_RATIO * (blobs[:, 2:] - blobs[:, :2]).max(axis=1)
        heights = np.minimum(np.nan_to_num(self._person_sizes.predict_heights(blobs)), max_heights)

        is_overlapping = compute_iou(blobs[:, None], self._previous_blobs) > 0
        ages = 1 + np.where(is_overlapping, self._previous_ages, np.inf).min(axis=1, initial=np.inf)
        ages[moving_areas > MIN_MOVING_AREA * heights**2] = 0
        is_selected = ages <= self._batch_size

        self._previous_blobs, self._previous_ages = blobs[is_selected], ages[is_selected]
        return np.concatenate([self._previous_blobs, self._still_boxes])

    def retain_still_people(self, boxes_with_motion: list[tuple[NDArray[Any], FrameMotion]]) -> None:
        """Replace the retained boxes with those of a batch's people that have little motion in their own frame."""
        still_boxes = [
            boxes[motion.compute_fill_ratios(motion.moving_foreground, boxes) < MAX_MOVING_FILL]
            for boxes, motion in boxes_with_motion
        ]
        self._still_boxes = np.concatenate(still_boxes)
