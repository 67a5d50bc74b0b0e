"""Running the inputs of a count: recordings one after another, and live inputs round-robin."""

import itertools
import logging
import math
import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from modelpack_reid.commands.count.inputs import CountInput
from modelpack_reid.commands.count.models import CountModels, create_input_detector
from modelpack_reid.commands.count.settings import CountSettings
from modelpack_reid.counting.intervals import IntervalGrid, select_interval_seconds
from modelpack_reid.counting.pipeline import CameraPipeline
from modelpack_reid.counting.results import Sink
from modelpack_reid.counting.runner import CANVAS_ANALYSIS_FPS, DEFAULT_ANALYSIS_FPS, FrameSampling, SourceRunner
from modelpack_reid.counting.sinks.dataset import open_mot_sequence
from modelpack_reid.counting.sinks.tracks import open_track_writer
from modelpack_reid.counting.sinks.video import open_annotated_video
from modelpack_reid.counting.statistics import CountStatistics
from modelpack_reid.detectors.fusion import MotionFusion
from modelpack_reid.detectors.mot_file import MotFileDetector
from modelpack_reid.detectors.protocol import FrameDetector
from modelpack_reid.errors import UserError
from modelpack_reid.progress import track_progress
from modelpack_reid.tracking.tracker import Tracker
from modelpack_reid.vision.background import BackgroundEstimator

logger = logging.getLogger(__name__)

TRACKS_DIRECTORY = "tracks"
POLL_INTERVAL_SECONDS = 0.005


@dataclass(frozen=True)
class InputRun:
    """The objects that hold the results of one input."""

    count_input: CountInput
    runner: SourceRunner
    statistics: CountStatistics
    background: BackgroundEstimator
    tracks_path: Path

    def format_disagreement_warning(self) -> str | None:
        """Return what to try if the detector has missed most of the motion so far, and otherwise None."""
        detector = self.runner.pipeline.detector
        return detector.disagreement.format_warning() if isinstance(detector, MotionFusion) else None


class InputScheduler:
    """Builds a pipeline and its sinks for each input, and runs them all on the calling thread.

    Args:
        settings: The command's settings.
        models: The detectors and the embedder.
        shared_sinks: They receive the results of all inputs.
        is_stopped: Returns whether a stop signal has arrived.

    Attributes:
        runs: By input name, in the order in which they started. A stream that was never ready has no entry.
    """

    def __init__(
        self, settings: CountSettings, models: CountModels, shared_sinks: Sequence[Sink], is_stopped: Callable[[], bool]
    ) -> None:
        self.runs: dict[str, InputRun] = {}
        self._settings = settings
        self._models = models
        self._shared_sinks = shared_sinks
        self._is_stopped = is_stopped
        self._end_time = math.inf if settings.end is None else settings.end
        self._visit_ids = itertools.count(1)

    def run(self, inputs: Sequence[CountInput]) -> None:
        """Count `inputs` until all have ended or a stop signal arrives."""
        max_duration = max(map(self._get_duration, inputs))
        interval_seconds = self._settings.interval or select_interval_seconds(max_duration)
        (self._settings.output_directory / TRACKS_DIRECTORY).mkdir()

        with ExitStack() as stack:
            tasks = {
                count_input.name: stack.enter_context(closing(self._run_input(count_input, interval_seconds)))
                for count_input in inputs
            }
            update_progress = stack.enter_context(track_progress("Counting", self._estimate_frame_count(inputs)))

            queue = deque(inputs)
            while queue:
                try:
                    next(tasks[queue[0].name])
                except StopIteration:
                    queue.popleft()
                else:
                    if any(count_input.source.is_live for count_input in queue):
                        queue.rotate(-1)

                frame_count = sum(run.runner.coverage.total_counts["frames"] for run in self.runs.values())
                visit_count = sum(run.statistics.total_counts.visit_count for run in self.runs.values())
                update_progress(frame_count, f"{visit_count:,} visits")

    def _get_duration(self, count_input: CountInput) -> float:
        """Return the seconds to count; infinite for an input of unknown duration if there is no `--end`."""
        return min(count_input.source.duration or math.inf, self._end_time) - self._settings.begin

    def _estimate_frame_count(self, inputs: Sequence[CountInput]) -> int | None:
        """Return the total for the progress bar, or None if a duration or a frame rate is unknown."""
        if len(self._models.detectors) < len(inputs):
            return None
        frame_count = sum(self._get_duration(count_input) * count_input.source.frame_rate for count_input in inputs)
        return round(frame_count) if math.isfinite(frame_count) else None

    def _run_input(self, count_input: CountInput, interval_seconds: float) -> Generator[None, None, None]:
        """Count one input, yielding whenever another may run."""
        source = count_input.source
        while not source.is_ready:
            if self._is_stopped() or source.failure_reason or source.get_end_time() >= self._end_time:
                source.stop()
                return
            time.sleep(POLL_INTERVAL_SECONDS)
            yield

        detector = self._models.detectors.get(count_input.name) or self._create_late_detector(count_input)
        if detector is None:
            return

        with ExitStack() as stack:
            run = self._create_run(count_input, detector, interval_seconds, stack)
            self.runs[count_input.name] = run
            # A live count may never end, so its warning cannot wait for the summary.
            is_warning_due = source.is_live
            batches = stack.enter_context(closing(run.runner.run(self._is_stopped)))
            for _ in batches:
                if is_warning_due and (warning := run.format_disagreement_warning()):
                    logger.warning(f"{count_input.name}: {warning}")
                    is_warning_due = False
                yield

    def _create_late_detector(self, count_input: CountInput) -> FrameDetector | None:
        """Validate a stream that has just become ready. An error in its flags stops only that input."""
        try:
            return create_input_detector(self._models.detector_factory, count_input, use_motion=self._settings.motion)
        except UserError as error:
            count_input.source.stop()
            count_input.source.failure_reason = str(error).rstrip(".")
            logger.warning(f"{count_input.name} is not counted: {error}")
            return None

    def _create_run(
        self, count_input: CountInput, detector: FrameDetector, interval_seconds: float, stack: ExitStack
    ) -> InputRun:
        """Build the pipeline and the sinks of one input. Their files stay open until `stack` closes."""
        settings = self._settings
        camera = count_input.camera
        source = count_input.source

        intervals = IntervalGrid(interval_seconds, count_input.clock)
        statistics = CountStatistics(camera, count_input.clock, intervals)
        tracks_path = settings.output_directory / TRACKS_DIRECTORY / f"{camera.name}.txt"
        track_writer = stack.enter_context(open_track_writer(tracks_path, source.box_scale))

        snapshot_sinks: list[Sink] = []
        if settings.video:
            video_path = settings.output_directory / f"{camera.name}.mp4"
            snapshot_sinks.append(
                stack.enter_context(open_annotated_video(video_path, camera, blur_people=settings.blur))
            )
        if settings.save_dataset:
            snapshot_sinks.append(stack.enter_context(open_mot_sequence(settings.save_dataset / camera.name, camera)))

        tracker = Tracker(camera.view, self._visit_ids, self._models.embedding_encoder)
        background = BackgroundEstimator(source.first_image)
        pipeline = CameraPipeline(camera, detector, tracker, keep_snapshots=bool(snapshot_sinks), background=background)

        sinks: list[Sink] = [statistics, *self._shared_sinks, track_writer, *snapshot_sinks]
        sampling = FrameSampling(self._select_fps(count_input, detector), settings.begin, self._end_time)
        runner = SourceRunner(source, pipeline, sinks, sampling, intervals.get_index)
        return InputRun(count_input, runner, statistics, background, tracks_path)

    def _select_fps(self, count_input: CountInput, detector: FrameDetector) -> float:
        if self._settings.fps:
            return self._settings.fps
        # Boxes from a file need no inference, and frames without timestamps may be far apart in time.
        if isinstance(detector, MotFileDetector) or not count_input.source.has_timestamps:
            return math.inf
        return CANVAS_ANALYSIS_FPS if self._models.detector_factory.uses_canvas else DEFAULT_ANALYSIS_FPS
