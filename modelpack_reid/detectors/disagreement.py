"""The comparison of a detector's boxes with the motion, which shows a view that the detector fails on."""

import math

import numpy as np

from modelpack_reid.detectors.background import FrameMotion
from modelpack_reid.vision.detections import Detections

MIN_MOVING_FRACTION = 0.002
"""A frame has motion if this fraction of its view is foreground that has just changed."""
MIN_EXPLAINED_FRACTION = 0.25
MAX_FRAME_SECONDS = 0.5
MIN_UNEXPLAINED_SECONDS = 5.0
MIN_UNEXPLAINED_FRACTION = 0.6


class DisagreementMonitor:
    """Sums the seconds with motion, and those in which most of the motion lies outside all confident boxes."""

    def __init__(self) -> None:
        self._moving_seconds = 0.0
        self._unexplained_seconds = 0.0
        self._previous_timestamp = -math.inf

    def add_frame(self, timestamp: float, motion: FrameMotion, people: Detections) -> None:
        """Add a frame on which the detector ran, with its confident `people`."""
        duration = min(timestamp - self._previous_timestamp, MAX_FRAME_SECONDS)
        self._previous_timestamp = timestamp

        is_moving = motion.moving_foreground.copy()
        moving_count = np.count_nonzero(is_moving)
        if moving_count < MIN_MOVING_FRACTION * is_moving.size:
            return

        for box in people.boxes.tolist():
            is_moving[motion.get_slices(box)] = 0
        self._moving_seconds += duration
        if np.count_nonzero(is_moving) > (1 - MIN_EXPLAINED_FRACTION) * moving_count:
            self._unexplained_seconds += duration

    def format_warning(self) -> str | None:
        """Return what to try if the detector has missed most of the motion so far, and otherwise None."""
        if self._unexplained_seconds < max(MIN_UNEXPLAINED_SECONDS, MIN_UNEXPLAINED_FRACTION * self._moving_seconds):
            return None
        return (
            f"The detector found no person in {self._unexplained_seconds:,.0f} of {self._moving_seconds:,.0f} seconds "
            "with motion. If people are missed, try --detector=motion for a dark or overhead view, --roi or a larger "
            "--frame-shape for small people, or a lower --score-threshold."
        )
