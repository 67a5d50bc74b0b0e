"""The frame source for live video: a network stream or a local camera, with automatic reconnection."""

import errno
import logging
import threading
import time
from datetime import datetime

import av

from modelpack_reid.video.backlog import FrameBacklog
from modelpack_reid.video.containers import OPEN_ERRORS, Container, describe_error, open_container
from modelpack_reid.video.coverage import get_gap_threshold
from modelpack_reid.video.decoding import DecodedFrame, decode_packets, read_packets
from modelpack_reid.video.display import DisplayTransform, read_display_transform
from modelpack_reid.video.frame import TIME_EPSILON
from modelpack_reid.video.headers import FALLBACK_FRAME_RATE, MJPEG_FORMATS, StreamHeader, read_stream_header
from modelpack_reid.video.replay import ReplayFilter
from modelpack_reid.video.source import FrameGenerator, FrameSource
from modelpack_reid.video.timestamps import FrameClock
from modelpack_reid.vision.types import Shape

logger = logging.getLogger(__name__)

MAX_DRIFT_SECONDS = 30.0
"""A stream whose timestamps drift further than this from the system clock is resynchronised to it."""

STALL_WARNING_SECONDS = 3.0
RETRY_INTERVAL_SECONDS = 0.5
POLL_INTERVAL_SECONDS = 0.01
CERTIFICATE_HINT = "If its certificate is self-signed, set SSL_CERT_FILE to a copy of that certificate"


def describe_connection_error(address: str, error: Exception) -> str:
    """Return the reason why `address` could not be opened, with a hint if certificate verification may have failed."""
    # FFmpeg reports a failed TLS handshake as a generic I/O error.
    uses_tls = address.lower().startswith(("https", "rtsps"))
    if uses_tls and getattr(error, "errno", None) == errno.EIO:
        return f"{describe_error(error)}. {CERTIFICATE_HINT}"
    return describe_error(error)


class LiveStreamSource(FrameSource):
    """Reads a live stream on a background thread, into a `FrameBacklog`.

    Timestamp 0 is the first frame or, if the first connection fails, the time at which reading started.

    Args:
        address: A URL, or a local camera's index or device path.
        name: Identifies the input in messages.
        label: Identifies the input in results, without any password.
        reconnect_seconds: How long to retry after the last frame before reading fails.
        frame_rate: Overrides the frames per second of a stream that has no timestamps.
    """

    is_live = True

    def __init__(
        self, address: str, *, name: str, label: str, reconnect_seconds: float, frame_rate: float | None
    ) -> None:
        self._address = address
        self._name = name
        self._label = label
        self._reconnect_seconds = reconnect_seconds
        self._requested_frame_rate = frame_rate

        self._reader_thread = threading.Thread(target=self._run_reader, daemon=True)
        self._stop_event = threading.Event()
        self._backlog = FrameBacklog()
        self._replay_filter = ReplayFilter()
        self._is_first_connection = True

        self._transform: DisplayTransform | None = None
        self._clock = FrameClock(1 / FALLBACK_FRAME_RATE)
        self._frame_count = 0

        # These three are values of `time.monotonic()`.
        self._origin_time = time.monotonic()
        self._last_arrival_time = self._origin_time
        self._stop_time: float | None = None

    def __str__(self) -> str:
        return self._label

    @property
    def is_ready(self) -> bool:
        """Whether a frame has been decoded, so that `first_image`, `frame_rate` and the shapes are known."""
        return self._transform is not None

    @property
    def stored_shape(self) -> Shape:
        """Frame height and width in stored pixels, after rotation. It requires `is_ready`."""
        assert self._transform
        return self._transform.stored_shape

    def set_format(self, container: Container, header: StreamHeader, image: av.VideoFrame) -> None:
        """Take the frame size, rotation and frame rate from the stream's first frame, which makes the source ready."""
        transform = read_display_transform(container, image)
        self.first_image = transform.convert_image(image)
        self.frame_rate = header.resolve_frame_rate(self._requested_frame_rate)
        self._clock.start_file(1 / self.frame_rate)
        self._transform = transform  # Set last, because another thread polls `is_ready`.

    def start(self) -> None:
        """Start the reader thread, unless it has been started already."""
        if self._reader_thread.ident is None:
            # If the source is not ready, its first connection has already failed.
            self._is_first_connection = self.is_ready
            self._reset_origin()
            self._reader_thread.start()

    def stop(self) -> None:
        """Stop receiving frames. `read_frames` ends after the frames that are in the backlog."""
        self._stop_time = self._stop_time or time.monotonic()
        self._stop_event.set()

    def get_end_time(self) -> float:
        """Return the timestamp that the stream should have reached by now, or by the time that it was stopped."""
        last_frame_time = max(self._clock.time, 0)
        if self._replay_filter.is_replay:
            return last_frame_time

        now = self._stop_time or time.monotonic()
        elapsed_seconds = now - self._origin_time
        extrapolated_time = last_frame_time + now - self._last_arrival_time
        return max(last_frame_time, min(elapsed_seconds, extrapolated_time))

    def read_frames(self, start_time: float) -> FrameGenerator:
        """Yield the frames from `start_time` seconds onwards, and None while the backlog is empty."""
        self.start()
        has_reported_stall = False
        try:
            while not self._stop_event.is_set() or self._backlog:
                frame = self._backlog.pop_oldest()
                if frame is not None:
                    has_reported_stall = False
                    if frame.timestamp >= start_time - TIME_EPSILON:
                        yield frame
                    continue

                if not has_reported_stall and self._is_stalled():
                    has_reported_stall = True
                    logger.warning("%s has sent no frame since %.1f s.", self._name, self._clock.time)
                time.sleep(POLL_INTERVAL_SECONDS)
                yield None
        finally:
            self.stop()

    def _is_stalled(self) -> bool:
        if not self._frame_count:
            return False
        timeout_seconds = max(STALL_WARNING_SECONDS, get_gap_threshold(self._clock.period))
        return self.get_end_time() - self._clock.time > timeout_seconds

    def _reset_origin(self) -> None:
        self.start_datetime = datetime.now().astimezone()
        self._origin_time = time.monotonic()
        self._last_arrival_time = self._origin_time

    def _run_reader(self) -> None:
        failure_reason: str | None = "its reader thread failed"  # Reported if an unexpected exception is raised.
        try:
            failure_reason = self._read_with_reconnection()
        finally:
            self.failure_reason = None if self._stop_event.is_set() else failure_reason
            self.stop()

    def _read_with_reconnection(self) -> str | None:
        """Read until reconnection times out, and return why. Return None if stopped, or if the URL is a file."""
        while not self._stop_event.is_set():
            previous_frame_count = self._frame_count
            reason = self._read_until_disconnected()
            if self._replay_filter.is_replay or self._stop_event.is_set():
                break
            if time.monotonic() - self._last_arrival_time >= self._reconnect_seconds:
                return f"it was down for longer than --reconnect={self._reconnect_seconds:g} s: {reason}"

            # Warn once per outage, not once per attempt.
            if self._frame_count > previous_frame_count or self._is_first_connection:
                logger.warning("%s disconnected: %s. Reconnecting.", self._name, reason)
            self._is_first_connection = False
            self._stop_event.wait(RETRY_INTERVAL_SECONDS)
        return None

    def _read_until_disconnected(self) -> str:
        """Connect, read frames into the backlog, and return why the connection ended."""
        try:
            with open_container(self._address, is_live=True) as container:
                self._read_container(container)
        except OPEN_ERRORS as error:
            return describe_error(error) if self.is_ready else describe_connection_error(self._address, error)
        return "the server closed the connection"

    def _read_container(self, container: Container) -> None:
        header = read_stream_header(container)
        packets = read_packets(container, header)
        if self._address.lower().startswith("http") and container.format.name not in MJPEG_FORMATS:
            packets = self._replay_filter.filter_packets(packets)

        is_new_connection = True
        for timestamp, decoded_frame in decode_packets(container, packets):
            if self._stop_event.is_set():
                return
            if not self.is_ready and decoded_frame.image is not None:
                self.set_format(container, header, decoded_frame.image)
            if self._is_first_connection and is_new_connection:
                self._reset_origin()

            self._enqueue_frame(decoded_frame, timestamp, header, is_new_connection=is_new_connection)
            is_new_connection = False

    def _enqueue_frame(
        self, decoded_frame: DecodedFrame, timestamp: float | None, header: StreamHeader, *, is_new_connection: bool
    ) -> None:
        """Number and time a frame whose container timestamp is `timestamp`, and append it to the backlog."""
        assert self._transform
        now = time.monotonic()
        elapsed_seconds = now - self._origin_time
        seconds_since_last_frame = now - self._last_arrival_time

        # Frames arrive in bursts, so arrival times are used only if there is neither a timestamp nor a frame rate.
        if not header.has_timestamps:
            has_frame_rate = bool(self._requested_frame_rate or header.frame_rate)
            timestamp = None if has_frame_rate else elapsed_seconds

        # Without timestamps, only the arrival times show that frames were lost.
        has_lost_frames = timestamp is None and seconds_since_last_frame > get_gap_threshold(self._clock.period)
        has_drifted = abs(self._clock.predict_time(timestamp) - elapsed_seconds) > MAX_DRIFT_SECONDS
        if is_new_connection or has_lost_frames or has_drifted:
            self._clock.resynchronize(round(elapsed_seconds, 3))

        self._frame_count += 1
        self._last_arrival_time = now
        frame_time = self._clock.advance(timestamp)
        frame = self._transform.make_frame(decoded_frame, self._frame_count, frame_time, self._clock.period)
        self._backlog.append(frame)
