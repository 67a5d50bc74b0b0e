"""`CameraPipeline`, driven directly with in-memory frames."""

import io
import itertools
import signal
from functools import partial

import pytest
from PIL import Image

from modelpack_reid.counting.camera import CameraConfig
from modelpack_reid.counting.events import LineCrossed, VisitEnded, VisitStarted, ZoneEntered, ZoneExited
from modelpack_reid.counting.geometry import Line, Zone
from modelpack_reid.counting.pipeline import CameraPipeline, PreparedFrame
from modelpack_reid.detectors.protocol import StatelessFrameDetector
from modelpack_reid.tracking.tracker import Tracker
from modelpack_reid.video.frame import Frame
from tests.fixtures.video import FRAME_HEIGHT, FRAME_WIDTH, ColorDetector

CAMERA = CameraConfig(
    name="street",
    frame_shape=(FRAME_HEIGHT, FRAME_WIDTH),
    frame_rate=10,
    boundaries=(
        Line("door", (163, FRAME_HEIGHT), (163, 0)),
        Zone("room", ((103, 10), (223, 10), (223, 115), (103, 115))),
    ),
)


def run_pipeline(video, *, analysis_stride=1, keep_snapshots=False):
    """Return all results for `video`, with the detector run on every `analysis_stride`-th frame."""
    tracker = Tracker(CAMERA.view, itertools.count(1))
    pipeline = CameraPipeline(CAMERA, StatelessFrameDetector(ColorDetector()), tracker, keep_snapshots=keep_snapshots)

    results = []
    for index, timestamp in enumerate(video.timestamps):
        frame = Frame(index + 1, timestamp, partial(video.render_frame, timestamp))
        prepared = pipeline.prepare_frame(frame) if index % analysis_stride == 0 else PreparedFrame(frame)
        results += pipeline.process_batch([prepared])
    return results + pipeline.finish()


def get_events(results):
    return [event for result in results for event in result.events]


def test_pipeline_emits_typed_events(make_synthetic_video, left_to_right_trajectory):
    """The feet are at x = 40 + 60 t, so they pass x = 103, 163 and 223 at 1.05, 2.05 and 3.05 s."""
    *events, visit_end = get_events(run_pipeline(make_synthetic_video(left_to_right_trajectory)))

    assert events == [
        VisitStarted(visit_id=1, frame_number=1, timestamp=0.0),
        ZoneEntered(visit_id=1, frame_number=12, timestamp=1.1, zone_name="room"),
        LineCrossed(visit_id=1, frame_number=22, timestamp=2.1, line_name="door", is_inward=True),
        ZoneExited(visit_id=1, frame_number=32, timestamp=3.1, zone_name="room", entry_timestamp=1.1),
    ]
    assert isinstance(visit_end, VisitEnded)
    assert (visit_end.frame_number, visit_end.dwell_seconds) == (41, 4)
    assert visit_end.path[-1] == pytest.approx((280, 90), abs=1)


def test_visit_that_ends_inside_a_zone_exits_after_its_last_frame(make_synthetic_video):
    video = make_synthetic_video(("red", (0, 40, 90), (2, 150, 90)))

    (zone_exit,) = [event for event in get_events(run_pipeline(video)) if isinstance(event, ZoneExited)]

    assert (zone_exit.frame_number, zone_exit.timestamp) == (21, pytest.approx(2.1))


def test_skipped_frames_have_boxes_but_no_snapshot(make_synthetic_video, left_to_right_trajectory):
    video = make_synthetic_video(left_to_right_trajectory, duration_seconds=2.1)

    *results, _ = run_pipeline(video, analysis_stride=2, keep_snapshots=True)

    assert [len(result.tracks.tracked_boxes) for result in results] == [1] * 21
    assert [result.tracks.frame_number for result in results if result.snapshot] == list(range(1, 22, 2))
    assert Image.open(io.BytesIO(results[0].snapshot.jpeg)).size == (FRAME_WIDTH, FRAME_HEIGHT)


def test_pipeline_opens_no_file_and_sets_no_signal_handler(make_synthetic_video, left_to_right_trajectory, monkeypatch):
    video = make_synthetic_video(left_to_right_trajectory)

    def reject_call(*args, **kwargs):
        raise AssertionError(f"unexpected call with {args}")

    with monkeypatch.context() as patch:
        for name in ("builtins.open", "io.open", "os.open"):
            patch.setattr(name, reject_call)
        patch.setattr(signal, "signal", reject_call)
        results = run_pipeline(video, keep_snapshots=True)

    assert len(get_events(results)) == 5
