"""The protocol that video files, image sequences and live streams implement."""

from abc import abstractmethod
from collections.abc import Generator
from datetime import datetime
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from modelpack_reid.io.files import File
from modelpack_reid.video.frame import Frame
from modelpack_reid.video.spans import FootageSpan
from modelpack_reid.vision.types import ImageArray, Shape

type FrameGenerator = Generator[Frame | None, None, None]


class FrameSource(Protocol):
    """The frames of one camera. Implementations subclass the protocol to inherit its defaults.

    `str(source)` is a label for messages and results, and never contains a password.

    Attributes:
        first_image: The first decodable frame, `[height, width, 3]` RGB, in displayed pixels.
        frame_rate: Nominal frames per second.
        duration: Length in seconds, or None if it is unknown.
        first_timestamp: Seconds; above 0 only for an image sequence whose numbering does not start at 1.
        has_timestamps: Whether frame timestamps are real seconds. If not, they come from `DEFAULT_FRAME_RATE`.
        is_live: Whether frames arrive in real time, from a network stream or a camera.
        start_datetime: For a live source, the wall-clock time of timestamp 0.
        failure_reason: Why frames are missing or the source ended early, or None.
        warnings: Assumptions that were made in opening the source, as sentences for the user.
        ground_truth_file: Ground-truth tracks in MOTChallenge format, if any.
        public_detections_file: The public detections of a MOTChallenge sequence, if any.
    """

    first_image: ImageArray
    frame_rate: float
    duration: float | None = None
    first_timestamp: float = 0.0
    has_timestamps: bool = True
    is_live: bool = False
    start_datetime: datetime | None = None
    failure_reason: str | None = None
    warnings: tuple[str, ...] = ()
    ground_truth_file: File | None = None
    public_detections_file: File | None = None

    @property
    def is_ready(self) -> bool:
        """Whether `first_image`, `frame_rate` and the shapes are known. False until a stream sends its first frame."""
        return True

    @property
    def shape(self) -> Shape:
        """Frame height and width in displayed pixels."""
        return self.first_image.shape[:2]

    @property
    def stored_shape(self) -> Shape:
        """Frame height and width in stored pixels. It differs from `shape` only for non-square pixels."""
        return self.shape

    @property
    def box_scale(self) -> NDArray[np.float64]:
        """The `[4]` factors that convert an xyxy box from stored pixels to displayed pixels."""
        y_scale, x_scale = np.divide(self.shape, self.stored_shape)
        return np.array([x_scale, y_scale, x_scale, y_scale])

    @abstractmethod
    def read_frames(self, start_time: float) -> FrameGenerator:
        """Yield the frames from `start_time` seconds onwards. A live source yields None while it has no new frame."""

    def stop(self) -> None:
        """Stop receiving live frames. `read_frames` ends after the frames that have already arrived."""
        return

    def measure_duration(self, max_seconds: float) -> None:
        """Set `duration` for a recording whose header does not state it, scanning at most `max_seconds` of it."""
        return

    def get_end_time(self) -> float:
        """Return the timestamp up to which frames were expected. Any time after the last frame is missing footage."""
        return 0.0

    def count_frames(self) -> int | None:
        """Return the number of the last frame, or None for a live source or a truncated recording."""
        return None

    def get_footage_spans(self, first_frame: int, last_frame: int) -> list[FootageSpan]:
        """Identify by content an inclusive range of frames that have been read. A live source returns no spans."""
        return []
