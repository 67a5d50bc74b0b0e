"""Background subtraction, alone and combined with a detector, on a textured scene."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import cv2
import numpy as np
import pytest

from modelpack_reid.counting.camera import CameraConfig
from modelpack_reid.counting.events import LineCrossed, VisitEnded
from modelpack_reid.counting.geometry import Line
from modelpack_reid.counting.pipeline import CameraPipeline
from modelpack_reid.detectors.background import BackgroundModel
from modelpack_reid.detectors.blobs import BlobDetector
from modelpack_reid.detectors.canvas import CanvasDetector
from modelpack_reid.detectors.fusion import MotionFusion
from modelpack_reid.inference.runtimes.detector_layouts import Candidates
from modelpack_reid.tracking.tracker import Tracker
from modelpack_reid.video.frame import Frame

FRAME_RATE = 5
SHAPE = (240, 480)
CAMERA = CameraConfig("camera", SHAPE, FRAME_RATE, boundaries=(Line("door", (240, 240), (240, 0)),))
TEXTURE = cv2.resize(np.random.default_rng(0).integers(60, 180, (30, 120), np.uint8), (1200, 300))
BACKGROUND = np.repeat(TEXTURE[..., None], 3, axis=2)
MARGIN = 20

CONFIDENT_COLOR = (250, 0, 0)
WEAK_COLOR = (0, 250, 0)
VEHICLE_COLOR = (0, 0, 250)
CLASS_SCORES_BY_CHANNEL = ((0.9, 0), (0.05, 0), (0.05, 0.9))


class Figure(NamedTuple):
    """A rectangle that is in view from the first to the last of its `(seconds, x)` waypoints."""

    waypoints: tuple
    color: tuple = CONFIDENT_COLOR
    bottom: int = 200
    height: int = 60


WALKER = Figure(((2, 20), (12, 460)))


class ColorRuntime:
    """Detects each saturated rectangle, with the scores of its colour, and records the shapes of its inputs."""

    def __init__(self, min_height=1):
        self.executor = ThreadPoolExecutor(1)
        self.input_shapes = []
        self._min_height = min_height

    def detect_candidates(self, image):
        self.input_shapes.append(image.shape[:2])
        rows = []
        for channel, class_scores in enumerate(CLASS_SCORES_BY_CHANNEL):
            mask = image[..., channel] // 3 > np.delete(image, channel, axis=2).max(axis=2)
            for x, y, width, height, _ in cv2.connectedComponentsWithStats(mask.astype(np.uint8))[2][1:]:
                if height >= self._min_height:
                    rows.append((x, y, x + width, y + height, *class_scores))
        return Candidates(*np.hsplit(np.array(rows, np.float32).reshape(-1, 6), [4]))


def render_frame(timestamp, figures, offset=(0, 0), gain=1):
    image = BACKGROUND.copy()
    for figure in figures:
        times, xs = zip(*figure.waypoints, strict=True)
        if times[0] <= timestamp <= times[-1]:
            x, bottom = MARGIN + round(np.interp(timestamp, times, xs)), MARGIN + figure.bottom
            image[bottom - figure.height : bottom, x - figure.height // 5 : x + figure.height // 5] = figure.color
    left, top = np.add(offset, MARGIN)
    return cv2.convertScaleAbs(image[top : top + SHAPE[0], left : left + SHAPE[1]], alpha=gain)


def create_fusion(runtime, camera=CAMERA, is_calibrated=False, **options):
    detector = CanvasDetector(runtime, camera.view, person_class_index=0, score_threshold=0.5, **options)
    return MotionFusion(detector, BackgroundModel(SHAPE, camera.view), is_calibrated=is_calibrated)


def create_blob_detector():
    return BlobDetector(BackgroundModel(SHAPE, CAMERA.view))


def run_scene(detector, figures, seconds=15, get_options=lambda timestamp: {}, camera=CAMERA):
    """Return the duration of each visit, and the direction of each crossing."""
    pipeline = CameraPipeline(camera, detector, Tracker(camera.view, itertools.count(1)))
    results = []
    for indices in itertools.batched(range(seconds * FRAME_RATE), detector.batch_size, strict=False):
        batch = []
        for index in indices:
            image = render_frame(index / FRAME_RATE, figures, **get_options(index / FRAME_RATE))
            batch.append(pipeline.prepare_frame(Frame(index + 1, index / FRAME_RATE, image.copy)))
        results += pipeline.process_batch(batch)

    events = [event for result in results + pipeline.finish() for event in result.events]
    durations = [round(event.timestamp - event.start_timestamp) for event in events if isinstance(event, VisitEnded)]
    return durations, [event.is_inward for event in events if isinstance(event, LineCrossed)]


def shake_camera(timestamp):
    return {"offset": np.random.default_rng(round(timestamp * FRAME_RATE)).integers(-4, 5, 2)}


DISTURBANCES = {
    "none": lambda timestamp: {},
    "dimmed light": lambda timestamp: {"gain": 0.7 if timestamp > 4 else 1},
    "shake": shake_camera,
}


@pytest.mark.parametrize("disturbance", DISTURBANCES)
@pytest.mark.parametrize("create_detector", [create_blob_detector, lambda: create_fusion(ColorRuntime())])
def test_one_walk_is_one_visit_and_one_crossing(create_detector, disturbance):
    assert run_scene(create_detector(), [WALKER], get_options=DISTURBANCES[disturbance]) == ([10], [True])


def test_person_survives_a_camera_that_pans():
    def pan_camera(timestamp):
        return {"offset": (round(20 * timestamp), 0)}

    followed_person = Figure(((0, 100), (15, 400)))

    assert run_scene(create_fusion(ColorRuntime()), [followed_person], get_options=pan_camera) == ([15], [])


def test_empty_scene_runs_the_detector_once_per_minute():
    runtime = ColorRuntime()

    assert run_scene(create_fusion(runtime), [], seconds=130) == ([], [])
    assert len(runtime.input_shapes) == 3


def test_detector_gets_only_the_region_with_motion():
    runtime = ColorRuntime()

    run_scene(create_fusion(runtime), [WALKER])

    assert np.median(np.prod(runtime.input_shapes, axis=1)) == 128 * 128


def test_person_who_is_too_small_in_the_whole_view_is_enlarged():
    small_walker = Figure(((2, 180), (12, 300)), height=30)
    detector = create_fusion(ColorRuntime(min_height=40), max_shape=(128, 256))

    assert run_scene(detector, [small_walker]) == ([10], [True])


def test_boxes_in_a_region_of_interest_are_in_frame_pixels():
    camera = CameraConfig("camera", SHAPE, FRAME_RATE, (130, 100, 350, 230), CAMERA.boundaries)

    assert run_scene(create_fusion(ColorRuntime(), camera), [WALKER], camera=camera) == ([5], [True])


@pytest.mark.parametrize("gain", [1, 0.4])
def test_person_who_stands_still_for_a_minute_is_one_visit(gain):
    standing_person = Figure(((1, 20), (5, 180), (65, 180), (71, 460)))
    passer = Figure(((40, 460), (50, 20)), bottom=100)

    durations, crossings = run_scene(
        create_fusion(ColorRuntime()),
        [standing_person, passer],
        seconds=73,
        get_options=lambda timestamp: {"gain": gain if timestamp > 30 else 1},
    )

    assert (durations, crossings) == ([10, 70], [False, True])


@pytest.mark.parametrize("stop_time", [4.0, 4.4, 5.0])
def test_person_who_stops_beside_a_walker_stays_one_visit(stop_time):
    stopping_person = Figure(((1, 20), (stop_time, 120), (30, 120)))
    walker = Figure(((1, 460), (stop_time + 1, 330), (30, 330)), bottom=100)

    assert run_scene(create_fusion(ColorRuntime()), [stopping_person, walker], seconds=30) == ([29, 29], [])


def test_person_who_stands_in_the_first_frame_is_tracked_from_it():
    standing_person = Figure(((0, 100), (8, 100), (16, 460)))
    passer = Figure(((0, 460), (4, 300)), bottom=100)

    assert run_scene(create_fusion(ColorRuntime()), [standing_person, passer], seconds=18) == ([4, 16], [True])


def test_near_person_does_not_hide_a_distant_one():
    near_person = Figure(((1, 40), (6, 440)), bottom=235, height=185)
    distant_person = Figure(((8, 180), (14, 300)), bottom=40, height=25)

    assert run_scene(create_fusion(ColorRuntime()), [near_person, distant_person]) == ([5, 6], [True, True])


@pytest.mark.parametrize("shape", [(1, 50), (50, 1), (2, 2)])
def test_tiny_frames_of_noise_are_accepted(shape):
    model = BackgroundModel(shape, (0, 0, *shape[::-1]))
    images = np.random.default_rng(0).integers(0, 256, (5, *shape, 3), np.uint8)

    assert [model.update(image, index).foreground.shape for index, image in enumerate(images)] == [shape] * 5


def test_dummy_is_not_a_visit():
    dummy = Figure(((0, 100), (30, 100)), bottom=100)

    assert run_scene(create_fusion(ColorRuntime()), [dummy, WALKER], seconds=30) == ([10], [True])


@pytest.mark.parametrize(
    ("figure", "expected_crossings"),
    [
        (Figure(((4, 20), (14, 460)), WEAK_COLOR), [True, True]),
        (Figure(((4, 20), (14, 460)), WEAK_COLOR, height=25), [True]),
        (Figure(((4, 20), (14, 460)), VEHICLE_COLOR), [True]),
    ],
)
def test_motion_supports_only_weak_boxes_that_resemble_people(figure, expected_crossings):
    _, crossings = run_scene(create_fusion(ColorRuntime()), [WALKER, figure])

    assert crossings == expected_crossings


def test_weak_boxes_of_a_calibrated_detector_stay_weak():
    figures = [WALKER, Figure(((4, 20), (14, 460)), WEAK_COLOR)]

    assert run_scene(create_fusion(ColorRuntime(), is_calibrated=True), figures) == ([10], [True])


@pytest.mark.parametrize(("color", "is_warning_expected"), [(CONFIDENT_COLOR, False), ((0, 0, 0), True)])
def test_motion_without_detections_gives_advice(color, is_warning_expected):
    detector = create_fusion(ColorRuntime())

    run_scene(detector, [WALKER._replace(color=color)])

    assert ("try --detector=motion" in (detector.disagreement.format_warning() or "")) == is_warning_expected


def test_ground_that_a_person_uncovers_is_not_a_visit():
    durations, crossings = run_scene(create_blob_detector(), [Figure(((0, 100), (8, 460)))], seconds=30)

    assert (durations, crossings) == ([8], [True])
