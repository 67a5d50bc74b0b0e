"""Scores of a count against ground-truth tracks: the tracking metrics, and the errors of the line crossings."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from modelpack_reid.counting.crossings import Crossing, CrossingState
from modelpack_reid.counting.geometry import DEFAULT_ANCHOR, Line, get_anchor_point
from modelpack_reid.evaluation.tracking import TrackingGroundTruth, TracksByFrame, evaluate_tracks
from modelpack_reid.vision.types import Box

MATCH_TOLERANCE_SECONDS = 1.0


def score_count(
    tracks: TracksByFrame,
    ground_truth: TrackingGroundTruth,
    lines: Sequence[Line],
    view: Box,
    frame_rate: float,
    anchor: str = DEFAULT_ANCHOR,
) -> dict[str, Any]:
    """Return the `scores` of summary.json: the metrics of `evaluate_tracks` and, if there are lines, `crossings`.

    Every predicted track counts towards the crossings, including one that follows a distractor.

    Args:
        tracks: The predicted tracks.
        ground_truth: The labels of the same frames.
        lines: The counting lines, in the pixels of the boxes.
        view: The xyxy box to which positions are clamped, in the same pixels.
        frame_rate: Frames per second, which converts frame numbers to times.
        anchor: The point of a box that is counted.
    """
    evaluation = evaluate_tracks(tracks, ground_truth)
    if not lines:
        return evaluation.metrics

    errors = {"true": 0, "missed": 0, "extra": 0, "count_error": 0}
    for line in lines:
        true_crossings = find_crossings(evaluation.true_tracks, line, view, frame_rate, anchor)
        predicted_crossings = find_crossings(tracks, line, view, frame_rate, anchor)
        for is_inward in (True, False):
            true_times = _get_sorted_times(true_crossings, is_inward=is_inward)
            predicted_times = _get_sorted_times(predicted_crossings, is_inward=is_inward)
            match_count = _count_matches(true_times, predicted_times)
            errors["true"] += len(true_times)
            errors["missed"] += len(true_times) - match_count
            errors["extra"] += len(predicted_times) - match_count
            errors["count_error"] += abs(len(predicted_times) - len(true_times))
    return evaluation.metrics | {"crossings": errors}


def find_crossings(
    tracks: TracksByFrame, line: Line, view: Box, frame_rate: float, anchor: str = DEFAULT_ANCHOR
) -> list[Crossing]:
    """Return the crossings of `line` by all `tracks`, with the debouncing that the pipeline uses."""
    states: dict[int, CrossingState] = defaultdict(lambda: CrossingState(line))
    crossings = []
    for frame_number in sorted(tracks):
        track_ids, boxes = tracks[frame_number]
        timestamp = frame_number / frame_rate
        for track_id, box in zip(track_ids, boxes, strict=True):
            _, top, _, bottom = box
            position = get_anchor_point(box, view, anchor)
            crossings.append(states[track_id].update(frame_number, timestamp, position, bottom - top))

    crossings += [state.finish() for state in states.values()]
    return [crossing for crossing in crossings if crossing is not None]


def _get_sorted_times(crossings: Sequence[Crossing], *, is_inward: bool) -> list[float]:
    return sorted(crossing.timestamp for crossing in crossings if crossing.is_inward == is_inward)


def _count_matches(true_times: Sequence[float], predicted_times: Sequence[float]) -> int:
    """Return the size of the maximum matching of two sorted lists of times, within `MATCH_TOLERANCE_SECONDS`."""
    match_count = 0
    index = 0
    for true_time in true_times:
        while index < len(predicted_times) and predicted_times[index] < true_time - MATCH_TOLERANCE_SECONDS:
            index += 1
        if index < len(predicted_times) and predicted_times[index] <= true_time + MATCH_TOLERANCE_SECONDS:
            match_count += 1
            index += 1
    return match_count
