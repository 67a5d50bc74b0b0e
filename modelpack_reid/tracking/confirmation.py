"""The test that separates the tracks of people from those of false detections."""

from collections.abc import Sequence

import numpy as np

from modelpack_reid.tracking.config import TrackerConfig
from modelpack_reid.tracking.types import Observation, ObservationArrays

MIN_OBSERVATION_COUNT = 2
MIN_FAST_TRACK_HEIGHTS = 3
MIN_FAST_TRACK_OBSERVATIONS = 5
"""A track that covers `MIN_FAST_TRACK_HEIGHTS` with this many detections needs only `min_truncated_evidence`."""
MIN_STATIC_VIDEO_SECONDS = 10.0
"""In a shorter video, a person who stands still cannot be told from a dummy."""
MAX_STATIC_EXTENT_HEIGHTS = 0.3
MIN_STATIC_FRACTION = 0.9
EXTENT_QUANTILES = (0.1, 0.9)


def is_confirmed_track(
    observations: Sequence[Observation], config: TrackerConfig, video_time_range: tuple[float, float]
) -> bool:
    """Return whether a track has enough evidence to count as a visit.

    A stationary track needs more evidence, since posts and mannequins are stationary. A track that is truncated by the
    start or the end of the video needs less. A track that is established from its start is not rejected for a later
    occlusion or for later low scores.

    Args:
        observations: The track, in time order.
        config: The evidence thresholds.
        video_time_range: Timestamps of the first and the latest analysed frame.
    """
    if len(observations) < MIN_OBSERVATION_COUNT:
        return False

    arrays = ObservationArrays(observations)
    video_start, video_end = video_time_range
    if video_end - video_start >= MIN_STATIC_VIDEO_SECONDS and _is_static_object(observations, arrays):
        return False

    extent_heights = float(np.hypot(*np.ptp(arrays.centers, axis=0)) / np.median(arrays.heights))
    moving_weight = min(extent_heights, 1)

    # Test the evidence rate of each prefix of the track.
    cumulative_evidence = np.cumsum([observation.evidence for observation in observations])
    elapsed_seconds = arrays.timestamps - observations[0].timestamp + observations[0].duration
    rate_difference = config.min_moving_evidence_rate - config.min_stationary_evidence_rate
    min_evidence_rate = config.min_stationary_evidence_rate + moving_weight * rate_difference
    has_min_rate = cumulative_evidence >= min_evidence_rate * elapsed_seconds
    if (has_min_rate & (cumulative_evidence >= config.established_evidence)).any():
        return True

    is_truncated = observations[0].timestamp <= video_start or observations[-1].timestamp >= video_end
    is_fast = extent_heights >= MIN_FAST_TRACK_HEIGHTS and len(observations) >= MIN_FAST_TRACK_OBSERVATIONS
    if is_truncated or is_fast:
        min_evidence = config.min_truncated_evidence
    else:
        min_evidence = config.min_evidence + (1 - moving_weight) * config.stationary_extra_evidence
    return bool(has_min_rate[-1] and cumulative_evidence[-1] >= min_evidence)


def _is_static_object(observations: Sequence[Observation], arrays: ObservationArrays) -> bool:
    """Return whether a track stays at one position with no motion inside its box, as a dummy or a poster does."""
    if np.mean([observation.is_static for observation in observations]) < MIN_STATIC_FRACTION:
        return False
    extent = np.ptp(np.quantile(arrays.centers, EXTENT_QUANTILES, axis=0), axis=0)
    return bool(np.hypot(*extent) < MAX_STATIC_EXTENT_HEIGHTS * np.median(arrays.heights))
