"""Visits of people who stand still while they are occluded or detected with low scores."""

import itertools

import pytest

from modelpack_reid.tracking.tracker import Tracker
from tests.tracking.scenes import (
    BLANK_CROP,
    BLUE,
    GREEN,
    HIGH_SCORE,
    LOW_SCORE,
    RED,
    UNDETECTED,
    ScenePerson,
    count_live_tracker_objects,
    make_detections,
    make_score_function,
    make_standing_person,
    track_scene,
)


@pytest.mark.parametrize("score", [LOW_SCORE, UNDETECTED])
@pytest.mark.parametrize(
    ("frame_rate", "dropout_seconds"), [(5, 3), (5, 9), (5, 12), (5, 40), (2, 110), (0.5, 12), (1, 30), (30, 12)]
)
def test_stationary_person_is_one_visit_through_two_dropouts(score, frame_rate, dropout_seconds):
    first_dropout = (20, 20 + dropout_seconds)
    second_dropout = (24 + dropout_seconds, 24 + 2 * dropout_seconds)
    end_time = 2 * dropout_seconds + 40
    get_score = make_score_function(score, first_dropout, second_dropout)
    person = make_standing_person(0, end_time, x=60, get_score=get_score)

    assert track_scene([person], frame_rate, noise_pixels=0.5).visit_spans == [(0, end_time)]


@pytest.mark.parametrize("detection_period", [1, 3])
def test_low_score_detections_sustain_a_visit_beyond_the_timeout(detection_period):
    def get_score(timestamp):
        if not 20 <= timestamp < 320:
            return HIGH_SCORE
        return LOW_SCORE if timestamp % detection_period < 1 else UNDETECTED

    person = make_standing_person(0, 340, get_score=get_score)

    assert track_scene([person], frame_rate=2).visit_spans == [(0, 340)]


def test_low_score_detection_of_another_object_does_not_sustain_a_visit():
    person = ScenePerson([(0, 10), (4, 100), (6, 100)])
    post = ScenePerson([(6.1, 100), (60, 100)], BLUE, get_score=lambda timestamp: LOW_SCORE)

    assert track_scene([person, post]).visit_spans == [(0, 6)]


def test_person_occluded_soon_after_the_start_is_counted_from_the_start():
    person = ScenePerson([(0, 100), (40, 100)], get_score=make_score_function(UNDETECTED, (3, 10)))

    assert track_scene([person]).visit_spans == [(0, 40)]


@pytest.mark.parametrize("colors", [(RED, GREEN, BLUE), (RED, RED, RED)])
def test_stationary_neighbors_occluded_in_turn_keep_their_visits(colors):
    xs = (150, 185, 220)
    occlusions = ((20, 32), (26, 38), (33, 45))
    people = [
        ScenePerson([(index, x), (70 + index, x)], color, get_score=make_score_function(UNDETECTED, occlusion))
        for index, (x, color, occlusion) in enumerate(zip(xs, colors, occlusions, strict=True))
    ]

    result = track_scene(people, noise_pixels=0.5)

    assert result.visit_spans == [(0, 70), (1, 71), (2, 72)]
    assert result.crossings == []


def test_stationary_person_keeps_their_visit_behind_a_stationary_occluder():
    occluded = make_standing_person(0, 60, get_score=make_score_function(UNDETECTED, (19.6, 40.4)))
    occluder = ScenePerson([(14, 390), (20, 104), (40, 104), (46, 390)], BLUE, y=88)

    assert track_scene([occluded, occluder]).visit_spans == [(0, 60), (14, 46)]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        pytest.param(make_standing_person(0, 30), make_standing_person(42, 70), id="first walks out, second walks in"),
        pytest.param(
            ScenePerson([(0, 100), (30, 100)]), ScenePerson([(42, 100), (70, 100)], BLUE), id="different color"
        ),
        pytest.param(ScenePerson([(0, 100), (30, 100)]), make_standing_person(42, 70), id="second walks in"),
        pytest.param(ScenePerson([(0, 100), (30, 100)]), ScenePerson([(330, 100), (350, 100)]), id="after the timeout"),
        pytest.param(ScenePerson([(0, 192), (30, 192)]), ScenePerson([(60, 208), (70, 208)]), id="across the line"),
        pytest.param(ScenePerson([(0, 10), (3, 100)]), ScenePerson([(15, 100), (18, 10)]), id="never stationary"),
    ],
)
def test_later_person_at_the_same_position_is_a_new_visit(first, second):
    result = track_scene([first, second])

    assert result.visit_spans == [first.time_span, second.time_span]
    assert result.crossings == []


def test_latest_of_two_matching_lost_visits_is_resumed():
    earlier = ScenePerson([(0, 100), (30, 100)])
    later = make_standing_person(35, 90, get_score=make_score_function(UNDETECTED, (50, 65)))

    assert track_scene([earlier, later], noise_pixels=0.5).visit_spans == [(0, 30), (35, 90)]


def test_person_who_shifts_while_occluded_keeps_their_visit():
    waypoints = [(0, 100), (22, 100), (28, 107), (50, 107)]
    person = ScenePerson(waypoints, get_score=make_score_function(UNDETECTED, (20, 35)))

    assert track_scene([person]).visit_spans == [(0, 50)]


def test_expired_lost_visits_are_freed():
    """At 2 frames per second, a person appears every 10 s at one of 40 positions, stands for 5 s and disappears."""
    tracker = Tracker((0, 0, 2000, 100), itertools.count(1))
    object_counts = []

    for index in range(2000):
        person_index, frame_in_cycle = divmod(index, 20)
        left = 50 * (person_index % 40)
        boxes = [(left, 20, left + 20, 70)] if frame_in_cycle < 10 else []
        tracker.update(index + 1, index / 2, make_detections(boxes), lambda box: BLANK_CROP)
        if index in (399, 1999):
            object_counts.append(count_live_tracker_objects())

    early_count, late_count = object_counts
    assert late_count == early_count
