"""The trackers of the `trackers` package, followed by this package's track confirmation and interpolation."""

from collections import defaultdict
from typing import Any

import numpy as np

from benchmarks.harness.parameter_search import Parameters
from benchmarks.tracking.sequences import DetectedSequence
from modelpack_reid.evaluation.tracking import MotFrame, TracksByFrame
from modelpack_reid.tracking.config import TrackerConfig
from modelpack_reid.tracking.confirmation import is_confirmed_track
from modelpack_reid.tracking.smoothing import interpolate_boxes
from modelpack_reid.tracking.types import Observation
from modelpack_reid.vision.boxes import compute_containment_ratios

SCORE_PARAMETERS = {"track_activation_threshold": 0.55, "high_conf_det_threshold": 0.5}
TWO_STAGE_PARAMETERS = {
    "minimum_iou_threshold_first_assoc": 0.2,
    "minimum_iou_threshold_second_assoc": 0.5,
    **SCORE_PARAMETERS,
}

PEER_PARAMETERS = {
    "SORTTracker": {"minimum_iou_threshold": 0.3, "track_activation_threshold": 0.55},
    "ByteTrackTracker": {"minimum_iou_threshold": 0.15, **SCORE_PARAMETERS},
    "OCSORTTracker": {
        "minimum_iou_threshold": 0.25,
        "direction_consistency_weight": 0.2,
        "high_conf_det_threshold": 0.5,
    },
    "BoTSORTTracker": TWO_STAGE_PARAMETERS,
    "CBIoUTracker": {**TWO_STAGE_PARAMETERS, "buffer_ratio_first": 0.2, "buffer_ratio_second": 0.5},
    "McByteTracker": TWO_STAGE_PARAMETERS,
}
"""The initial values of the search, by class name."""

INTEGER_PARAMETERS = {"lost_track_buffer": 60, "minimum_consecutive_frames": 2}
SHARED_PEER_PARAMETERS = {**INTEGER_PARAMETERS, "min_score": 0.2}
"""Searched for every peer. Detections below `min_score` are not passed to it."""

MOTION_COMPENSATING_PEERS = ("BoTSORTTracker", "McByteTracker")


def run_peer_tracker(
    peer_name: str, parameters: Parameters, sequence: DetectedSequence, config: TrackerConfig
) -> TracksByFrame:
    """Track `sequence` with a peer, then apply the track confirmation and interpolation of `config`."""
    tracker = _create_tracker(peer_name, parameters, sequence.frame_rate)
    observations_by_track = _collect_observations(tracker, sequence, parameters["min_score"])

    frame_numbers = np.array(list(sequence.detections))
    timestamps = (frame_numbers - 1) / sequence.frame_rate
    time_range = (timestamps[0], timestamps[-1])

    tracks: dict[int, MotFrame] = {}
    for track_id, observations in observations_by_track.items():
        if not is_confirmed_track(observations, config, time_range):
            continue
        for frame_index, box, _ in interpolate_boxes(timestamps, observations, config):
            frame = tracks.setdefault(int(frame_numbers[frame_index]), MotFrame([], []))
            frame.track_ids.append(track_id)
            frame.boxes.append(box)
    return tracks


def _create_tracker(peer_name: str, parameters: Parameters, frame_rate: float) -> Any:
    import trackers

    arguments = {name: parameters[name] for name in PEER_PARAMETERS[peer_name]}
    for name in INTEGER_PARAMETERS:
        arguments[name] = max(1, round(parameters[name]))
    if peer_name in MOTION_COMPENSATING_PEERS:
        arguments["enable_cmc"] = False  # The cameras of the report sequences are fixed.
    return getattr(trackers, peer_name)(frame_rate=frame_rate, **arguments)


def _collect_observations(tracker: Any, sequence: DetectedSequence, min_score: float) -> dict[int, list[Observation]]:
    """Run a peer on every frame, and return the detections that it assigned to each track id."""
    import supervision

    observations_by_track = defaultdict(list)
    for frame_number, all_detections in sequence.detections.items():
        detections = all_detections[all_detections.scores >= min_score]
        extra_data = {"containment_ratio": compute_containment_ratios(detections.boxes, detections.scores)}
        result = tracker.update(supervision.Detections(detections.boxes, confidence=detections.scores, data=extra_data))
        if not len(result):
            continue

        for index in np.flatnonzero(result.tracker_id >= 0):
            left, top, right, bottom = result.xyxy[index]
            observation = Observation(
                timestamp=(frame_number - 1) / sequence.frame_rate,
                center_x=(left + right) / 2,
                center_y=(top + bottom) / 2,
                width=right - left,
                height=bottom - top,
                score=result.confidence[index],
                duration=1 / sequence.frame_rate,
                containment_ratio=result.data["containment_ratio"][index],
            )
            observations_by_track[int(result.tracker_id[index])].append(observation)
    return observations_by_track
