"""Frame ranges that are identified by content, so that footage is recognised when it is counted again."""

from typing import NamedTuple


class FootageSpan(NamedTuple):
    """An inclusive range of frames in one video file or image sequence.

    Identity gallery files store these fields as columns, in this order.

    Attributes:
        fingerprint: A 64-bit hash of the first part of the file or sequence.
        first_frame: 1-based number of the first frame, within that file or sequence.
        last_frame: 1-based number of the last frame.
    """

    fingerprint: int
    first_frame: int
    last_frame: int
