"""The basic types of images and boxes."""

from collections.abc import Hashable
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

ImageArray = NDArray[np.uint8]
"""An RGB image, `[height, width, 3]`."""

Shape = tuple[int, int]
"""Height and width, in pixels."""

Box = tuple[float, float, float, float]
"""xyxy, in pixels of the image after its EXIF orientation is applied."""


class ImageSource(Hashable, Protocol):
    """A lazily loaded image, such as a file or a region of a frame. `str()` gives its name for messages."""

    def load_image(self) -> ImageArray:
        """Decode the image. Raises a `UserError` if it is unreadable."""

    def compute_fingerprint(self) -> int:
        """Return a 64-bit hash of the content, which is equal for exact copies."""


MAX_PIXEL_VALUE = 255
