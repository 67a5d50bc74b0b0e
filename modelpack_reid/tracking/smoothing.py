"""The output boxes of a track: its observations, smoothed and interpolated."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.ndimage import median_filter

from modelpack_reid.tracking.config import TrackerConfig
from modelpack_reid.tracking.types import Array, Observation, ObservationArrays, get_timestamp
from modelpack_reid.vision.detections import CONFIDENT_SCORE
from modelpack_reid.vision.types import Box

CONTEXT_SECONDS = 2.0
"""Observations further than this from those that enclose the output times have no weight in the smoothing."""
MIN_OBSERVATION_WEIGHT = 0.05
"""Added to the weight of every observation."""
SLOPE_REGULARIZATION = 1e-4
"""Ridge term of the local linear regression, in seconds squared."""
TURN_NOISE_RATIO = 1.0
"""A residual counts as motion from this multiple of the track's jitter, and is fully restored at twice as much."""
MIN_JITTER_SAMPLES = 5
MIN_BOX_SIDE_PIXELS = 1
TIMESTAMP_TOLERANCE = 1e-9
DURATION_TOLERANCE = 1e-6


def interpolate_boxes(
    timestamps: Array, observations: Sequence[Observation], config: TrackerConfig
) -> Iterator[tuple[int, Box, float]]:
    """Yield a smoothed box for each of the sorted `timestamps` from the first to the last of `observations`.

    Yields:
        The index into `timestamps`; the xyxy box in pixels; and the score of the observation whose duration covers that
        time, or 0 if there is none.
    """
    start_index = int(np.searchsorted(timestamps, observations[0].timestamp - TIMESTAMP_TOLERANCE))
    stop_index = int(np.searchsorted(timestamps, observations[-1].timestamp + TIMESTAMP_TOLERANCE))
    if start_index == stop_index:
        return
    output_times = timestamps[start_index:stop_index]
    context = ObservationArrays(_select_context(observations, output_times[0], output_times[-1]))

    weights = context.scores * (1 - context.containment_ratios) + MIN_OBSERVATION_WEIGHT
    centers = _smooth_values(context.timestamps, context.centers, weights, config.position_smoothing_seconds)
    centers = _restore_turns(context.centers, centers, is_confident=context.scores >= CONFIDENT_SCORE)
    sizes = _smooth_values(context.timestamps, context.sizes, weights, config.size_smoothing_seconds)

    output_centers = _interpolate_columns(output_times, context.timestamps, centers)
    output_sizes = np.maximum(_interpolate_columns(output_times, context.timestamps, sizes), MIN_BOX_SIDE_PIXELS)
    boxes = np.hstack([output_centers - output_sizes / 2, output_centers + output_sizes / 2])

    scores = _get_covering_scores(output_times, context)
    yield from zip(range(start_index, stop_index), map(tuple, boxes.tolist()), scores.tolist(), strict=True)


def _select_context(observations: Sequence[Observation], start_time: float, end_time: float) -> Sequence[Observation]:
    """Return the observations that enclose `start_time` to `end_time`, and `CONTEXT_SECONDS` more on each side."""
    before_index = max(bisect_left(observations, start_time, key=get_timestamp) - 1, 0)
    after_index = min(bisect_left(observations, end_time, key=get_timestamp), len(observations) - 1)
    start = bisect_left(observations, observations[before_index].timestamp - CONTEXT_SECONDS, key=get_timestamp)
    stop = bisect_left(observations, observations[after_index].timestamp + CONTEXT_SECONDS, key=get_timestamp)
    return observations[start:stop]


def _smooth_values(timestamps: Array, values: Array, weights: Array, sigma_seconds: float) -> Array:
    """Smooth `[observations, 2]` values by local linear regression with a Gaussian kernel.

    A weighted mean would lag at the ends of a track.
    """
    offsets = timestamps - timestamps[:, None]
    kernel = np.exp(-0.5 * (offsets / sigma_seconds) ** 2) * weights
    kernel /= kernel.sum(axis=1, keepdims=True)

    mean_offsets = (kernel * offsets).sum(axis=1, keepdims=True)
    centered_offsets = offsets - mean_offsets
    offset_variances = (kernel * centered_offsets**2).sum(axis=1, keepdims=True) + SLOPE_REGULARIZATION
    regression_weights = kernel * (1 - mean_offsets * centered_offsets / offset_variances)
    return np.asarray(regression_weights @ values)


def _restore_turns(observed: Array, smoothed: Array, is_confident: Array) -> Array:
    """Move `[observations, 2]` smoothed positions back to the observed ones where jitter cannot explain the residual.

    Smoothing rounds off a sharp turn, which can remove a short step over a line. The jitter is the median absolute
    second difference per axis, which steady motion does not raise.
    """
    if len(observed) < MIN_JITTER_SAMPLES:
        return smoothed
    jitter = np.median(np.abs(np.diff(observed, n=2, axis=0)), axis=0)
    residuals = (observed - smoothed) * is_confident[:, None]

    # The median of three consecutive residuals ignores a single misplaced box.
    sustained_residuals = np.abs(median_filter(residuals, size=(3, 1), mode="constant"))
    restored_fractions = np.clip(sustained_residuals / (TURN_NOISE_RATIO * jitter + 1e-6) - 1, 0, 1)
    return np.asarray(smoothed + restored_fractions * residuals)


def _interpolate_columns(output_times: Array, timestamps: Array, values: Array) -> Array:
    return np.column_stack([np.interp(output_times, timestamps, column) for column in values.T])


def _get_covering_scores(output_times: Array, observations: ObservationArrays) -> Array:
    """Return the score of the next observation at each time, or 0 if that is further ahead than its duration."""
    next_indices = np.searchsorted(observations.timestamps, output_times - TIMESTAMP_TOLERANCE)
    next_indices = np.minimum(next_indices, len(observations.timestamps) - 1)
    seconds_ahead = observations.timestamps[next_indices] - output_times
    is_covered = seconds_ahead < observations.durations[next_indices] - DURATION_TOLERANCE
    return np.asarray(observations.scores[next_indices] * is_covered)
