"""Conversion of decoded frames to RGB images as a player displays them: with square pixels, and rotated."""

from dataclasses import dataclass
from functools import partial

import av
import numpy as np

from modelpack_reid.video.containers import Container
from modelpack_reid.video.decoding import DecodedFrame
from modelpack_reid.video.frame import Frame
from modelpack_reid.vision.types import ImageArray, Shape

MAX_PIXEL_ASPECT_RATIO = 4
"""A sample aspect ratio above this, or below its reciprocal, is treated as corrupt and ignored."""


@dataclass(frozen=True)
class DisplayTransform:
    """Scales frames to square pixels, and applies their rotation.

    Attributes:
        width: Width in square pixels, before rotation.
        height: Height in pixels, before rotation.
        stored_width: Width in stored pixels, before rotation.
        quarter_turns: The number of anticlockwise rotations by 90 degrees, from 0 to 3.
    """

    width: int
    height: int
    stored_width: int
    quarter_turns: int

    @property
    def stored_shape(self) -> Shape:
        """Height and width in stored pixels, after rotation."""
        if self.quarter_turns % 2:
            return self.stored_width, self.height
        return self.height, self.stored_width

    def convert_image(self, image: av.VideoFrame) -> ImageArray:
        """Return `image` as a contiguous `[height, width, 3]` RGB array in displayed pixels."""
        rgb_image = image.to_ndarray(width=self.width, height=self.height, format="rgb24")
        return np.ascontiguousarray(np.rot90(rgb_image, self.quarter_turns), np.uint8)

    def convert_thumbnail(self, image: av.VideoFrame, shape: Shape) -> ImageArray:
        """Return `image` as `convert_image` does, but at `shape` and without antialiasing."""
        height, width = shape[::-1] if self.quarter_turns % 2 else shape
        rgb_image = image.to_ndarray(
            width=width, height=height, format="rgb24", interpolation="FAST_BILINEAR", threads=1
        )
        return np.ascontiguousarray(np.rot90(rgb_image, self.quarter_turns), np.uint8)

    def make_frame(self, decoded_frame: DecodedFrame, number: int, timestamp: float, period: float) -> Frame:
        """Return a `Frame` that converts the image on demand, or an unreadable one if there is no image."""
        if decoded_frame.image is None:
            return Frame.make_unreadable(number, timestamp, period, error=f"frame {number}")

        return Frame(
            number,
            timestamp,
            decode=partial(self.convert_image, decoded_frame.image),
            period=period,
            is_damaged=decoded_frame.is_damaged,
            decode_thumbnail=partial(self.convert_thumbnail, decoded_frame.image),
        )


def read_display_transform(container: Container, image: av.VideoFrame) -> DisplayTransform:
    """Return the transform for the stream's sample aspect ratio, and for the size and rotation of its frame `image`."""
    aspect_ratio = float(container.streams.video[0].sample_aspect_ratio or 1)
    if not 1 / MAX_PIXEL_ASPECT_RATIO <= aspect_ratio <= MAX_PIXEL_ASPECT_RATIO:
        aspect_ratio = 1

    return DisplayTransform(
        width=max(round(image.width * aspect_ratio), 1),
        height=image.height,
        stored_width=image.width,
        quarter_turns=round(image.rotation / 90) % 4,
    )
