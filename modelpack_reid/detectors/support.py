"""The evidence that motion adds to a detector's boxes."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modelpack_reid.detectors.background import FrameMotion
from modelpack_reid.detectors.scores import PERSON_CLASS
from modelpack_reid.vision.detections import CONFIDENT_SCORE, Detections

SUPPORTED_SCORE = 0.9
MIN_UNEXPLAINED_FILL = 0.15
"""The fraction of a weak box that must be foreground which no accepted box covers."""
HEIGHT_RATIO_RANGE = (0.6, 1.25)
"""The height of a supported box, relative to that of the people seen nearby."""
MIN_CHANGED_FILL = 0.01
MIN_OCCLUDER_FILL = 0.1
"""A box with this fraction of changed pixels moves, and explains the changes in the boxes behind it."""


def support_weak_boxes(detections: Detections, motion: FrameMotion, person_heights: NDArray[Any]) -> Detections:
    """Raise the score of each weak box that has a person's height, and covers foreground that no better box covers.

    Args:
        detections: By descending score.
        motion: The motion of the same frame.
        person_heights: The expected height of a person at each box, or NaN.
    """
    min_ratio, max_ratio = HEIGHT_RATIO_RANGE
    height_ratios = (detections.boxes[:, 3] - detections.boxes[:, 1]) / person_heights
    is_plausible = (min_ratio <= height_ratios) & (height_ratios <= max_ratio) & (detections.classes == PERSON_CLASS)

    unexplained = motion.foreground.copy()
    scores = detections.scores.copy()
    for index, box in enumerate(detections.boxes.tolist()):
        pixels = unexplained[motion.get_slices(box)]
        if is_plausible[index] and pixels.mean() >= MIN_UNEXPLAINED_FILL:
            scores[index] = max(scores[index], SUPPORTED_SCORE)
        if scores[index] >= CONFIDENT_SCORE:
            pixels[:] = 0
    return replace(detections, scores=scores)


def mark_static_boxes(detections: Detections, motion: FrameMotion) -> Detections:
    """Set `is_static` for each box in which nothing has changed, apart from the boxes that move across it."""
    fill_ratios = motion.compute_fill_ratios(motion.changes, detections.boxes)
    is_static = np.zeros(len(detections), bool)
    unexplained = motion.changes.copy()
    for index in np.argsort(-fill_ratios, kind="stable"):
        pixels = unexplained[motion.get_slices(detections.boxes[index].tolist())]
        is_static[index] = pixels.mean() < MIN_CHANGED_FILL
        if fill_ratios[index] >= MIN_OCCLUDER_FILL and detections.scores[index] >= CONFIDENT_SCORE:
            pixels[:] = 0
    return replace(detections, is_static=is_static)
