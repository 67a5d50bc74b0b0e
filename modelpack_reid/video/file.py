"""The frame source for recorded video: one file, or the consecutive files of one camera."""

import logging
from collections.abc import Generator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from modelpack_reid.errors import UserError
from modelpack_reid.video.decoding import DECODE_ALL, SKIP_ALL, DecodedFrame, SkipPlan
from modelpack_reid.video.file_reader import FileDefect, VideoFileReader, probe_video_file
from modelpack_reid.video.frame import TIME_EPSILON
from modelpack_reid.video.source import FrameGenerator, FrameSource
from modelpack_reid.video.spans import FootageSpan
from modelpack_reid.video.timestamps import MAX_REORDER_DEPTH, FrameClock
from modelpack_reid.vision.types import Shape

logger = logging.getLogger(__name__)


class _RecordedFrame(NamedTuple):
    """A decoded frame with its 1-based number in the whole recording, and its timestamp and period in seconds."""

    decoded_frame: DecodedFrame
    number: int
    timestamp: float
    period: float


class VideoFileSource(FrameSource):
    """Reads one or more video files as a single recording, with continuous frame numbers and timestamps.

    Args:
        addresses: The absolute paths or URLs of the files, in playback order.
        names: Identifies each file in messages, since an address may contain a password.
        label: Identifies the recording in results.
        frame_rate: Overrides the frames per second of raw streams, which have no timestamps.

    Raises:
        UserError: If a file is unreadable, or differs from the first in frame size or rotation.
    """

    def __init__(
        self, addresses: Sequence[str], names: Sequence[str], label: str, frame_rate: float | None = None
    ) -> None:
        first_file, first_image = probe_video_file(addresses[0], names[0])
        self._files = [first_file]
        for address, name in zip(addresses[1:], names[1:], strict=True):
            file, _ = probe_video_file(address, name)
            self._files.append(file)
        self._require_same_transform()

        self._label = label
        self._requested_frame_rate = frame_rate
        self._transform = first_file.transform
        self._expected_end_time = 0.0
        self._first_frame_numbers: list[int] = []
        """The number of the first frame of each file that `read_frames` has reached."""

        self.first_image = self._transform.convert_image(first_image)
        self.frame_rate = first_file.header.resolve_frame_rate(frame_rate)
        self.duration = self._sum_stated_durations()
        self._check_frame_rate()

    @classmethod
    def from_paths(
        cls, paths: Sequence[Path], label: str | None = None, frame_rate: float | None = None
    ) -> "VideoFileSource":
        """Open local files. `label` defaults to the first path."""
        addresses = [str(path.absolute()) for path in paths]
        names = [str(path) for path in paths]
        return cls(addresses, names, label or names[0], frame_rate)

    def __str__(self) -> str:
        return self._label

    @property
    def stored_shape(self) -> Shape:
        """Frame height and width in stored pixels, after rotation."""
        return self._transform.stored_shape

    def read_frames(self, start_time: float) -> FrameGenerator:
        """Yield the frames from `start_time` seconds onwards, and set `failure_reason` at each defect among them."""
        self._first_frame_numbers = []
        defects: list[FileDefect] = []
        skip_plan = self._plan_skipping(start_time)

        with closing(self._read_files(skip_plan, defects, self._first_frame_numbers)) as frames:
            for frame in frames:
                self._consume_defects(defects, start_time)
                if frame.timestamp >= start_time - TIME_EPSILON:
                    yield self._transform.make_frame(frame.decoded_frame, frame.number, frame.timestamp, frame.period)
        self._consume_defects(defects, start_time)

    def measure_duration(self, max_seconds: float) -> None:
        """Set `duration` from the packets' timestamps, up to `max_seconds`, if the headers do not state it."""
        if self.duration is not None:
            return

        with closing(self._scan_packets(defects=[])) as frames:
            for frame in frames:
                self.duration = frame.timestamp + frame.period
                if frame.timestamp >= max_seconds:
                    break

        # A download that ends early may raise no error, and must still be reported as a gap.
        if "://" in self._files[0].address:
            self._expected_end_time = self.duration or 0.0

    def get_end_time(self) -> float:
        """Return the timestamp up to which frames were expected, which a truncated file does not reach."""
        return self._expected_end_time

    def count_frames(self) -> int | None:
        """Return the number of frames without decoding them, or None if a file is truncated or unreadable."""
        defects: list[FileDefect] = []
        frame_count = sum(1 for _ in self._scan_packets(defects))
        return None if defects else frame_count

    def get_footage_spans(self, first_frame: int, last_frame: int) -> list[FootageSpan]:
        """Return one span per file that overlaps the inclusive range, with frame numbers relative to that file."""
        start_numbers = self._first_frame_numbers
        stop_numbers = [*start_numbers[1:], last_frame + 1]

        spans = []
        for file, start_number, stop_number in zip(self._files, start_numbers, stop_numbers, strict=False):
            if start_number <= last_frame and stop_number > first_frame:
                offset = start_number - 1
                first_in_file = max(first_frame, start_number) - offset
                last_in_file = min(last_frame, stop_number - 1) - offset
                spans.append(FootageSpan(file.fingerprint, first_in_file, last_in_file))
        return spans

    def _require_same_transform(self) -> None:
        first_file = self._files[0]
        for file in self._files:
            if file.transform != first_file.transform:
                raise UserError(
                    f"{file.name} differs from {first_file.name} in frame size or rotation, so they are not one "
                    "camera's recording. Give each camera as a separate --input."
                )

    def _sum_stated_durations(self) -> float | None:
        """Return the total seconds of all files, or None if any header lacks an exact duration."""
        durations = []
        for file in self._files:
            if file.header.is_broadcast_format or not file.header.duration:
                return None
            durations.append(file.header.duration)
        return sum(durations)

    def _check_frame_rate(self) -> None:
        """Warn if the requested frame rate is ignored, or if the frame rate had to be assumed."""
        file = self._files[0]
        if file.header.has_timestamps:
            if self._requested_frame_rate:
                logger.warning("%s has timestamps, so --frame-rate does not apply to it.", file.name)
        elif not self._requested_frame_rate and not file.header.frame_rate:
            self.warnings = (
                f"It states no frame rate, so {self.frame_rate:g} frames per second is assumed. Give --frame-rate.",
            )

    def _consume_defects(self, defects: list[FileDefect], start_time: float) -> None:
        """Report the `defects` that extend to `start_time` or later, and clear the list."""
        for defect in defects:
            if defect.end_time >= start_time:
                self.failure_reason = defect.description
                self._expected_end_time = max(defect.end_time, self._expected_end_time)
        defects.clear()

    def _plan_skipping(self, start_time: float) -> SkipPlan:
        """Return a plan that reaches `start_time` while decoding few of the frames before it.

        Seeking would be faster, but it loses the frame number and is inexact in MPEG-TS and MPEG-PS.
        """
        if not start_time or not self._files[0].has_one_frame_per_packet():
            return DECODE_ALL

        start_index = 0
        keyframe_indices = [0]
        with closing(self._scan_packets(defects=[])) as frames:
            for start_index, frame in enumerate(frames):
                if frame.timestamp >= start_time - TIME_EPSILON:
                    break
                if frame.decoded_frame.is_keyframe:
                    keyframe_indices.append(start_index)

        # The frames that directly follow an open GOP's keyframe cannot be decoded from it, so they must be skipped.
        skip_count = max(start_index - 2 * MAX_REORDER_DEPTH, 0)
        max_keyframe_index = max(skip_count - MAX_REORDER_DEPTH, 0)
        first_decoded_index = max(index for index in keyframe_indices if index <= max_keyframe_index)
        return SkipPlan(skip_count, first_decoded_index)

    def _scan_packets(self, defects: list[FileDefect]) -> Generator[_RecordedFrame, None, None]:
        """Yield the number and timestamp of every frame without decoding any."""
        return self._read_files(SKIP_ALL, defects, first_frame_numbers=[])

    def _read_files(
        self, skip_plan: SkipPlan, defects: list[FileDefect], first_frame_numbers: list[int]
    ) -> Generator[_RecordedFrame, None, None]:
        """Yield the frames of all files, appending to `defects` and `first_frame_numbers` as they are reached."""
        clock = FrameClock(1 / self.frame_rate)
        frame_count = 0
        for file in self._files:
            first_frame_numbers.append(frame_count + 1)
            clock.start_file(1 / file.header.resolve_frame_rate(self._requested_frame_rate))

            display_name = "it" if len(self._files) == 1 else file.name
            reader = VideoFileReader(file, clock, display_name, defects)
            for decoded_frame in reader.read_frames(skip_plan.advance(frame_count)):
                frame_count += 1
                yield _RecordedFrame(decoded_frame, frame_count, clock.time, clock.period)
