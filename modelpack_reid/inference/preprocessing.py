"""Resizing of images to a model's input shape, and the pixel normalisation of third-party embedders."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from modelpack_reid.models.backbones.registry import IMAGENET_PIXEL_MEAN, IMAGENET_PIXEL_STD
from modelpack_reid.models.config import Architecture
from modelpack_reid.vision.images import pad_to_shape, resize_image, resize_to_fit
from modelpack_reid.vision.types import MAX_PIXEL_VALUE, ImageArray, Shape

CHANNEL_COUNT = 3
STRETCHED_DETECTORS = ("rtdetr",)
"""The third-party detectors that are trained on stretched frames."""
NORMALIZATION_PRESETS = {"imagenet": "0.485,0.456,0.406/0.229,0.224,0.225", "unit": "0/255"}


class PreprocessedImage(NamedTuple):
    """An image at a model's input shape.

    Attributes:
        image: RGB, uint8, `[height, width, 3]`.
        source_shape: The height and width of the original image.
        content_shape: The height and width of the top-left part of `image` that is not padding.
    """

    image: ImageArray
    source_shape: Shape
    content_shape: Shape


def preprocess_image(architecture: Architecture, signature: str, image: ImageArray) -> PreprocessedImage:
    """Resize `image` to the input shape of `signature`. A frame is letterboxed, and a crop is stretched."""
    input_shape = architecture.get_input_shape(signature)
    source_shape = image.shape[:2]
    if signature != "detect" or architecture.backbone in STRETCHED_DETECTORS:
        return PreprocessedImage(resize_image(image, input_shape), source_shape, content_shape=input_shape)

    resized = resize_to_fit(image, input_shape)
    return PreprocessedImage(pad_to_shape(resized, input_shape), source_shape, content_shape=resized.shape[:2])


@dataclass(frozen=True)
class Normalization:
    """The mean and standard deviation of the red, green and blue channels, for pixel values of 0 to 255."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    def apply(self, images: NDArray[np.uint8]) -> NDArray[np.floating]:
        """Return `(images - mean) / std` for RGB images, `[..., 3]`."""
        return (images - np.array(self.mean, np.float32)) / np.array(self.std, np.float32)

    def __str__(self) -> str:
        """Return the `--normalization` value. It is part of a third-party model's digest, and must not change."""
        return f"{_format_channels(self.mean)}/{_format_channels(self.std)}"


def convert_to_nchw(images: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Convert RGB `[batch, height, width, 3]` images to the input of a model with the "nchw" layout."""
    normalized = Normalization(IMAGENET_PIXEL_MEAN, IMAGENET_PIXEL_STD).apply(images)
    return np.ascontiguousarray(normalized.transpose(0, 3, 1, 2), np.float32)


def create_normalization(mean: float | Sequence[float], std: float | Sequence[float]) -> Normalization:
    """Return the normalisation with `mean` and `std`, each one value or one per RGB channel.

    Libraries state these for pixel values of either 0 to 1 or 0 to 255. The latter is assumed if any value is above 1.

    Raises:
        ValueError: If a value is not finite, a `std` is not positive, or there are not one or three values.
    """
    channel_means = np.broadcast_to(np.asarray(mean, float), CHANNEL_COUNT)
    channel_stds = np.broadcast_to(np.asarray(std, float), CHANNEL_COUNT)
    values = np.concatenate([channel_means, channel_stds])
    if not np.isfinite(values).all() or channel_stds.min() <= 0:
        raise ValueError(f"Expected a finite mean and a positive std, got {mean} and {std}.")

    scale = 1 if values.max() > 1 else MAX_PIXEL_VALUE
    return Normalization(tuple((scale * channel_means).tolist()), tuple((scale * channel_stds).tolist()))


def parse_normalization(text: str) -> Normalization:
    """Parse `imagenet`, `unit`, `none` or `MEAN/STD` with comma-separated channels, or raise `ValueError`."""
    name = text.lower()
    if name == "none":
        return Normalization(mean=(0.0, 0.0, 0.0), std=(1.0, 1.0, 1.0))

    mean_text, std_text = NORMALIZATION_PRESETS.get(name, text).split("/")
    return create_normalization(_parse_channels(mean_text), _parse_channels(std_text))


def _parse_channels(text: str) -> list[float]:
    return [float(value) for value in text.split(",")]


def _format_channels(values: tuple[float, ...]) -> str:
    return ",".join(f"{value / MAX_PIXEL_VALUE:.7g}" for value in values)
