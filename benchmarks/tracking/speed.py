"""CPU time of the tracker and of the line and zone logic on 15 s of generated detections, by crowd size and speed."""

import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmarks.harness.arguments import create_parser
from benchmarks.harness.results import print_result
from benchmarks.tracking.sequences import make_crop_lookup
from modelpack_reid.counting.crossings import CrossingState
from modelpack_reid.counting.geometry import Line, Zone, get_anchor_point
from modelpack_reid.tracking.tracker import Tracker
from modelpack_reid.tracking.types import FrameTracks, TrackedBox
from modelpack_reid.vision.detections import Detections

DURATION_SECONDS = 15
FRAME_RATE = 10
FRAME_WIDTH = 1920
FRAME_HEIGHT = 1080
BOX_WIDTH = 20
BOX_HEIGHT = 50
VIEW = (0, 0, FRAME_WIDTH, FRAME_HEIGHT)

WALKING_PIXELS_PER_FRAME = 4
RUNNING_PIXELS_PER_FRAME = BOX_WIDTH
BOX_NOISE_PIXELS = 0.5
MISS_RATE = 0.03

LINES = [Line(f"line{x}", (x, 0), (x, FRAME_HEIGHT)) for x in (480, 960, 1440)]
ZONE = Zone("zone", ((600, 300), (1300, 300), (1300, 800), (600, 800)))


@dataclass(frozen=True)
class Scene:
    """The ground truth of a generated crowd.

    Attributes:
        boxes: `[frames, people, 4]`, xyxy, in pixels.
        crops: `[people, 48, 16, 3]`, each with one random colour for its upper half and one for its lower half.
    """

    boxes: NDArray[np.float64]
    crops: NDArray[np.uint8]


class DetectedFrame(NamedTuple):
    """The detections of one frame, and the crop of each by the bytes of its float64 box."""

    detections: Detections
    crops: dict[bytes, NDArray[np.uint8]]


class CrowdCounts(NamedTuple):
    """The number of tracks, and the number of their line crossings."""

    track_count: int
    crossing_count: int


def generate_scene(person_count: int, pixels_per_frame: float, generator: np.random.Generator) -> Scene:
    """Generate people who move in straight, mostly horizontal lines, and are reflected at the edges of the frame."""
    box_size = np.array([BOX_WIDTH, BOX_HEIGHT])
    max_corner = np.array([FRAME_WIDTH, FRAME_HEIGHT]) - box_size

    angles = generator.normal(0, 0.3, person_count) + np.pi * generator.integers(0, 2, person_count)
    speeds = pixels_per_frame * generator.uniform(0.8, 1.2, (person_count, 1))
    velocities = speeds * np.column_stack([np.cos(angles), np.sin(angles)])

    frame_indices = np.arange(DURATION_SECONDS * FRAME_RATE)[:, None, None]
    unreflected_corners = generator.uniform(0, max_corner, (person_count, 2)) + velocities * frame_indices
    corners = max_corner - np.abs(unreflected_corners % (2 * max_corner) - max_corner)

    colors = generator.integers(0, 256, (person_count, 2, 1, 3), np.uint8)
    return Scene(
        boxes=np.concatenate([corners, corners + box_size], axis=-1),
        crops=colors.repeat(24, axis=1).repeat(16, axis=2),
    )


def simulate_detections(scene: Scene, generator: np.random.Generator) -> list[DetectedFrame]:
    """Return the scene's boxes with Gaussian noise and random misses."""
    frames = []
    for true_boxes in scene.boxes:
        person_indices = np.flatnonzero(generator.random(len(true_boxes)) >= MISS_RATE)
        detection_count = len(person_indices)
        noise = generator.normal(0, BOX_NOISE_PIXELS, (detection_count, 4))
        boxes = (true_boxes[person_indices] + noise).astype(np.float32)
        scores = generator.uniform(0.8, 1, detection_count).astype(np.float32)

        detections = Detections(boxes, scores, classes=np.zeros(detection_count, np.int32))
        crops = {
            box.tobytes(): scene.crops[person_index]
            for box, person_index in zip(boxes.astype(float), person_indices, strict=True)
        }
        frames.append(DetectedFrame(detections, crops))
    return frames


def build_ground_truth_tracks(scene: Scene) -> list[FrameTracks]:
    """Return the scene's ground truth in the form of the tracker's output."""
    frames = []
    for frame_index, boxes in enumerate(scene.boxes.tolist()):
        tracked_boxes = [TrackedBox(person_index, box, score=1) for person_index, box in enumerate(boxes)]
        frames.append(FrameTracks(frame_index + 1, frame_index / FRAME_RATE, tracked_boxes, ended_visits={}))
    return frames


def run_tracker(frames: list[DetectedFrame]) -> list[FrameTracks]:
    """Return the tracker's output for `frames`."""
    tracker = Tracker(VIEW, visit_ids=count(1))
    tracks = []
    for index, frame in enumerate(frames):
        tracks += tracker.update(index + 1, index / FRAME_RATE, frame.detections, make_crop_lookup(frame.crops))
    return tracks + tracker.finish()


def count_crossings(frames: Iterable[FrameTracks]) -> CrowdCounts:
    """Count the tracks and their crossings of `LINES`. `ZONE` is updated too, so that its cost is included."""
    line_states = defaultdict(lambda: [CrossingState(line) for line in LINES])
    zone_states = defaultdict(lambda: CrossingState(ZONE))
    crossing_count = 0
    for frame in frames:
        for tracked in frame.tracked_boxes:
            _, top, _, bottom = tracked.box
            observation = (frame.frame_number, frame.timestamp, get_anchor_point(tracked.box, VIEW), bottom - top)
            zone_states[tracked.visit_id].update(*observation)
            crossing_count += sum(state.update(*observation) is not None for state in line_states[tracked.visit_id])

    for states in line_states.values():
        crossing_count += sum(state.finish() is not None for state in states)
    return CrowdCounts(len(line_states), crossing_count)


def measure_crowd(person_count: int, pixels_per_frame: float) -> dict[str, float]:
    """Return the CPU time of tracking and counting one generated scene, with the counts as a check."""
    generator = np.random.default_rng(0)
    scene = generate_scene(person_count, pixels_per_frame, generator)
    frames = simulate_detections(scene, generator)

    start_time = time.process_time()
    counts = count_crossings(run_tracker(frames))
    cpu_seconds = time.process_time() - start_time

    box_count = sum(len(frame.detections) for frame in frames)
    return {
        "cpu_seconds": round(cpu_seconds, 2),
        "microseconds_per_box": round(1e6 * cpu_seconds / box_count),
        "visits": counts.track_count,
        "crossings": counts.crossing_count,
        "true_crossings": count_crossings(build_ground_truth_tracks(scene)).crossing_count,
    }


def main(arguments: list[str]) -> None:
    """Measure each crowd of walkers and of runners."""
    parser = create_parser(__name__, __doc__)
    parser.add_argument("--people", type=int, nargs="*", default=[10, 30, 100, 300, 600], help="walkers per frame")
    parser.add_argument(
        "--runners", type=int, nargs="*", default=[10], help="runners per frame, who move one box width per frame"
    )
    options = parser.parse_args(arguments)

    for person_count in options.people:
        print_result(f"{person_count} walkers", **measure_crowd(person_count, WALKING_PIXELS_PER_FRAME))
    for person_count in options.runners:
        print_result(f"{person_count} runners", **measure_crowd(person_count, RUNNING_PIXELS_PER_FRAME))
