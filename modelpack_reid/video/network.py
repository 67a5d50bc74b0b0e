"""Probing of a URL or a local camera, to open it as either a recording or a live stream."""

import logging
import time

import av

from modelpack_reid.errors import UserError
from modelpack_reid.video.containers import OPEN_ERRORS, Container, is_camera, open_container
from modelpack_reid.video.decoding import decode_first_image, read_packets
from modelpack_reid.video.file import VideoFileSource
from modelpack_reid.video.headers import StreamHeader, read_stream_header
from modelpack_reid.video.source import FrameSource
from modelpack_reid.video.stream import MAX_DRIFT_SECONDS, LiveStreamSource, describe_connection_error

logger = logging.getLogger(__name__)

FILE_SCHEME_PREFIXES = ("http", "file")
"""The URL schemes that can address a file."""

STREAMING_FORMATS = ("mpjpeg", "hls", "dash")
"""Formats that are live unless they state a duration."""

MIN_DOWNLOAD_SPEEDUP = 2
"""Media that arrives at this multiple of real time, or faster, is a recording."""

MIN_SPEED_PROBE_SECONDS = 1

PERMANENT_ERRORS = (
    av.HTTPUnauthorizedError,
    av.HTTPForbiddenError,
    av.ProtocolNotFoundError,
    av.DecoderNotFoundError,
    av.PermissionError,
)
"""A retry cannot fix these, and many cameras lock an account after repeated wrong passwords."""

PERMANENT_FILE_ERRORS = (av.HTTPNotFoundError, av.FileNotFoundError, av.InvalidDataError, IndexError)
"""These are permanent for a file URL. An RTSP server also reports them while its camera is offline."""


def open_stream_address(
    address: str, *, name: str, label: str, reconnect_seconds: float, frame_rate: float | None
) -> FrameSource:
    """Open a URL or a local camera.

    Args:
        address: A URL, or a local camera's index or device path.
        name: Identifies the input in messages.
        label: Identifies the input in results, without any password.
        reconnect_seconds: How long to retry while the stream is down.
        frame_rate: Overrides the frames per second of a stream that has no timestamps.

    Returns:
        A `VideoFileSource` for a recording, and otherwise a `LiveStreamSource`. If the stream is down, that source is
        not ready yet, and is already retrying on its own thread.

    Raises:
        UserError: If the address cannot be opened, and either a retry cannot help or `reconnect_seconds` is 0.
    """
    stream = LiveStreamSource(
        address, name=name, label=label, reconnect_seconds=reconnect_seconds, frame_rate=frame_rate
    )

    connection_time = time.monotonic()
    try:
        with open_container(address) as container:
            header = read_stream_header(container)
            first_image = decode_first_image(container, header, name)
            is_recording = _is_recording(address, container, header, connection_time)
            stream.set_format(container, header, first_image)
    except OPEN_ERRORS as error:
        reason = describe_connection_error(address, error)
        if _is_permanent_error(address, error) or not reconnect_seconds:
            raise UserError(f"{name} cannot be read as video: {reason}.") from None

        logger.warning("%s is down: %s. Retrying for --reconnect=%g s.", name, reason, reconnect_seconds)
        stream.start()
        return stream

    if is_recording:
        return VideoFileSource([address], [name], label, frame_rate)
    return stream


def _has_file_scheme(address: str) -> bool:
    return address.lower().startswith(FILE_SCHEME_PREFIXES)


def _is_permanent_error(address: str, error: Exception) -> bool:
    if isinstance(error, PERMANENT_ERRORS):
        return True
    return _has_file_scheme(address) and isinstance(error, PERMANENT_FILE_ERRORS)


def _is_recording(address: str, container: Container, header: StreamHeader, connection_time: float) -> bool:
    """Return whether a URL states a duration or a size, or arrives much faster than real time."""
    if is_camera(address):
        return False
    if header.duration is not None:
        return True
    if container.format.name in STREAMING_FORMATS or not _has_file_scheme(address):
        return False
    if container.size:
        return True
    return _is_faster_than_real_time(container, header, connection_time)


def _is_faster_than_real_time(container: Container, header: StreamHeader, connection_time: float) -> bool:
    """Read packets until their arrival rate is clear. `connection_time` is a value of `time.monotonic()`."""
    period = 1 / header.resolve_frame_rate(None)
    media_seconds = 0.0

    # A live server may send a few buffered seconds at once, but then slows down to real time.
    for _ in read_packets(container, header):
        media_seconds += period
        elapsed_seconds = time.monotonic() - connection_time
        if media_seconds > elapsed_seconds + MAX_DRIFT_SECONDS:
            return True
        if elapsed_seconds > MIN_SPEED_PROBE_SECONDS and media_seconds < MIN_DOWNLOAD_SPEEDUP * elapsed_seconds:
            return False

    elapsed_seconds = time.monotonic() - connection_time
    return media_seconds >= MIN_DOWNLOAD_SPEEDUP * elapsed_seconds
