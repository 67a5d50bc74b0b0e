"""Image decoding, encoding, cropping and resizing, shared by training and inference."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from modelpack_reid.errors import UserError
from modelpack_reid.io.files import MAX_DECOMPRESSED_BYTES, File
from modelpack_reid.io.hashing import compute_hash
from modelpack_reid.vision.types import Box, ImageArray, ImageSource, Shape

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm", ".pnm", ".gif"),
    *(".avif", ".heic", ".heif", ".hif", ".jp2"),
)
UNSUPPORTED_IMAGE_SUFFIXES = (
    *(".jxl", ".jxr", ".j2k", ".exr", ".hdr", ".tga", ".pcx", ".pbm", ".qoi", ".dds", ".psd", ".svg", ".dcm"),
    *(".raw", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2"),
)
"""Image types with no decoder. They are reported whenever a directory is listed."""
PILLOW_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "PPM", "GIF", "AVIF", "JPEG2000")
HEIF_SIGNATURES = (b"ftyphei", b"ftyphev", b"ftypmif", b"ftypmsf")
HEIF_SIGNATURE_OFFSET = 4
MAX_IMAGE_PIXELS = 80_000_000
MEAN_COLOR = (124, 116, 104)
"""ImageNet's mean RGB value, which normalisation maps to zero."""

_DECODING_ERRORS = (OSError, ValueError, SyntaxError, RuntimeError, EOFError, Image.DecompressionBombError)


class UnreadableImageError(UserError):
    """An image is missing, empty, truncated or too large."""


@dataclass(frozen=True, slots=True)
class ImageFile(File):
    """An `ImageSource` backed by a file. The format is detected from the content, not from the suffix."""

    def load_image(self) -> ImageArray:
        """Decode the image as RGB, with its EXIF orientation applied. Raises `UnreadableImageError`."""
        with self._open_image() as image:
            return convert_to_rgb(image)

    def compute_fingerprint(self) -> int:
        """Return a 64-bit hash of the encoded file. Raises `OSError`."""
        return compute_hash(self.read_bytes())

    def read_exif_orientation(self) -> int:
        """Return the EXIF orientation, from 1 to 8; 1 if the file has none."""
        with self._open_image() as image:
            return int(image.getexif().get(ExifTags.Base.Orientation, 1))

    @contextmanager
    def _open_image(self) -> Iterator[Image.Image]:
        """Open the image. Pillow decodes lazily, so errors inside the block also become `UnreadableImageError`."""
        try:
            content = self.read_bytes(MAX_DECOMPRESSED_BYTES)
            is_heif = content.startswith(HEIF_SIGNATURES, HEIF_SIGNATURE_OFFSET)
            formats = (*PILLOW_FORMATS, _register_heif_decoder()) if is_heif else PILLOW_FORMATS

            with Image.open(io.BytesIO(content), formats=formats) as image:
                if image.width * image.height > MAX_IMAGE_PIXELS:
                    raise ValueError(f"{image.width}x{image.height} is more than {MAX_IMAGE_PIXELS:,} pixels")
                yield image
        except UnidentifiedImageError as error:
            raise UnreadableImageError(f"{self} (empty, or not an image)") from error
        except _DECODING_ERRORS as error:
            reason = getattr(error, "strerror", None) or error
            raise UnreadableImageError(f"{self} ({reason})") from error


@dataclass(frozen=True, slots=True)
class FrameCrop:
    """An `ImageSource` for the region of a frame inside one xyxy box."""

    frame_source: ImageSource
    box: Box
    frame_fingerprint: int

    def __str__(self) -> str:
        return f"{self.frame_source} at {tuple(round(coordinate) for coordinate in self.box)}"

    def load_image(self) -> ImageArray:
        """Decode the frame and return the crop."""
        return crop_image(_load_cached_frame(self.frame_source), self.box)

    def compute_fingerprint(self) -> int:
        """Return a 64-bit hash of the frame's fingerprint and the box."""
        return compute_hash(f"{self.frame_fingerprint} {self.box}".encode())


@lru_cache(maxsize=8)
def _load_cached_frame(frame_source: ImageSource) -> ImageArray:
    """Decode a frame once for all of its crops, which are read consecutively."""
    return frame_source.load_image()


@cache
def _register_heif_decoder() -> str:
    """Add the HEIF decoder to Pillow, and return the name of its format."""
    try:
        import pillow_heif
    except ImportError as error:
        raise OSError("HEIC requires a decoder: pip install pillow-heif") from error

    pillow_heif.register_heif_opener()
    return "HEIF"


def encode_image(image: Image.Image, image_format: str, quality: int) -> bytes:
    """Encode an image in a Pillow format, such as `JPEG` or `PNG`.

    Write image files from these bytes: when saving to a path on a full disk, Pillow can truncate a JPEG without
    raising an error.
    """
    buffer = io.BytesIO()
    image.save(buffer, image_format, quality=quality)
    return buffer.getvalue()


def convert_to_rgb(image: Image.Image) -> ImageArray:
    """Convert a Pillow image of any mode to an RGB array. The EXIF orientation is applied to `image` in place."""
    ImageOps.exif_transpose(image, in_place=True)

    if image.mode == "RGB":
        return np.asarray(image)
    if image.mode.startswith("I"):  # 16-bit greyscale, which `convert` would clip at 255.
        grayscale = (np.asarray(image) >> 8).astype(np.uint8)
        return np.repeat(grayscale[..., None], 3, axis=2)
    if image.mode == "P":  # Pillow warns when it converts a palette with transparency directly to RGB.
        image = image.convert("RGBA")
    return np.asarray(image.convert("RGB"))


def crop_image(image: ImageArray, box: Box) -> ImageArray:
    """Return a copy of every pixel that the xyxy `box` overlaps. The crop is at least 1x1, even outside the image."""
    height, width, _ = image.shape
    box_left, box_top, box_right, box_bottom = box

    left = min(max(math.floor(box_left), 0), width - 1)
    top = min(max(math.floor(box_top), 0), height - 1)
    right = max(math.ceil(box_right), left + 1)
    bottom = max(math.ceil(box_bottom), top + 1)
    return image[top:bottom, left:right].copy()


def resize_image(image: ImageArray, shape: Shape) -> ImageArray:
    """Resize to `shape`, (height, width), with the antialiased bilinear filter that exports apply in their graph."""
    if image.shape[:2] == shape:
        return image

    height, width = shape
    return np.asarray(Image.fromarray(image).resize((width, height), Image.Resampling.BILINEAR))


def resize_to_fit(image: ImageArray, max_shape: Shape) -> ImageArray:
    """Resize to the largest size within `max_shape`, (height, width), that preserves the aspect ratio."""
    height, width, _ = image.shape
    max_height, max_width = max_shape
    scale = min(max_height / height, max_width / width)
    return resize_image(image, (max(1, round(height * scale)), max(1, round(width * scale))))


def pad_to_shape(image: ImageArray, shape: Shape) -> ImageArray:
    """Pad the bottom and right to `shape` with `MEAN_COLOR`, which leaves box coordinates unchanged."""
    if image.shape[:2] == shape:
        return image

    height, width, _ = image.shape
    padded = np.full((*shape, 3), MEAN_COLOR, np.uint8)
    padded[:height, :width] = image
    return padded
