"""`--detector=motion`: each blob of foreground is a person."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from modelpack_reid.detectors.background import BackgroundModel, FrameMotion
from modelpack_reid.detectors.scores import NO_DETECTIONS, create_person_detections
from modelpack_reid.detectors.support import mark_static_boxes
from modelpack_reid.video.frame import Frame
from modelpack_reid.vision.boxes import compute_areas
from modelpack_reid.vision.detections import Detections
from modelpack_reid.vision.types import ImageArray

CLOSING_SIZE_FRACTION = 0.2
"""Gaps within a person are closed up to this fraction of the typical blob size."""
MIN_AREA_FRACTION = 0.25
"""A blob with less than this fraction of the typical area is noise, or part of a person."""
MIN_VIEW_FRACTION = 0.0005
RECENT_FRAME_COUNT = 300
UNRELIABLE_SCORE = 0.25
"""While the camera moves, a blob can continue a track, but not start one."""


class BlobDetector:
    """A `FrameDetector` without a model. It counts whatever moves, and people who touch as one."""

    batch_size = 8

    def __init__(self, background: BackgroundModel) -> None:
        self._background = background
        self._recent_areas: deque[float] = deque(maxlen=RECENT_FRAME_COUNT)
        """The box area of the largest blob of each recent frame with motion."""

    def prepare_frame(self, frame: Frame) -> tuple[float, ImageArray]:
        """Return the frame's timestamp and thumbnail."""
        return frame.timestamp, self._background.load_thumbnail(frame)

    def detect(self, inputs: Sequence[tuple[float, ImageArray]]) -> list[Detections]:
        """Return the blobs of each of the next frames."""
        return [self._detect_blobs(self._background.update(thumbnail, timestamp)) for timestamp, thumbnail in inputs]

    def _detect_blobs(self, motion: FrameMotion) -> Detections:
        boxes = self._remove_noise(motion.find_blobs(motion.foreground), motion)
        if not len(boxes):
            return NO_DETECTIONS

        max_area = float(compute_areas(boxes).max())
        if (motion.has_changes and motion.is_reliable) or not self._recent_areas:
            self._recent_areas.append(max_area)
        typical_area = float(np.median(self._recent_areas))

        # A person who is close to the camera has larger gaps than the typical one.
        size = np.sqrt(max(typical_area, max_area / 4)) * motion.scale
        kernel_length = 2 * round(CLOSING_SIZE_FRACTION * size / 2) + 1
        closed = cv2.morphologyEx(motion.foreground, cv2.MORPH_CLOSE, np.ones((kernel_length,) * 2, np.uint8))
        boxes = self._remove_noise(motion.find_blobs(closed), motion)
        boxes = boxes[compute_areas(boxes) >= MIN_AREA_FRACTION * typical_area]
        scores = np.full(len(boxes), 1 if motion.is_reliable else UNRELIABLE_SCORE)
        return mark_static_boxes(create_person_detections(boxes, scores), motion)

    @staticmethod
    def _remove_noise(boxes: NDArray[Any], motion: FrameMotion) -> NDArray[Any]:
        min_area = MIN_VIEW_FRACTION * motion.foreground.size / motion.scale**2
        return np.asarray(boxes[compute_areas(boxes) >= min_area])
