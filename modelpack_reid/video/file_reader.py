"""Probing and reading of a single video file, with detection of truncation and damage."""

import hashlib
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import av

from modelpack_reid.data.parallel import CPU_COUNT
from modelpack_reid.errors import UserError
from modelpack_reid.io.hashing import compute_hash
from modelpack_reid.video.containers import OPEN_ERRORS, Container, describe_error, open_container
from modelpack_reid.video.decoding import DecodedFrame, SkipPlan, decode_first_image, decode_packets, read_packets
from modelpack_reid.video.display import DisplayTransform, read_display_transform
from modelpack_reid.video.headers import (
    StreamHeader,
    has_only_decode_timestamps,
    has_truncated_packet,
    read_stream_header,
)
from modelpack_reid.video.timestamps import (
    MAX_REORDER_DEPTH,
    FrameClock,
    Timestamped,
    remove_decoder_delay,
    repair_timestamps,
)

DECODER_THREAD_COUNT = min(CPU_COUNT, 4)
"""A decoding error is reported up to this many frames late."""
DURATION_TOLERANCE_SECONDS = 0.5
"""A video may be shorter than its header states by two frame periods plus this tolerance."""

PROBE_PACKET_COUNT = 64
FINGERPRINT_BYTES = 4 * 2**20


class FileDefect(NamedTuple):
    """A truncation, read error or damaged frame, which affects the recording up to `end_time` seconds."""

    end_time: float
    description: str


@dataclass(frozen=True)
class VideoFile:
    """A local video file, or a URL of finite length.

    Attributes:
        address: An absolute path or a URL.
        name: Identifies the file in messages, since `address` may contain a password.
    """

    address: str
    name: str
    header: StreamHeader
    transform: DisplayTransform

    @cached_property
    def fingerprint(self) -> int:
        """A hash of the first packets, which is unchanged by copying, renaming or appending to the file."""
        content_hash = hashlib.sha256()
        byte_count = 0
        with closing(self._read_packets_until_error()) as packets:
            for packet in packets:
                content_hash.update(packet)
                byte_count += packet.size
                if byte_count >= FINGERPRINT_BYTES:
                    break
        return compute_hash(content_hash.digest())

    def has_one_frame_per_packet(self) -> bool:
        """Return whether frames can be numbered and timed without decoding. Field-coded video, for one, cannot."""
        try:
            with open_container(self.address) as container:
                packets = list(islice(read_packets(container, self.header), PROBE_PACKET_COUNT))
                timestamps = [timestamp for timestamp, _ in decode_packets(container, packets)]
        except av.FFmpegError:  # `VideoFileReader` reports the error.
            return False

        if self.header.has_timestamps and None in timestamps:
            return False
        return len(timestamps) == sum(not packet.is_discard for packet in packets)

    def _read_packets_until_error(self) -> Generator[av.Packet, None, None]:
        try:
            with open_container(self.address) as container:
                yield from read_packets(container, self.header)
        except av.FFmpegError:  # `VideoFileReader` reports the error.
            return


def probe_video_file(address: str, name: str) -> tuple[VideoFile, av.VideoFrame]:
    """Return the description of the file at `address` and its first frame.

    Raises:
        UserError: If the file has no decodable frame. The message identifies it as `name`.
    """
    try:
        with open_container(address) as container:
            header = read_stream_header(container)
            first_image = decode_first_image(container, header, name)
            transform = read_display_transform(container, first_image)
    except OPEN_ERRORS as error:
        raise UserError(f"{name} cannot be read as video: {describe_error(error)}.") from None
    return VideoFile(address, name, header, transform), first_image


@dataclass
class VideoFileReader:
    """Makes one pass over one file of a recording.

    Attributes:
        clock: The recording's clock, which is advanced to each frame before that frame is yielded.
        display_name: Refers to the file in the descriptions of defects.
        defects: The list to which each defect is appended when it is found.
    """

    file: VideoFile
    clock: FrameClock
    display_name: str
    defects: list[FileDefect]

    def read_frames(self, skip_plan: SkipPlan) -> Iterator[DecodedFrame]:
        """Yield the file's frames. A read error ends the iteration, and is recorded as a defect."""
        try:
            with open_container(self.file.address) as container:
                yield from self._read_container(container, skip_plan)
        except av.FFmpegError as error:
            self._add_read_error(error)

    def _read_container(self, container: Container, skip_plan: SkipPlan) -> Iterator[DecodedFrame]:
        stream = container.streams.video[0]
        first_time = None
        frame_count = 0
        for timestamp, decoded_frame in self._decode_with_repaired_timestamps(container, skip_plan):
            self.clock.advance(timestamp if self.file.header.has_timestamps else None)
            if first_time is None:
                first_time = self.clock.time
            frame_count += 1

            # Damage propagates to the frames that reference this one, unless the codec is intra-only.
            if decoded_frame.is_damaged and not stream.cctx.codec.intra_only:
                self._add_defect(f"some of {self.display_name} is damaged")
            yield decoded_frame

        has_all_stated_frames = 0 < stream.frames <= frame_count
        if has_truncated_packet(container):
            self._add_defect(f"{self.display_name} is truncated at {self.clock.time:.1f} s")
        elif first_time is not None and not has_all_stated_frames:
            self._check_duration(first_time)

    def _decode_with_repaired_timestamps(
        self, container: Container, skip_plan: SkipPlan
    ) -> Iterator[Timestamped[DecodedFrame]]:
        codec_context = container.streams.video[0].cctx
        # Frame threads delay the output, which would shift timestamps that are taken from the decode order.
        if codec_context and not has_only_decode_timestamps(container):
            codec_context.thread_type = "AUTO"
            codec_context.thread_count = DECODER_THREAD_COUNT
        packets = read_packets(container, self.file.header)
        frames = self._stop_at_read_error(decode_packets(container, packets, skip_plan))

        reorder_depth = MAX_REORDER_DEPTH if codec_context.has_b_frames else 0
        frames = repair_timestamps(frames, self.clock.period, reorder_depth)
        if has_only_decode_timestamps(container):
            frames = remove_decoder_delay(frames, codec_context.reorder_depth)
        return frames

    def _stop_at_read_error[Item](self, items: Iterator[Item]) -> Iterator[Item]:
        """End the iteration at a read error, so that the frames in the reorder window are still yielded."""
        try:
            yield from items
        except av.FFmpegError as error:
            self._add_read_error(error)

    def _check_duration(self, first_time: float) -> None:
        """Record a defect if the frames end before the duration in the header, and move the clock to that end."""
        header = self.file.header
        if header.is_broadcast_format or header.duration is None:
            return

        read_seconds = self.clock.time - first_time
        if read_seconds + 2 * self.clock.period + DURATION_TOLERANCE_SECONDS < header.duration:
            end_time = first_time + header.duration
            description = f"{self.display_name} is truncated: it ends at {read_seconds:.1f} s of {header.duration:.1f}"
            self.defects.append(FileDefect(end_time, description))
            self.clock.resynchronize(end_time)

    def _add_read_error(self, error: Exception) -> None:
        last_time = max(self.clock.time, 0)
        self._add_defect(f"{self.display_name} cannot be read past {last_time:.1f} s: {describe_error(error)}")

    def _add_defect(self, description: str) -> None:
        self.defects.append(FileDefect(self.clock.time + self.clock.period, description))
