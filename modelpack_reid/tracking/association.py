"""Frame-to-frame association of detections by motion, which produces tracklets."""

from collections import deque
from typing import NamedTuple

import numpy as np

from modelpack_reid.tracking.appearance import AppearanceEncoder, subsample_crops
from modelpack_reid.tracking.config import TrackerConfig
from modelpack_reid.tracking.initiation import find_constant_velocity_triples
from modelpack_reid.tracking.kalman import KalmanBoxFilter
from modelpack_reid.tracking.matching import (
    compute_group_maxima,
    compute_overlap_ratios,
    find_intersecting_pairs,
    solve_assignment,
)
from modelpack_reid.tracking.tracklets import Tracklet
from modelpack_reid.tracking.types import AppearanceSample, Array, CropFunction, Observation
from modelpack_reid.vision.boxes import compute_iou
from modelpack_reid.vision.detections import CONFIDENT_SCORE, Detections

CROP_INTERVAL_SECONDS = 0.3
"""All tracklets sample their crops in the same frames, so that most frames need no decoding for it."""
MIN_SPLIT_INTERVAL_SECONDS = 0.5
"""Two people who walk side by side are ambiguous in every frame, and must not start a tracklet in each."""
MIN_TIMEOUT_FRAMES = 1.5
"""Lower bound of both timeouts in analysed frames, for low frame rates."""
REFERENCE_CROP_COUNT = 3
"""Number of earlier crops with which a low-score detection is compared."""
OUTWARD_DIRECTIONS = (-1, -1, 1, 1)
"""The sign of the change in each xyxy coordinate that enlarges a box."""


class ActiveTarget:
    """An object that is being associated: its Kalman filter and its current tracklet.

    Attributes:
        confirmed_time: Time of the last detection that was confident or matched the target's appearance.
        tracklet_start_time: Time at which `tracklet` was started.
        update_count: Number of detections after the first.
        evidence: Summed evidence of the confident detections.
        reference_crops: During a run of low-score detections, the last crops from before that run.
    """

    def __init__(self, observation: Observation, process_noise: float) -> None:
        self.kalman_filter = KalmanBoxFilter(observation, process_noise)
        self.tracklet = Tracklet()
        self.tracklet_start_time = observation.timestamp
        self.confirmed_time = observation.timestamp
        self.update_count = 0
        self.evidence = observation.evidence
        self.reference_crops: list[AppearanceSample] = []

    def update(self, observation: Observation) -> None:
        """Update the filter and the evidence with a matched detection."""
        self.kalman_filter.update(observation)
        self.update_count += 1
        if observation.score >= CONFIDENT_SCORE:
            self.confirmed_time = observation.timestamp
            self.reference_crops = []
            self.evidence += observation.evidence

    def split_tracklet(self, timestamp: float) -> None:
        """Close the current tracklet and start an empty one. The filter keeps its state."""
        self.tracklet.close()
        self.tracklet = Tracklet()
        self.tracklet_start_time = timestamp

    def absorb_tracklets(self, second: Tracklet, third: Tracklet) -> None:
        """Initialise the velocity from two later single-detection tracklets, and move their contents into this one."""
        self.kalman_filter.initialize_velocity(third.observations[0])
        self.tracklet.is_active = True
        for tracklet in (second, third):
            self.update(tracklet.observations[0])
            self.tracklet.observations += tracklet.observations
            self.tracklet.crops += tracklet.crops
            tracklet.observations = []
            tracklet.is_active = False


class FrameMatches(NamedTuple):
    """The result of matching the detections of one frame with the active targets."""

    targets: dict[int, ActiveTarget]
    """The target of each matched detection, by detection index."""
    ambiguous_indices: set[int]
    """The matched detections whose IoU exceeds that of a competing pair by less than the ambiguity margin."""


class FrameAssociator:
    """Associates detections with Kalman-filtered targets by buffered IoU.

    Confident detections are matched first and low-score ones second, as in ByteTrack (Zhang et al. 2022). An ambiguous
    match starts a new tracklet, which leaves the decision to `TrackletLinker`.
    """

    def __init__(self, config: TrackerConfig, color_encoder: AppearanceEncoder) -> None:
        self._config = config
        self._color_encoder = color_encoder
        self._targets: list[ActiveTarget] = []
        self._recent_targets: deque[list[ActiveTarget]] = deque([[], [], []], maxlen=3)
        """The targets that were created in each of the last three frames with detections."""

    def update(
        self, timestamp: float, frame_duration: float, detections: Detections, crop_box: CropFunction
    ) -> list[Tracklet]:
        """Append the detections of one frame to the active tracklets, or start new ones.

        Args:
            timestamp: Seconds from the start of the input.
            frame_duration: Seconds of video that this frame represents.
            detections: xyxy boxes in frame pixels.
            crop_box: Returns the RGB crop of an xyxy box in this frame.

        Returns:
            The tracklets that start in this frame. Track initiation may empty one, in this call or the next, by moving
            its only observation into an earlier tracklet.
        """
        self._close_expired_targets(timestamp, frame_duration)
        if not len(detections):
            return []

        boxes = detections.boxes.astype(float)
        matches = self._match_detections(timestamp, detections)
        overlap_ratios = compute_overlap_ratios(boxes, detections.scores)
        qualities = (detections.scores * (1 - overlap_ratios.occlusion) ** 2).tolist()
        observations = _create_observations(timestamp, frame_duration, detections, overlap_ratios.containment)

        new_targets = []
        new_tracklets = []
        for index, observation in enumerate(observations):
            target = matches.targets.get(index)
            if target is not None:
                self._update_target(target, observation, is_ambiguous=index in matches.ambiguous_indices)
                if self._needs_verification(target, timestamp):
                    crop = AppearanceSample(timestamp, qualities[index], crop_box(boxes[index]))
                    self._verify_appearance(target, crop)
            elif self._can_start_target(observation):
                target = ActiveTarget(observation, self._config.process_noise)
                new_targets.append(target)
            else:
                continue

            tracklet = target.tracklet
            if not tracklet.observations:
                new_tracklets.append(tracklet)
            if _needs_crop(tracklet, timestamp):
                crop = AppearanceSample(timestamp, qualities[index], crop_box(boxes[index]))
                tracklet.crops = subsample_crops([*tracklet.crops, crop])
            tracklet.observations.append(observation)

        self._targets += new_targets
        self._recent_targets.append(new_targets)
        self._initiate_fast_targets()
        return new_tracklets

    def close_all_tracklets(self) -> None:
        """End every active tracklet, at a gap in the video or at its end."""
        for target in self._targets:
            target.tracklet.close()
        self._targets = []

    def _close_expired_targets(self, timestamp: float, frame_duration: float) -> None:
        min_timeout = MIN_TIMEOUT_FRAMES * frame_duration
        min_update_time = timestamp - max(self._config.track_timeout_seconds, min_timeout)
        min_confirmed_time = timestamp - max(self._config.low_score_timeout_seconds, min_timeout)
        for target in self._targets:
            if target.kalman_filter.timestamp < min_update_time or target.confirmed_time < min_confirmed_time:
                target.tracklet.close()
        self._remove_inactive_targets()

    def _remove_inactive_targets(self) -> None:
        self._targets = [target for target in self._targets if target.tracklet.is_active]

    def _match_detections(self, timestamp: float, detections: Detections) -> FrameMatches:
        """Solve the assignment in two stages. The arrays have one entry per intersecting (target, detection) pair."""
        if not self._targets:
            return FrameMatches(targets={}, ambiguous_indices=set())

        config = self._config
        filters = [target.kalman_filter for target in self._targets]
        predicted_boxes = np.array([box_filter.predict_box(timestamp) for box_filter in filters])
        errors = [box_filter.predict_position_error(timestamp, config.iou_buffer_sigmas) for box_filter in filters]
        buffers = np.array(errors)[:, None] * OUTWARD_DIRECTIONS

        # Both boxes of a pair are enlarged by the target's buffer, so the search needs twice that buffer.
        target_indices, detection_indices = find_intersecting_pairs(predicted_boxes + 2 * buffers, detections.boxes)
        pair_buffers = buffers[target_indices]
        iou = compute_iou(
            predicted_boxes[target_indices] + pair_buffers, detections.boxes[detection_indices] + pair_buffers
        )

        is_confident = detections.scores[detection_indices] >= CONFIDENT_SCORE
        is_matched = np.zeros(len(iou), bool)
        is_target_available = np.ones(len(filters), bool)
        for is_in_stage, min_iou in ((is_confident, config.min_iou), (~is_confident, config.min_low_score_iou)):
            pairs = np.flatnonzero(is_in_stage & is_target_available[target_indices] & (iou > min_iou))
            selected = solve_assignment(target_indices[pairs], detection_indices[pairs], iou[pairs] - min_iou)
            matched_pairs = pairs[selected]
            is_matched[matched_pairs] = True
            is_target_available[target_indices[matched_pairs]] = False

        # A match competes with the other targets of its detection, and the other confident detections of its target.
        detection_maxima = compute_group_maxima(detection_indices, iou * ~is_matched, len(detections))
        target_maxima = compute_group_maxima(target_indices, iou * (~is_matched & is_confident), len(filters))
        competing_iou = np.maximum(detection_maxima[detection_indices], target_maxima[target_indices])
        is_ambiguous = is_matched & (iou - competing_iou < config.ambiguity_margin)

        matched_targets = [self._targets[index] for index in target_indices[is_matched].tolist()]
        return FrameMatches(
            targets=dict(zip(detection_indices[is_matched].tolist(), matched_targets, strict=True)),
            ambiguous_indices=set(detection_indices[is_ambiguous].tolist()),
        )

    def _can_start_target(self, observation: Observation) -> bool:
        is_duplicate = observation.containment_ratio > self._config.max_containment_ratio
        return observation.score >= CONFIDENT_SCORE and not is_duplicate

    def _update_target(self, target: ActiveTarget, observation: Observation, *, is_ambiguous: bool) -> None:
        if (
            is_ambiguous
            and observation.score >= CONFIDENT_SCORE
            and observation.timestamp - target.tracklet_start_time >= MIN_SPLIT_INTERVAL_SECONDS
        ):
            target.split_tracklet(observation.timestamp)
        target.update(observation)

    def _needs_verification(self, target: ActiveTarget, timestamp: float) -> bool:
        """Return whether `target` is established, and more than half of its low-score timeout has passed."""
        return (
            timestamp - target.confirmed_time > self._config.low_score_timeout_seconds / 2
            and target.evidence >= self._config.established_evidence
        )

    def _verify_appearance(self, target: ActiveTarget, crop: AppearanceSample) -> None:
        """Restart the low-score timeout if `crop` shows the tracked person, and not a post or an occluder."""
        tracklet = target.tracklet
        if not target.reference_crops:
            confirmed_crops = [earlier for earlier in tracklet.crops if earlier.timestamp <= target.confirmed_time]
            target.reference_crops = (confirmed_crops or tracklet.crops)[-REFERENCE_CROP_COUNT:]

        if self._color_encoder.is_match(target.reference_crops, [crop], self._config.max_color_distance_ratio):
            target.confirmed_time = crop.timestamp
            tracklet.last_verified_time = crop.timestamp

    def _initiate_fast_targets(self) -> None:
        """Merge unmatched detections of the last three frames that fit a constant velocity."""
        unmatched_by_frame = [
            [target for target in targets if target.update_count == 0 and target.tracklet.observations]
            for targets in self._recent_targets
        ]
        observations_by_frame = [
            [target.tracklet.observations[0] for target in targets] for targets in unmatched_by_frame
        ]
        triples = find_constant_velocity_triples(*observations_by_frame)
        if not triples:
            return

        for triple in triples:
            first, second, third = (targets[index] for targets, index in zip(unmatched_by_frame, triple, strict=True))
            if not first.tracklet.is_active:  # It has timed out and been removed.
                self._targets.append(first)
            first.absorb_tracklets(second.tracklet, third.tracklet)
        self._remove_inactive_targets()


def _create_observations(
    timestamp: float, frame_duration: float, detections: Detections, containment_ratios: Array
) -> list[Observation]:
    """Convert the detections of one frame to observations."""
    boxes = detections.boxes.astype(float)
    is_static = [False] * len(boxes) if detections.is_static is None else detections.is_static.tolist()
    centers = (boxes[:, :2] + boxes[:, 2:]) / 2
    sizes = boxes[:, 2:] - boxes[:, :2]
    rows = zip(
        centers.tolist(),
        sizes.tolist(),
        detections.scores.tolist(),
        containment_ratios.tolist(),
        is_static,
        strict=True,
    )
    return [
        Observation(
            timestamp, center_x, center_y, width, height, score, frame_duration, containment_ratio, is_box_static
        )
        for (center_x, center_y), (width, height), score, containment_ratio, is_box_static in rows
    ]


def _needs_crop(tracklet: Tracklet, timestamp: float) -> bool:
    """Return whether `tracklet` has no crop, or `timestamp` is in a later crop interval than its last observation."""
    return not tracklet.crops or timestamp // CROP_INTERVAL_SECONDS > tracklet.end_time // CROP_INTERVAL_SECONDS
