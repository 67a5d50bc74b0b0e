"""Synthetic scenes that drive the tracker and a counting line frame by frame, with no video file."""

import gc
import itertools
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np

from modelpack_reid.counting.crossings import CrossingState
from modelpack_reid.counting.geometry import Line, get_anchor_point
from modelpack_reid.tracking.tracker import Tracker
from modelpack_reid.tracking.types import AppearanceSample, Observation
from modelpack_reid.vision.detections import Detections
from modelpack_reid.vision.images import crop_image

RED = (200, 40, 40)
GREEN = (40, 200, 40)
BLUE = (40, 40, 200)
BACKGROUND_LEVEL = 128

PERSON_WIDTH = 20
PERSON_HEIGHT = 50
HIGH_SCORE = 0.9
LOW_SCORE = 0.3
UNDETECTED = 0
"""The score of a person who is drawn but has no detection."""

LINE_X = 200
COUNTING_LINE = Line("line", (LINE_X, 2000), (LINE_X, 0))
"""A crossing from left to right is "in"."""

BLANK_CROP = np.zeros((8, 4, 3), np.uint8)


@dataclass
class ScenePerson:
    """A coloured rectangle. `waypoints` are the `(seconds, x)` of its bottom centre, and `y` is its bottom edge."""

    waypoints: list[tuple[float, float]]
    color: tuple[int, int, int] = RED
    y: float = 80
    get_score: Callable[[float], float] = lambda timestamp: HIGH_SCORE

    @property
    def time_span(self):
        """The times of the first and the last waypoint."""
        start_time, _ = self.waypoints[0]
        end_time, _ = self.waypoints[-1]
        return start_time, end_time

    def is_present(self, timestamp):
        """Return whether `timestamp` is within `time_span`."""
        start_time, end_time = self.time_span
        return start_time <= timestamp <= end_time

    def get_box(self, timestamp):
        """Return the xyxy box at `timestamp`."""
        times, xs = zip(*self.waypoints, strict=True)
        x = np.interp(timestamp, times, xs)
        return x - PERSON_WIDTH / 2, self.y - PERSON_HEIGHT, x + PERSON_WIDTH / 2, self.y


@dataclass
class SceneResult:
    """The timestamps of the boxes of each visit, and the direction of each crossing of `COUNTING_LINE`."""

    timestamps_by_visit: dict[int, list[float]] = field(default_factory=lambda: defaultdict(list))
    crossings: list[str] = field(default_factory=list)

    @property
    def visit_spans(self):
        """The sorted `(start, end)` of each visit, rounded to seconds."""
        return sorted((round(times[0]), round(times[-1])) for times in self.timestamps_by_visit.values())


def make_standing_person(start_time, end_time, x=100, **attributes):
    """Return a person who walks from the left edge to `x` in 4 s, stands, and walks back in the last 4 s."""
    return ScenePerson([(start_time, 10), (start_time + 4, x), (end_time - 4, x), (end_time, 10)], **attributes)


def make_score_function(score, *time_ranges):
    """Return a function of time that gives `score` in each `(start, end)` range, and `HIGH_SCORE` elsewhere."""

    def get_score(timestamp):
        is_in_range = any(start <= timestamp < end for start, end in time_ranges)
        return score if is_in_range else HIGH_SCORE

    return get_score


def make_detections(boxes, scores=None):
    """Return single-class detections for xyxy `boxes`, with scores of 1 by default."""
    boxes = np.array(boxes, np.float32).reshape(-1, 4)
    scores = np.ones(len(boxes), np.float32) if scores is None else np.array(scores, np.float32)
    return Detections(boxes, scores, classes=np.zeros(len(boxes), np.int32))


def count_live_tracker_objects():
    """Return the number of observations and crops in this process that are still referenced."""
    gc.collect()
    return sum(type(value) in (Observation, AppearanceSample) for value in gc.get_objects())


def track_scene(people, frame_rate=5, outage=(0, 0), noise_pixels=0.0, frame_size=(400, 120)):
    """Track `people` until 1 s after the last waypoint, and return a `SceneResult`.

    Args:
        people: The `ScenePerson`s. Later ones are drawn in front.
        frame_rate: Frames per second, all of which are analysed.
        outage: The range of seconds in which no frame arrives.
        noise_pixels: Standard deviation of the noise on each box coordinate.
        frame_size: Width and height of the frame.
    """
    view = (0, 0, *frame_size)
    tracker = Tracker(view, itertools.count(1))
    rng = np.random.default_rng(1)
    outage_start, outage_end = outage
    duration = max(end_time for _, end_time in (person.time_span for person in people)) + 1

    frames = []
    for index in range(math.ceil(duration * frame_rate)):
        timestamp = index / frame_rate
        if outage_start < timestamp < outage_end:
            continue
        present = [person for person in people if person.is_present(timestamp)]
        detections = _detect_people(present, timestamp, noise_pixels, rng)
        get_image = cache(partial(_render_image, present, timestamp, frame_size))
        frames += tracker.update(index + 1, timestamp, detections, partial(_crop_rendered_image, get_image))
    return _summarize_frames(frames + tracker.finish(), view)


def _detect_people(people, timestamp, noise_pixels, rng):
    boxes = np.array([person.get_box(timestamp) for person in people], np.float32).reshape(-1, 4)
    boxes += rng.normal(0, noise_pixels, boxes.shape)
    detections = make_detections(boxes, [person.get_score(timestamp) for person in people])
    return detections[detections.scores > UNDETECTED]


def _render_image(people, timestamp, frame_size):
    width, height = frame_size
    image = np.full((height, width, 3), BACKGROUND_LEVEL, np.uint8)
    for person in people:
        left, top, right, bottom = (max(round(edge), 0) for edge in person.get_box(timestamp))
        image[top:bottom, left:right] = person.color
    return image


def _crop_rendered_image(get_image, box):
    return crop_image(get_image(), box)


def _summarize_frames(frames, view):
    """Count the crossings, and assert that every visit ends exactly once, after its last box."""
    result = SceneResult()
    crossing_states = defaultdict(lambda: CrossingState(COUNTING_LINE))
    for frame in frames:
        crossings = [crossing_states.pop(visit_id).finish() for visit_id in frame.ended_visits]
        for tracked in frame.tracked_boxes:
            has_ended = tracked.visit_id in result.timestamps_by_visit and tracked.visit_id not in crossing_states
            assert not has_ended, f"visit {tracked.visit_id} has a box after its end"
            result.timestamps_by_visit[tracked.visit_id].append(frame.timestamp)

            _, top, _, bottom = tracked.box
            point = get_anchor_point(tracked.box, view)
            crossing = crossing_states[tracked.visit_id].update(
                frame.frame_number, frame.timestamp, point, bottom - top, is_after_gap=tracked.is_after_gap
            )
            crossings.append(crossing)
        result.crossings += ["in" if crossing.is_inward else "out" for crossing in crossings if crossing]

    assert not crossing_states, f"visits {list(crossing_states)} never end"
    return result
