"""Demuxing and decoding of a container's first video stream."""

import errno
import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import dropwhile, islice
from typing import NamedTuple

import av

from modelpack_reid.errors import UserError
from modelpack_reid.video.containers import TIMEOUT_SECONDS, Container
from modelpack_reid.video.headers import StreamHeader, has_only_decode_timestamps
from modelpack_reid.video.timestamps import Timestamped
from modelpack_reid.vision.images import MAX_IMAGE_PIXELS

MAX_LEADING_PACKETS = 3000
"""A stream that yields no frame from this many packets is rejected."""

CAMERA_POLL_SECONDS = 0.005


class DecodedFrame(NamedTuple):
    """The decoder's output for one frame. `image` is None if the frame was skipped or cannot be decoded."""

    image: av.VideoFrame | None
    is_keyframe: bool = False
    is_damaged: bool = False


@dataclass(frozen=True)
class SkipPlan:
    """Which leading packets are numbered and timed without producing an image. Either field may be infinite.

    Attributes:
        skip_count: The number of packets that yield a `DecodedFrame` without an image, in decode order.
        first_decoded_index: The index of the first packet that is sent to the decoder. It is a keyframe at or before
            `skip_count`, so that the reference frames of the first image are available.
    """

    skip_count: float
    first_decoded_index: float

    def advance(self, packet_count: int) -> "SkipPlan":
        """Return the plan for the packets that follow the first `packet_count`."""
        return SkipPlan(max(self.skip_count - packet_count, 0), self.first_decoded_index - packet_count)


DECODE_ALL = SkipPlan(skip_count=0, first_decoded_index=0)
SKIP_ALL = SkipPlan(skip_count=math.inf, first_decoded_index=math.inf)


def read_packets(container: Container, header: StreamHeader) -> Iterator[av.Packet]:
    """Yield the first video stream's packets. A broadcast format is read from its first keyframe."""
    packets = _demux_with_retries(container)
    if header.is_broadcast_format:
        return dropwhile(lambda packet: not packet.is_keyframe, packets)
    return packets


def decode_packets(
    container: Container, packets: Iterable[av.Packet], skip_plan: SkipPlan = DECODE_ALL
) -> Iterator[Timestamped[DecodedFrame]]:
    """Yield the frames of the container's video `packets` in display order, with their container timestamps.

    Raises:
        av.FFmpegError: If there is no decoder, or if demuxing fails. The decoder's buffered frames are yielded first.
    """
    decoder = _PacketDecoder(container, has_skipped_packets=bool(skip_plan.skip_count))
    packet_index = 0
    try:
        for packet in packets:
            if packet_index < skip_plan.skip_count and not packet.is_discard:
                yield decoder.skip_packet(packet)
            if packet_index >= skip_plan.first_decoded_index:
                yield from decoder.decode_packet(packet)
            if not packet.is_discard:
                packet_index += 1
    except av.FFmpegError:
        yield from decoder.flush()
        raise
    yield from decoder.flush()


def decode_first_image(container: Container, header: StreamHeader, input_name: str) -> av.VideoFrame:
    """Return the first decodable frame.

    Raises:
        IndexError: If there is none. PyAV raises the same for a container without a video stream.
        UserError: If the frames are larger than `MAX_IMAGE_PIXELS`. The message identifies the input as `input_name`.
    """
    codec_context = container.streams.video[0].cctx
    if codec_context and codec_context.width * codec_context.height > MAX_IMAGE_PIXELS:
        raise UserError(
            f"{input_name} has frames of {codec_context.width}x{codec_context.height}, which is more than "
            f"{MAX_IMAGE_PIXELS:,} pixels. Scale the video down."
        )

    leading_packets = islice(read_packets(container, header), MAX_LEADING_PACKETS)
    for _, decoded_frame in decode_packets(container, leading_packets):
        if decoded_frame.image is not None:
            return decoded_frame.image
    raise IndexError("no decodable frame")


def _demux_with_retries(container: Container) -> Iterator[av.Packet]:
    use_decode_timestamps = has_only_decode_timestamps(container)
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while True:
        try:
            for packet in container.demux(video=0):
                if use_decode_timestamps:
                    packet.pts = packet.dts
                if packet.size:
                    yield packet
                deadline = time.monotonic() + TIMEOUT_SECONDS
            return
        except av.BlockingIOError:  # AVFoundation returns EAGAIN until the camera has its next frame.
            if time.monotonic() > deadline:
                raise
            time.sleep(CAMERA_POLL_SECONDS)
        except av.OSError as error:
            # An HTTP response without Content-Length ends when the connection closes, which FFmpeg reports as EIO.
            if error.errno == errno.EIO and container.size is None and container.name.startswith("http"):
                return
            raise


class _PacketDecoder:
    """Wraps a stream's codec context, and converts decoding errors to damaged frames."""

    def __init__(self, container: Container, *, has_skipped_packets: bool) -> None:
        stream = container.streams.video[0]
        if stream.cctx is None:
            raise av.DecoderNotFoundError(1, "Decoder not found")

        self._codec_context = stream.cctx
        self._codec_context.copy_opaque = has_skipped_packets
        self._time_base = stream.time_base
        self._has_output = False

    def skip_packet(self, packet: av.Packet) -> Timestamped[DecodedFrame]:
        """Return a frame without an image, and mark `packet` so that decoding it yields no second frame."""
        packet.opaque = "skipped"
        return self._convert_to_seconds(packet.pts), DecodedFrame(None, is_keyframe=packet.is_keyframe)

    def decode_packet(self, packet: av.Packet | None) -> Iterator[Timestamped[DecodedFrame]]:
        """Yield the frames that `packet` completes. Errors before the first image are not counted as frames."""
        try:
            images = self._codec_context.decode(packet)
        except av.FFmpegError:
            if self._has_output and packet is not None:
                yield self._convert_to_seconds(packet.pts), DecodedFrame(None, is_damaged=True)
            return

        for image in images:
            is_skipped = image.opaque is not None
            if not is_skipped:
                self._has_output = True
                decoded_frame = DecodedFrame(image, is_keyframe=image.key_frame, is_damaged=image.is_corrupt)
                yield self._convert_to_seconds(image.pts), decoded_frame

    def flush(self) -> Iterator[Timestamped[DecodedFrame]]:
        """Yield the frames that remain in the decoder's reorder buffer."""
        return self.decode_packet(None)

    def _convert_to_seconds(self, ticks: int | None) -> float | None:
        return None if ticks is None else float(ticks * self._time_base)
