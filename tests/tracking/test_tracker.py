"""The tracker on moving people: low scores, short steps, missing frames, fast motion and scaling."""

import itertools
import math

import numpy as np
import pytest

from modelpack_reid.tracking import association, matching, motion
from modelpack_reid.tracking.tracker import Tracker
from tests.tracking.scenes import (
    BLANK_CROP,
    BLUE,
    LINE_X,
    LOW_SCORE,
    PERSON_HEIGHT,
    PERSON_WIDTH,
    UNDETECTED,
    ScenePerson,
    count_live_tracker_objects,
    make_detections,
    make_score_function,
    track_scene,
)


def test_update_returns_every_frame_once_after_13_to_15_seconds():
    tracker = Tracker((0, 0, 400, 120), itertools.count(1))
    frames = []

    for index in range(160):
        timestamp = index / 4
        final_frames = tracker.update(index + 1, timestamp, make_detections([]), lambda box: BLANK_CROP)
        assert all(13 <= timestamp - frame.timestamp <= 15 for frame in final_frames)
        frames += final_frames
    assert frames

    *remaining_frames, sentinel = tracker.finish()
    assert [frame.frame_number for frame in frames + remaining_frames] == list(range(1, 161))
    assert sentinel.frame_number == 0
    assert sentinel.timestamp == math.inf


def test_moving_person_with_low_scores_keeps_their_boxes_and_crossing():
    person = ScenePerson([(0, 20), (30, 380)], get_score=make_score_function(LOW_SCORE, (4, 26)))

    result = track_scene([person])

    assert len(result.timestamps_by_visit[1]) == 151
    assert result.visit_spans == [(0, 30)]
    assert result.crossings == ["in"]


@pytest.mark.parametrize("frame_rate", [5, 10, 25])
@pytest.mark.parametrize("pixels_per_second", [15, 40, 60])
@pytest.mark.parametrize(("depth_heights", "expected_crossings"), [(0.10, ["in", "out"]), (0.07, [])])
def test_brief_step_over_a_line_counts_from_8_percent_of_the_height(
    frame_rate, pixels_per_second, depth_heights, expected_crossings
):
    """The person is `depth_heights` beyond the line for three frames."""
    turn_x = LINE_X + PERSON_HEIGHT * depth_heights
    start_x = turn_x - 3 * pixels_per_second
    return_time = 3 + 2 / frame_rate
    person = ScenePerson([(0, start_x), (3, turn_x), (return_time, turn_x), (return_time + 3, start_x)])

    assert track_scene([person], frame_rate).crossings == expected_crossings


def test_detector_jitter_on_a_line_is_not_a_crossing():
    person = ScenePerson([(0, LINE_X), (60, LINE_X)])

    assert track_scene([person], frame_rate=10, noise_pixels=2).crossings == []


@pytest.mark.parametrize("outage_seconds", [3, 6, 12, 7200])
def test_no_crossing_is_counted_across_missing_frames(outage_seconds):
    """The second person has the same colour as the first, and starts where the first would be after 3 s."""
    resume_time = 4 + outage_seconds
    people = [ScenePerson([(0, 90), (4, 170)]), ScenePerson([(resume_time, 230), (resume_time + 4, 310)])]

    assert track_scene(people, outage=(4, resume_time)).crossings == []


def test_visits_continue_across_a_short_outage():
    people = [ScenePerson([(0, 10), (38, 390)]), ScenePerson([(0, 350), (20, 350)], BLUE, y=118)]

    result = track_scene(people, outage=(6, 10))

    assert result.visit_spans == [(0, 20), (0, 38)]
    assert result.crossings == ["in"]


@pytest.mark.parametrize("frame_rate", [3, 10, 30])
@pytest.mark.parametrize("widths_per_frame", [0.5, 1, 2])
def test_runners_are_tracked_and_their_crossings_counted(frame_rate, widths_per_frame):
    duration = 380 / (PERSON_WIDTH * widths_per_frame * frame_rate)
    runners = []
    for lane in range(10):
        start_time = 1 + lane / 7
        start_x, end_x = (390, 10) if lane % 2 else (10, 390)
        runners.append(ScenePerson([(start_time, start_x), (start_time + duration, end_x)], y=60 + 55 * lane))

    result = track_scene(runners, frame_rate, noise_pixels=0.5, frame_size=(400, 600))

    assert len(result.visit_spans) == 10
    assert sorted(result.crossings) == ["in"] * 5 + ["out"] * 5


def test_runner_who_reverses_direction_is_one_visit():
    runner = ScenePerson([(1.8 * lap, 380 if lap % 2 else 20) for lap in range(7)])

    result = track_scene([runner], frame_rate=10, noise_pixels=0.5)

    assert len(result.visit_spans) == 1
    assert result.crossings == ["in", "out"] * 3


@pytest.fixture
def count_comparisons(monkeypatch):
    """A function that tracks a scene, and returns the number of box pairs and tracklet pairs that were scored."""
    result_sizes = []

    def record_result_sizes(owner, function_name):
        original = getattr(owner, function_name)

        def call_and_record(*arguments):
            result = original(*arguments)
            result_sizes.append(np.size(result))
            return result

        monkeypatch.setattr(owner, function_name, call_and_record)

    record_result_sizes(association, "compute_iou")
    record_result_sizes(matching, "compute_ioa")
    record_result_sizes(motion.MotionModel, "_score_endpoints")

    def track_and_count(people, **scene_options):
        result_sizes.clear()
        assert len(track_scene(people, **scene_options).visit_spans) == len(people)
        return sum(result_sizes)

    return track_and_count


def test_comparisons_grow_linearly_with_the_crowd(count_comparisons):
    def make_crowd(side_length):
        """Return a square grid of walkers, each of whom is undetected for 0.6 s in every 2 s."""
        get_score = make_score_function(UNDETECTED, (1, 1.5), (3, 3.5))
        positions = itertools.product(range(20, 60 * side_length, 60), range(60, 60 * side_length + 1, 60))
        return [ScenePerson([(0, x), (5, x + 100)], y=y, get_score=get_score) for x, y in positions]

    count_for_25_people = count_comparisons(make_crowd(5), frame_size=(1100, 1000))
    count_for_225_people = count_comparisons(make_crowd(15), frame_size=(1100, 1000))

    assert count_for_225_people < 1.2 * 9 * count_for_25_people


def test_runners_need_no_more_comparisons_than_walkers(count_comparisons):
    def count_for_distance(distance_pixels):
        people = [ScenePerson([(0, 10), (5, 10 + distance_pixels)], y=60 + 55 * lane) for lane in range(10)]
        return count_comparisons(people, frame_rate=10, frame_size=(1100, 600))

    assert count_for_distance(1000) < 1.2 * count_for_distance(200)


def test_memory_is_constant_over_ten_times_the_frames():
    """At 5 frames per second, one person walks back and forth throughout, and another passes every 10 s."""
    tracker = Tracker((0, 0, 320, 240), itertools.count(1))
    visit_ids = set()
    object_counts = []

    for index in range(3000):
        oscillating_left = 150 + 100 * np.sin(index / 20)
        boxes = [(oscillating_left, 10, oscillating_left + 20, 60)]
        if index % 50 < 45:
            passing_left = 20 + 6 * (index % 50)
            boxes.append((passing_left, 150, passing_left + 20, 200))

        for frame in tracker.update(index + 1, index / 5, make_detections(boxes), lambda box: BLANK_CROP):
            visit_ids |= {tracked.visit_id for tracked in frame.tracked_boxes}
        if index in (299, 2999):
            object_counts.append(count_live_tracker_objects())

    early_count, late_count = object_counts
    assert 0 < late_count < 1.2 * early_count
    assert len(visit_ids) == 60
