"""Diagnosis of an input that contains motion but produced no visits."""

import math

import numpy as np
from PIL import Image

from modelpack_reid.video.frame import Frame
from modelpack_reid.vision.detections import CONFIDENT_SCORE, Detections
from modelpack_reid.vision.images import UnreadableImageError
from modelpack_reid.vision.types import Box, ImageArray, Shape

SAMPLE_INTERVAL_SECONDS = 0.5
THUMBNAIL_SIZE = (96, 64)
"""The width and height, in pixels, at which views are compared."""
DECODED_SHAPE = (256, 384)
MIN_PIXEL_DIFFERENCE = 20
"""A thumbnail pixel has changed if any colour channel differs by this much, on a scale of 0 to 255."""
MIN_CHANGED_FRACTION = 0.002
MIN_MOTION_SAMPLES = 2


class EmptyResultDiagnosis:
    """Records the maximum detection score of one input, and whether there is motion within the xyxy box `view`."""

    def __init__(self, frame_shape: Shape, view: Box) -> None:
        y_scale, x_scale = np.divide(DECODED_SHAPE, frame_shape)
        self._view = tuple(np.minimum(np.multiply(view, (x_scale, y_scale) * 2), DECODED_SHAPE[::-1] * 2))
        self._max_score: float | None = None
        self._previous_thumbnail: ImageArray | None = None
        self._previous_timestamp = -math.inf
        self._motion_sample_count = 0

    @property
    def has_motion(self) -> bool:
        """Whether enough sampled frames differ from the previous sample."""
        return self._motion_sample_count >= MIN_MOTION_SAMPLES

    def add_frame(self, frame: Frame, detections: Detections) -> None:
        """Add an analysed frame. Its image is loaded only if it is sampled for motion."""
        if len(detections.scores):
            self._max_score = max(self._max_score or 0, float(detections.scores.max()))
        if self.has_motion or frame.timestamp < self._previous_timestamp + SAMPLE_INTERVAL_SECONDS:
            return

        try:
            image = Image.fromarray(frame.load_thumbnail(DECODED_SHAPE))
        except UnreadableImageError:
            return
        thumbnail = np.asarray(image.resize(THUMBNAIL_SIZE, Image.Resampling.BOX, self._view))
        if self._previous_thumbnail is not None:
            differences = np.abs(thumbnail.astype(int) - self._previous_thumbnail).max(axis=2)
            if np.mean(differences >= MIN_PIXEL_DIFFERENCE) >= MIN_CHANGED_FRACTION:
                self._motion_sample_count += 1
        self._previous_thumbnail = thumbnail
        self._previous_timestamp = frame.timestamp

    def explain_no_visits(self) -> str | None:
        """Return a warning with the likely cause and its fix, or None if the input has no motion."""
        if not self.has_motion:
            return None

        if self._max_score is None:
            cause = (
                "the detector found no person. People may be too small, too dark or seen from above: "
                "try --detector=motion, --roi, a larger --frame-shape, or a --detector trained on such a view"
            )
        elif self._max_score < CONFIDENT_SCORE:
            cause = "no detection reached the score threshold. Lower --score-threshold, or try another --detector"
        else:
            cause = "the confident detections were too few to form a track. Raise --fps, or lower --score-threshold"
        return f"No person was tracked, although the input contains motion: {cause}."
