"""Keeps a visit open while a stationary person is occluded or undetected for longer than tracklets are linked."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from modelpack_reid.tracking.appearance import AppearanceEncoder
from modelpack_reid.tracking.config import TrackerConfig
from modelpack_reid.tracking.matching import find_intersecting_pairs
from modelpack_reid.tracking.types import AppearanceSample, Array, CropFunction, Observation, ObservationArrays
from modelpack_reid.vision.boxes import compute_iou
from modelpack_reid.vision.detections import Detections

STATIONARY_HISTORY_SECONDS = 12.0
"""Length of the end of a track in which the stationary time is measured."""
MIN_STATIONARY_SECONDS = 1.0
TIMEOUT_FACTOR = 10
"""The timeout as a multiple of the stationary time, so from 10 seconds to 2 minutes."""
MIN_STATIONARY_IOU = 0.5
MIN_INLIER_FRACTION = 0.8
"""A track is stationary while this fraction of its boxes has `MIN_STATIONARY_IOU` with its median box."""
MIN_RESUME_IOU = 0.4
"""Allows for a shift of 0.4 box widths while the person is occluded."""
MEDIAN_WINDOWS_SECONDS = (1.0, 3.0)
"""Windows for the median box at the end of a track. The longer one tolerates boxes that a passing occluder distorts."""
REFRESH_INTERVAL_SECONDS = 1.0
"""Minimum time between two comparisons of the lost visits with a frame's detections."""


@dataclass(eq=False)
class LostVisit:
    """A visit whose track ended while the person was stationary."""

    visit_id: int
    box: Array
    """The xyxy box at which the person stood, in pixels."""
    crops: list[AppearanceSample]
    end_time: float
    """Time of the last observation of the track."""
    timeout_seconds: float
    deadline: float
    """Time after which the visit can no longer be resumed."""


class _TrackEnd(NamedTuple):
    """The boxes at the start or the end of a track, ordered from the outermost inwards."""

    offsets: Array
    """`[boxes]` seconds from the outermost box."""
    boxes: Array
    """`[boxes, 4]` xyxy."""

    def compute_median_box(self, window_seconds: float) -> Array:
        return np.asarray(np.median(self.boxes[self.offsets <= window_seconds], axis=0))


class _StationaryPeriod(NamedTuple):
    seconds: float
    box: Array


class LostVisitPool:
    """Holds each `LostVisit` until a new track resumes it or its deadline passes."""

    def __init__(
        self, config: TrackerConfig, color_encoder: AppearanceEncoder, embedding_encoder: AppearanceEncoder | None
    ) -> None:
        self._config = config
        self._color_encoder = color_encoder
        self._embedding_encoder = embedding_encoder
        self._visits: list[LostVisit] = []
        self._boxes = np.zeros((0, 4))
        """The box of each of `_visits`, for vectorised matching."""
        self._next_refresh_time = -math.inf

    def add_if_stationary(
        self,
        visit_id: int,
        observations: Sequence[Observation],
        crops: list[AppearanceSample],
        resumed_from: LostVisit | None,
    ) -> bool:
        """Keep a visit open if its track ends stationary, and return whether it does.

        Args:
            visit_id: The visit whose track has ended.
            observations: The track, in time order.
            crops: Its best crops.
            resumed_from: The lost visit that this track resumed, if any. If the person is still at that box, the
                longer of the two timeouts applies.
        """
        track_end = _extract_track_end(observations[::-1], STATIONARY_HISTORY_SECONDS)
        periods = [_measure_stationary_period(track_end, window) for window in MEDIAN_WINDOWS_SECONDS]
        longest_period = max(periods, key=lambda period: period.seconds)

        box = longest_period.box
        timeout_seconds = 0.0
        if longest_period.seconds >= MIN_STATIONARY_SECONDS:
            timeout_seconds = TIMEOUT_FACTOR * longest_period.seconds
        if resumed_from and resumed_from.timeout_seconds > timeout_seconds and _is_at_box(track_end, resumed_from.box):
            box = resumed_from.box
            timeout_seconds = resumed_from.timeout_seconds
        if not timeout_seconds:
            return False

        end_time = observations[-1].timestamp
        deadline = end_time + timeout_seconds
        self._visits.append(LostVisit(visit_id, box, crops, end_time, timeout_seconds, deadline))
        self._boxes = np.vstack([self._boxes, box])
        return True

    def pop_match(self, observations: Sequence[Observation], crops: Sequence[AppearanceSample]) -> LostVisit | None:
        """Remove and return the visit that a new track resumes: the latest with the same box and appearance."""
        if not self._visits:
            return None

        track_start = _extract_track_end(observations, max(MEDIAN_WINDOWS_SECONDS))
        overlapping_indices = np.flatnonzero(compute_iou(self._boxes, track_start.boxes[0]))
        for index in sorted(overlapping_indices, key=lambda index: -self._visits[index].end_time):
            visit = self._visits[index]
            if (
                visit.end_time < observations[0].timestamp <= visit.deadline
                and _is_at_box(track_start, visit.box)
                and self._has_same_colors(visit, crops)
                and self._has_same_embedding(visit, crops)
            ):
                self._boxes = np.delete(self._boxes, index, axis=0)
                return self._visits.pop(index)
        return None

    def extend_deadlines(self, timestamp: float, detections: Detections, crop_box: CropFunction) -> None:
        """Restart the timeout of each visit that a detection still matches, however low its score."""
        if not self._visits or timestamp < self._next_refresh_time:
            return
        self._next_refresh_time = timestamp + REFRESH_INTERVAL_SECONDS

        boxes = detections.boxes.astype(float)
        visit_indices, box_indices = find_intersecting_pairs(self._boxes, boxes)
        for visit_index, box in zip(visit_indices, boxes[box_indices], strict=True):
            visit = self._visits[visit_index]
            if compute_iou(visit.box, box) < MIN_STATIONARY_IOU:
                continue
            crop = AppearanceSample(timestamp, quality=1, image=crop_box(box))
            if self._has_same_colors(visit, [crop]):
                visit.deadline = timestamp + visit.timeout_seconds

    def pop_expired(self, timestamp: float) -> list[LostVisit]:
        """Remove and return the visits whose deadline is before `timestamp`."""
        expired = [visit for visit in self._visits if visit.deadline < timestamp]
        self._boxes = self._boxes[[visit.deadline >= timestamp for visit in self._visits]]
        self._visits = [visit for visit in self._visits if visit.deadline >= timestamp]
        return expired

    def _has_same_colors(self, visit: LostVisit, crops: Sequence[AppearanceSample]) -> bool:
        return self._color_encoder.is_match(visit.crops, crops, self._config.max_color_distance_ratio)

    def _has_same_embedding(self, visit: LostVisit, crops: Sequence[AppearanceSample]) -> bool:
        """Return whether the embeddings match, or True if there is no embedder."""
        if self._embedding_encoder is None:
            return True
        return self._embedding_encoder.is_match(visit.crops, crops, self._config.embedding_neutral_ratio)


def _extract_track_end(observations: Sequence[Observation], max_seconds: float) -> _TrackEnd:
    """Return the boxes of `observations`, outermost first, up to and including the first at `max_seconds` or beyond."""
    arrays = ObservationArrays(observations)
    offsets = np.abs(arrays.timestamps - arrays.timestamps[0])
    box_count = np.searchsorted(offsets, max_seconds) + 1

    centers = arrays.centers[:box_count]
    half_sizes = arrays.sizes[:box_count] / 2
    return _TrackEnd(
        offsets=np.minimum(offsets[:box_count], max_seconds),
        boxes=np.hstack([centers - half_sizes, centers + half_sizes]),
    )


def _measure_stationary_period(track_end: _TrackEnd, window_seconds: float) -> _StationaryPeriod:
    """Return the median box of the last `window_seconds`, and for how long the track has stayed at it."""
    median_box = track_end.compute_median_box(window_seconds)
    if not _contains_center(median_box, track_end.boxes[0]):
        return _StationaryPeriod(seconds=0, box=median_box)

    is_inlier = compute_iou(track_end.boxes, median_box) >= MIN_STATIONARY_IOU
    box_counts = np.arange(1, len(is_inlier) + 1)
    is_stationary = is_inlier & (is_inlier.cumsum() >= MIN_INLIER_FRACTION * box_counts)
    return _StationaryPeriod(seconds=float(track_end.offsets[is_stationary].max(initial=0)), box=median_box)


def _is_at_box(track_end: _TrackEnd, box: Array) -> bool:
    """Return whether `track_end` is at `box`, even if the person is partly occluded there."""
    if not _contains_center(box, track_end.boxes[0]):
        return False
    median_boxes = np.array([track_end.compute_median_box(window) for window in (0, *MEDIAN_WINDOWS_SECONDS)])
    return bool(compute_iou(median_boxes, box).max() >= MIN_RESUME_IOU)


def _contains_center(outer_box: Array, inner_box: Array) -> bool:
    """Return whether the centre of `inner_box` is strictly inside `outer_box`."""
    center = (inner_box[:2] + inner_box[2:]) / 2
    return bool(((outer_box[:2] < center) & (center < outer_box[2:])).all())
