"""Selection of the frame source for an input address."""

from modelpack_reid.video.addresses import InputAddress
from modelpack_reid.video.file import VideoFileSource
from modelpack_reid.video.image_sequence import ImageSequenceSource
from modelpack_reid.video.network import open_stream_address
from modelpack_reid.video.source import FrameSource


def open_source(
    address: InputAddress,
    *,
    name: str,
    reconnect_seconds: float,
    frame_rate: float | None,
    fallback_frame_rate: float | None = None,
) -> FrameSource:
    """Open a stream, an image sequence or a recording. Call `stop` on the source when it is no longer needed.

    Args:
        address: The input to open.
        name: Identifies the input in messages.
        reconnect_seconds: How long to retry while a stream is down.
        frame_rate: Frames per second of footage that has no timestamps. It overrides any rate that the footage states.
        fallback_frame_rate: Frames per second of an image sequence that states no rate, if `frame_rate` is None.

    Raises:
        UserError: If the input cannot be read.
    """
    if address.stream_address:
        return open_stream_address(
            address.stream_address,
            name=name,
            label=address.label,
            reconnect_seconds=reconnect_seconds,
            frame_rate=frame_rate,
        )
    if address.image_directory:
        return ImageSequenceSource(address.image_directory, frame_rate, fallback_frame_rate=fallback_frame_rate)
    return VideoFileSource.from_paths(address.video_files, address.label, frame_rate)
