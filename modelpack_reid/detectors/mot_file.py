"""Precomputed detections from a MOTChallenge det.txt file."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from modelpack_reid.detectors.scores import create_person_detections, rescale_scores
from modelpack_reid.errors import UserError
from modelpack_reid.io.files import File
from modelpack_reid.io.mot import read_mot_detections
from modelpack_reid.video.frame import Frame
from modelpack_reid.vision.boxes import compute_areas, has_center_inside
from modelpack_reid.vision.detections import FALLBACK_SCORE_THRESHOLD, Detections
from modelpack_reid.vision.types import Box, Shape

logger = logging.getLogger(__name__)

RANKED_SCORE_THRESHOLD = 0.21
"""Scores that are not probabilities are replaced by their quantiles, and this fraction is below the threshold."""
MIN_BOX_SIDE_PIXELS = 2
MAX_OUTSIDE_FRACTION = 0.01
"""Maximum fraction of the boxes that may be entirely outside the frame."""
MAX_MOSTLY_OUTSIDE_FRACTION = 0.25
"""Maximum fraction of the boxes that may have less than half of their area inside the frame."""


@dataclass(frozen=True)
class FootageProperties:
    """The properties of a video against which a detection file is checked.

    Attributes:
        name: Names the video in error messages.
        stored_shape: Frame height and width in stored pixels, in which the file's boxes are given.
        box_scale: `[4]` factors from an xyxy box in stored pixels to one in displayed pixels.
        frame_count: Number of the last frame, or None if it is unknown.
    """

    name: str
    stored_shape: Shape
    box_scale: NDArray[Any]
    frame_count: int | None


class MotFileDetector:
    """Looks up detections by frame number. Unlike a `Detector` it needs no image, and so has no `preprocess`.

    Args:
        file: A det.txt file.
        score_threshold: Score from which a detection is confident. If the file's scores are not probabilities, it
            applies to their quantiles.
        roi: If given, only boxes whose centre is inside this xyxy region are kept.
        footage: If given, the boxes are checked against it, and scaled to its displayed pixels.

    Attributes:
        skipped_box_count: Number of boxes whose width or height is below `MIN_BOX_SIDE_PIXELS`.

    Raises:
        UserError: If the file is malformed, has only invalid boxes, or does not fit `footage`.
    """

    batch_size = 8

    def __init__(
        self,
        file: File,
        *,
        score_threshold: float | None = None,
        roi: Box | None = None,
        footage: FootageProperties | None = None,
    ) -> None:
        rows = read_mot_detections(file)
        is_valid = rows.sizes.min(axis=1) >= MIN_BOX_SIDE_PIXELS
        self.skipped_box_count = int((~is_valid).sum())
        _check_valid_box_count(file, box_count=len(is_valid), invalid_count=self.skipped_box_count)
        frame_numbers = rows.frame_numbers[is_valid]
        boxes = rows.boxes[is_valid]
        scores = rows.scores[is_valid]

        if _are_probabilities(scores):
            self._score_threshold = score_threshold or FALLBACK_SCORE_THRESHOLD
        else:
            scores = rankdata(scores, method="max") / max(len(scores), 1)
            self._score_threshold = score_threshold or RANKED_SCORE_THRESHOLD

        if footage is not None and len(boxes):
            _check_frame_numbers(file, frame_numbers, footage)
            _check_boxes_inside_frame(file, boxes, footage)
            boxes = boxes * footage.box_scale

        is_kept = has_center_inside(boxes, roi) if roi else np.ones(len(boxes), bool)
        self._frame_numbers = frame_numbers[is_kept]
        self._detections = create_person_detections(boxes[is_kept], scores[is_kept])

    def prepare_frame(self, frame: Frame) -> int:
        """Return the frame's number. Its image is not decoded."""
        return frame.number

    def detect(self, frame_numbers: Sequence[int]) -> list[Detections]:
        """Return the detections of each 1-based frame number, on the score scale of `Detector.detect`."""
        return [rescale_scores(self.get_raw_detections(number), self._score_threshold) for number in frame_numbers]

    def get_raw_detections(self, frame_number: int) -> Detections:
        """Return the detections of one frame, with the file's probabilities or the quantiles of its scores."""
        start, stop = np.searchsorted(self._frame_numbers, (frame_number, frame_number + 1))
        return self._detections[start:stop]


def _are_probabilities(scores: NDArray[Any]) -> bool:
    """Return whether all `scores` are in [0, 1], and at least one is not 0."""
    return bool(scores.any() and scores.min() >= 0 and scores.max() <= 1)


def _check_valid_box_count(file: File, box_count: int, invalid_count: int) -> None:
    """Raise `UserError` if every box is invalid, and log a warning if some are, or if the file is empty."""
    if not box_count:
        logger.warning(f"{file} contains no boxes, so nobody can be counted.")
    elif invalid_count == box_count:
        raise UserError(
            f"Every box in {file} has a width or height under {MIN_BOX_SIDE_PIXELS} pixels. Expected "
            "LEFT,TOP,WIDTH,HEIGHT in pixels, not fractions of the frame."
        )
    elif invalid_count:
        logger.warning(
            f"{invalid_count:,} boxes in {file} have a width or height under {MIN_BOX_SIDE_PIXELS} pixels, and are "
            "skipped."
        )


def _check_frame_numbers(file: File, frame_numbers: NDArray[Any], footage: FootageProperties) -> None:
    """Raise `UserError` unless all `frame_numbers` exist in `footage`."""
    if frame_numbers.min() < 1:
        raise UserError(
            f"{file} has boxes in frame {frame_numbers.min():g}, but frames count from 1. Renumber the frames."
        )
    if footage.frame_count is not None and frame_numbers.max() > footage.frame_count:
        raise UserError(
            f"{file} has boxes in frame {frame_numbers.max():,.0f}, but {footage.name} has {footage.frame_count:,} "
            "frames. Either the boxes are from other footage, or the footage is truncated."
        )


def _check_boxes_inside_frame(file: File, boxes: NDArray[Any], footage: FootageProperties) -> None:
    """Raise `UserError` if too many `boxes`, `[count, 4]` xyxy in stored pixels, are outside the frame."""
    height, width = footage.stored_shape
    clipped_boxes = np.clip(boxes, 0, (width, height, width, height))
    visible_fractions = compute_areas(clipped_boxes) / compute_areas(boxes)
    is_outside = visible_fractions == 0
    is_mostly_outside = visible_fractions < 0.5

    if is_outside.mean() > MAX_OUTSIDE_FRACTION or is_mostly_outside.mean() > MAX_MOSTLY_OUTSIDE_FRACTION:
        raise UserError(
            f"{is_mostly_outside.sum():,} of the {len(boxes):,} boxes in {file} lie mostly outside the frame of "
            f"{footage.name}, which is {width} by {height} pixels. They are from other footage or another resolution, "
            "or their columns are not LEFT,TOP,WIDTH,HEIGHT: for corners, add a header such as "
            "frame,id,x1,y1,x2,y2,score."
        )
