"""A numbered, timestamped video frame whose image is decoded on demand."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NoReturn

import numpy as np

from modelpack_reid.vision.images import UnreadableImageError
from modelpack_reid.vision.types import ImageArray, Shape

DEFAULT_FRAME_RATE = 10.0
"""Frames per second that the tracker assumes for images without timestamps."""

TIME_EPSILON = 1e-6
"""Tolerance, in seconds, for comparing timestamps."""


@dataclass
class Frame:
    """One frame of a source.

    Attributes:
        number: 1-based frame number.
        timestamp: Seconds from the start of the input.
        decode: Returns the image. Use `load_image`, which caches the result and records a failure.
        period: The typical interval between frames at this point of the input, in seconds.
        is_damaged: Whether the decoder reported errors in this frame.
        dropped_count: The number of live frames that were dropped immediately before this one.
        error: Why the frame is unreadable. For an image file, it is set only once `load_image` has been called.
        decode_thumbnail: Returns the image at a given height and width, faster than `decode`; None if it cannot.
    """

    number: int
    timestamp: float
    decode: Callable[[], ImageArray]
    period: float = 1 / DEFAULT_FRAME_RATE
    is_damaged: bool = False
    dropped_count: int = 0
    error: str | None = None
    decode_thumbnail: Callable[[Shape], ImageArray] | None = None
    _image: ImageArray | None = field(default=None, init=False, repr=False)

    @classmethod
    def make_unreadable(cls, number: int, timestamp: float, period: float, error: str) -> "Frame":
        """Return a frame whose `load_image` raises `UnreadableImageError(error)`."""

        def raise_error() -> NoReturn:
            raise UnreadableImageError(error)

        return cls(number, timestamp, raise_error, period, error=error)

    def load_image(self) -> ImageArray:
        """Return the `[height, width, 3]` RGB image in displayed pixels, decoding it on the first call.

        Raises:
            UnreadableImageError: If the frame cannot be decoded.
        """
        if self._image is None:
            try:
                self._image = self.decode()
            except UnreadableImageError as error:
                self.error = str(error)
                raise
        return self._image

    def load_thumbnail(self, shape: Shape) -> ImageArray:
        """Return the image at `shape`, resized without antialiasing. Raises as `load_image` does."""
        if self.decode_thumbnail:
            return self.decode_thumbnail(shape)

        import cv2

        return np.asarray(cv2.resize(self.load_image(), shape[::-1]), np.uint8)
