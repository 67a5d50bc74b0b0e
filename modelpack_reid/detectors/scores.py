"""The score scale and the postprocessing that all detectors share."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modelpack_reid.vision.detections import CONFIDENT_SCORE, Detections
from modelpack_reid.vision.types import Box

MIN_THRESHOLD_FRACTION = 1 / 3
"""Detections down to this fraction of the threshold are kept, since they can continue a track."""
WEAK_THRESHOLD_FRACTION = 1 / 40
"""A weak box, with a score between this fraction and that one, is used only if motion supports it."""
MAX_RAW_SCORE = 1 + 1e-9
"""Slightly above 1, so that the mapping is defined for a threshold of 1."""

PERSON_CLASS = 0
OTHER_CLASS = 1
NO_DETECTIONS = Detections(np.zeros((0, 4), np.float32), np.zeros(0, np.float32), np.zeros(0, np.int32))


def compute_min_score(threshold: float) -> float:
    """Return the lowest raw score that `rescale_scores` keeps."""
    return MIN_THRESHOLD_FRACTION * threshold


def rescale_scores(detections: Detections, threshold: float, *, keep_weak: bool = False) -> Detections:
    """Map raw scores to the common scale, and drop the detections below `compute_min_score(threshold)`.

    The mapping is piecewise linear: the minimum score becomes 0, `threshold` becomes `CONFIDENT_SCORE`, and 1 stays 1.
    With `keep_weak`, the detections below the minimum stay, with negative scores.
    """
    min_score = compute_min_score(threshold)
    kept = detections if keep_weak else detections[detections.scores >= min_score]
    scores = np.interp(kept.scores, (0, min_score, threshold, MAX_RAW_SCORE), (-1, 0, CONFIDENT_SCORE, 1))
    return replace(kept, scores=scores.astype(np.float32))


def select_people(detections: Detections, min_score: float = 0) -> Detections:
    """Return the rescaled detections of `PERSON_CLASS` from `min_score`; by default all that can continue a track."""
    return detections[(detections.classes == PERSON_CLASS) & (detections.scores >= min_score)]


def postprocess_detections(detections: Detections, threshold: float, view: Box) -> Detections:
    """Rescale the scores, and translate the boxes from the pixels of the xyxy region `view` to those of the image."""
    left, top, _, _ = view
    rescaled = rescale_scores(detections, threshold)
    return replace(rescaled, boxes=rescaled.boxes + np.array((left, top, left, top), np.float32))


def create_person_detections(boxes: NDArray[Any], scores: NDArray[Any]) -> Detections:
    """Create single-class detections from `[count, 4]` xyxy boxes and `[count]` scores."""
    return Detections(boxes.astype(np.float32), scores.astype(np.float32), classes=np.zeros(len(scores), np.int32))
