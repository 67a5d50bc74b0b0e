"""Reading a frame source into a `CameraPipeline`, and passing the results to sinks."""

import logging
import math
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

from modelpack_reid.counting.pipeline import CameraPipeline, PreparedFrame
from modelpack_reid.counting.results import FrameResult, Sink
from modelpack_reid.data.parallel import map_in_threads, prefetch_in_thread
from modelpack_reid.video.coverage import MIN_GAP_SECONDS, Coverage
from modelpack_reid.video.frame import TIME_EPSILON, Frame
from modelpack_reid.video.source import FrameSource

logger = logging.getLogger(__name__)

DEFAULT_ANALYSIS_FPS = 10.0
"""On the tuning sequences, a higher frame rate found no more crossings."""
CANVAS_ANALYSIS_FPS = 5.0
"""For YOLOX, twice this rate added at most 0.6 to the IDF1 of the tuning sequences."""
SLOT_TOLERANCE = 0.1
"""A frame that is early by up to this fraction of the sampling period is assigned to the next sampling slot."""
MAX_BATCH_FRAMES = 32
"""The maximum number of frames per batch, including those that the detector skips."""
DRAIN_TIMEOUT_SECONDS = 5.0
"""After a stop request, the live frames that have already arrived are processed for at most this long."""


@dataclass(frozen=True)
class FrameSampling:
    """Selects the frames to analyse: at most `fps` per second, from `start_time` to `end_time` in seconds."""

    fps: float = math.inf
    start_time: float = 0.0
    end_time: float = math.inf

    def get_slot(self, timestamp: float) -> float:
        """Return the sampling slot of `timestamp`. The first frame of each slot is analysed."""
        if self.fps == math.inf:
            return timestamp
        return math.floor((timestamp - self.start_time) * self.fps + SLOT_TOLERANCE)


class FrameRange(NamedTuple):
    """An inclusive range of 1-based frame numbers."""

    first: int
    last: int


class _SampledFrame(NamedTuple):
    frame: Frame
    is_selected: bool


class SourceRunner:
    """Runs one pipeline over one source.

    Args:
        source: A source that is ready.
        pipeline: A new pipeline for the frames of `source`.
        sinks: Each receives every result, in this order.
        sampling: The frames to read and to analyse.
        get_interval_index: Maps a timestamp to the interval under which `coverage` counts the frame.

    Attributes:
        coverage: The frames that have been read, and the gaps between them.
        frame_range: The numbers of the first and the last frame read; `(0, 0)` if there was none.
    """

    def __init__(
        self,
        source: FrameSource,
        pipeline: CameraPipeline,
        sinks: Sequence[Sink],
        sampling: FrameSampling,
        get_interval_index: Callable[[float], int] = lambda timestamp: 0,
    ) -> None:
        start_time = max(sampling.start_time, source.first_timestamp)
        self.coverage = Coverage(pipeline.camera.name, start_time, sampling.fps, get_interval_index)
        self.frame_range = FrameRange(0, 0)
        self.pipeline = pipeline
        self._source = source
        self._sinks = sinks
        self._sampling = sampling
        self._first_read_error: str | None = None
        self._has_reached_end_time = False

    def run(self, is_stopped: Callable[[], bool] = lambda: False) -> Generator[None, None, None]:
        """Process the source until it ends or `is_stopped()` is true.

        This is a generator that yields after each batch, so that the caller can interleave several cameras.
        """
        drain_deadline = math.inf
        is_truncated = False
        with (
            closing(self._read_batches()) as sampled_batches,
            closing(self._prepare_batches(sampled_batches)) as batches,
        ):
            for batch in batches:
                if is_stopped() and drain_deadline == math.inf:
                    self._source.stop()
                    drain_deadline = time.monotonic() + (DRAIN_TIMEOUT_SECONDS if self._source.is_live else 0)
                if time.monotonic() >= drain_deadline:
                    is_truncated = True
                    break

                results = self.pipeline.process_batch(batch)
                self._record_coverage(batch)
                self._write_results(results)
                yield
            self._write_results(self.pipeline.finish())

        # The rest of a stopped recording can be counted later, so it is not a gap. Unprocessed live frames are lost.
        if self._source.is_live or not is_truncated:
            self.coverage.extend_to(self._get_expected_end_time(), has_dropped_frames=is_truncated)
        self._warn_about_unreadable_frames()

    def _read_batches(self) -> Generator[list[_SampledFrame], None, None]:
        """Yield consecutive frames, up to one detector batch at a time, or fewer when a live source has no more."""
        batch: list[_SampledFrame] = []
        selected_count = 0
        previous_slot = -math.inf
        with closing(self._source.read_frames(self._sampling.start_time)) as frames:
            for frame in frames:
                if self._is_past_end_time(frame):
                    self._has_reached_end_time = True
                    break

                if frame is not None:
                    is_selected = False
                    if not frame.error:
                        slot = self._sampling.get_slot(frame.timestamp)
                        is_selected = slot > previous_slot
                        previous_slot = slot
                    batch.append(_SampledFrame(frame, is_selected))
                    selected_count += is_selected

                is_full = selected_count == self.pipeline.detector.batch_size or len(batch) >= MAX_BATCH_FRAMES
                if frame is None or is_full:
                    yield batch
                    batch = []
                    selected_count = 0
        yield batch

    def _is_past_end_time(self, frame: Frame | None) -> bool:
        """Return whether `frame` is past the end time. If it is None, a live source's elapsed time is compared."""
        if frame is None:
            return self._source.get_end_time() >= self._sampling.end_time + MIN_GAP_SECONDS
        return frame.timestamp >= self._sampling.end_time - TIME_EPSILON

    def _prepare_batches(self, batches: Iterator[list[_SampledFrame]]) -> Generator[list[PreparedFrame], None, None]:
        # Prefetching would delay each live frame until later ones have arrived.
        if self._source.is_live:
            yield from map(self._prepare_batch, batches)
        else:
            with closing(prefetch_in_thread(batches)) as decoded_batches:
                yield from map_in_threads(self._prepare_batch, decoded_batches)

    def _prepare_batch(self, batch: list[_SampledFrame]) -> list[PreparedFrame]:
        return [
            self.pipeline.prepare_frame(frame) if is_selected else PreparedFrame(frame) for frame, is_selected in batch
        ]

    def _record_coverage(self, batch: Sequence[PreparedFrame]) -> None:
        """Add a processed batch to `coverage`. An image file's read error is known only once it is decoded."""
        for prepared in batch:
            frame = prepared.frame
            self.coverage.add_frame(frame, is_analyzed=prepared.is_analyzed)
            self.frame_range = FrameRange(self.frame_range.first or frame.number, frame.number)
            self._first_read_error = self._first_read_error or frame.error

    def _write_results(self, results: Iterable[FrameResult]) -> None:
        for result in results:
            for sink in self._sinks:
                sink.write(result)

    def _get_expected_end_time(self) -> float:
        if self._has_reached_end_time:
            return self._sampling.end_time
        return min(self._source.get_end_time(), self._sampling.end_time)

    def _warn_about_unreadable_frames(self) -> None:
        if self._first_read_error:
            unreadable_count = self.coverage.total_counts["unreadable_frames"]
            logger.warning(
                f"{unreadable_count:,} frames of {self.pipeline.camera.name} cannot be read, and are skipped. "
                f"The first is {self._first_read_error}."
            )
