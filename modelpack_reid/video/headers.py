"""The frame rate, duration and timestamp properties that a container states for its first video stream."""

import re
from dataclasses import dataclass

import av

from modelpack_reid.video.containers import Container

FALLBACK_FRAME_RATE = 25.0
"""Frames per second of a video stream that states no rate."""

MJPEG_FORMATS = ("mpjpeg", "mjpeg", "jpeg_pipe")
"""Formats that store no timestamps, but for which FFmpeg generates them at 25 frames per second."""

TS_PACKET_SIZES = (188, 192, 204)

DURATION_TAG = re.compile(r"(\d{1,6}):(\d\d):(\d\d(?:\.\d+)?)")
"""Hours, minutes and seconds, as in Matroska's DURATION tag."""


@dataclass(frozen=True)
class StreamHeader:
    """The properties of a container's first video stream.

    Attributes:
        frame_rate: Frames per second, or None if neither the container nor the codec states it.
        has_timestamps: False for a raw stream, whose frames are timed by the frame rate alone.
        is_broadcast_format: Whether the stream may start and end at any packet, as MPEG-TS, RTSP and raw streams do.
            `duration` is then only an estimate.
        duration: Seconds, or None if it is unknown.
    """

    frame_rate: float | None
    has_timestamps: bool
    is_broadcast_format: bool
    duration: float | None

    def resolve_frame_rate(self, requested_rate: float | None) -> float:
        """Return the nominal frames per second. `requested_rate` applies only to a stream without timestamps."""
        if requested_rate and not self.has_timestamps:
            return requested_rate
        return self.frame_rate or FALLBACK_FRAME_RATE


def read_stream_header(container: Container) -> StreamHeader:
    """Read the header of the first video stream. Raises `IndexError` if the container has no video stream."""
    stream = container.streams.video[0]
    format_flags = av.format.Flags(container.format.flags)
    has_timestamps = av.format.Flags.no_timestamps not in format_flags and container.format.name not in MJPEG_FORMATS
    is_unindexed = bool(format_flags & (av.format.Flags.ts_discont | av.format.Flags.no_file))

    frame_rate = stream.cctx.framerate if stream.cctx else None
    if has_timestamps:
        frame_rate = stream.average_rate or frame_rate or stream.guessed_rate

    return StreamHeader(
        frame_rate=float(frame_rate) if frame_rate else None,
        has_timestamps=has_timestamps,
        is_broadcast_format=is_unindexed or not has_timestamps,
        duration=_read_duration(container) if has_timestamps else None,
    )


def has_only_decode_timestamps(container: Container) -> bool:
    """Return whether the stream is H.264 or HEVC in AVI, whose presentation timestamps FFmpeg infers incorrectly."""
    codec_context = container.streams.video[0].cctx
    return container.format.name == "avi" and codec_context is not None and codec_context.name in ("h264", "hevc")


def has_truncated_packet(container: Container) -> bool:
    """Return whether the container is an MPEG-TS file whose size is not a whole number of packets."""
    if container.format.name != "mpegts" or not container.size:
        return False
    return all(container.size % packet_size for packet_size in TS_PACKET_SIZES)


def _read_duration(container: Container) -> float | None:
    """Return the duration of the video stream in seconds. That of the container may include a longer audio stream."""
    stream = container.streams.video[0]
    if stream.duration:
        duration = stream.duration * stream.time_base
        if container.format.name == "avi" and stream.average_rate:
            # FFmpeg computes an AVI's duration from the data present. Only the frame count reveals a truncation.
            duration = max(duration, stream.frames / stream.average_rate)
        return float(duration)

    tag_match = DURATION_TAG.fullmatch(stream.metadata.get("DURATION", ""))
    if tag_match:
        hours, minutes, seconds = map(float, tag_match.groups())
        start_seconds = float((stream.start_time or 0) * stream.time_base)
        return 3600 * hours + 60 * minutes + seconds - start_seconds

    if container.duration and len(container.streams) == 1:
        return container.duration / av.time_base
    return None
