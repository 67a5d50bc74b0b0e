"""Unlabelled input images: files, directories, zip archives and globs, and arrays from the Python API."""

import glob
import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from modelpack_reid.data.readers.tree import DatasetTree, is_system_file
from modelpack_reid.errors import UserError
from modelpack_reid.formatting import format_truncated_list
from modelpack_reid.io.hashing import compute_hash
from modelpack_reid.io.paths import expand_path
from modelpack_reid.vision.images import IMAGE_SUFFIXES, ImageFile, UnreadableImageError, convert_to_rgb
from modelpack_reid.vision.types import ImageArray, ImageSource

ImageInput = str | os.PathLike[str] | NDArray[Any] | Image.Image | ImageSource
ImageInputs = ImageInput | Iterable[ImageInput]

# Unreadable images are skipped up to the larger of these two limits.
MAX_SKIPPED_FRACTION = 0.05
MAX_SKIPPED_COUNT = 3

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class InMemoryImage:
    """An `ImageSource` for an RGB array."""

    array: ImageArray

    def __str__(self) -> str:
        return f"an array of shape {self.array.shape}"

    def load_image(self) -> ImageArray:
        """Return the array, without copying it."""
        return self.array

    def compute_fingerprint(self) -> int:
        """Return a hash of the pixel values."""
        return compute_hash(self.array.tobytes())


class SkippedImages:
    """Collects the errors of the unreadable images among `total_count`, as `messages`."""

    def __init__(self, total_count: int) -> None:
        self.messages: list[str] = []
        self._total_count = total_count

    def add(self, error: UnreadableImageError) -> None:
        """Record one unreadable image."""
        self.messages.append(str(error))

    def warn_or_raise(self) -> None:
        """Log a warning that names the skipped images, if there are any.

        Raises:
            UserError: If all images were skipped, or so many that the input as a whole is probably broken.
        """
        skipped_count = len(self.messages)
        if skipped_count == 0:
            return

        summary = f"{skipped_count:,} of {self._total_count:,} images cannot be used"
        max_skipped_count = max(MAX_SKIPPED_COUNT, MAX_SKIPPED_FRACTION * self._total_count)
        if skipped_count > max_skipped_count or skipped_count >= self._total_count:
            raise UserError(f"{summary}: {format_truncated_list(self.messages)}. Repair or remove them.")
        logger.warning("\n  ".join([f"{summary}, and are skipped:", *self.messages]))


def convert_to_image_sources(images: ImageInputs) -> list[ImageSource]:
    """Convert one image, or an iterable of images, to image sources.

    An image is a path, a Pillow image, an `ImageSource`, or an integer array of shape `[height, width]` or
    `[height, width, channels]` with 1, 3 (RGB) or 4 (RGBA) channels. A 4-dimensional array is a batch.

    Raises:
        UserError: If an array has another shape or dtype, or values outside 0 to 255.
    """
    is_single_array = isinstance(images, np.ndarray) and images.ndim != 4
    if is_single_array or isinstance(images, str) or not isinstance(images, Iterable):
        return [_convert_to_image_source(images)]
    return [_convert_to_image_source(image) for image in images]


def find_images(paths: Sequence[str], flag_name: str) -> list[ImageFile]:
    """Return the image files in `paths`, in order, with absolute paths and without duplicates.

    Args:
        paths: Files, directories, zip archives and glob patterns.
        flag_name: The flag that `paths` came from, without its dashes, for error messages.

    Raises:
        UserError: If one of `paths` yields no image.
    """
    files_by_path: dict[str, ImageFile] = {}
    for path_text in paths:
        path = expand_path(path_text)
        if path.exists():
            files = _list_images(path)
            problem = "it contains no images"
        else:
            files = _list_matching_images(str(path))
            problem = "it does not exist, and no image matches it as a glob pattern"

        if not files:
            raise UserError(f"--{flag_name}={path_text}: {problem}.")
        files_by_path |= {str(file): file for file in files}
    return list(files_by_path.values())


def _convert_to_image_source(image: Any) -> ImageSource:
    if isinstance(image, str | os.PathLike):
        return ImageFile(str(expand_path(image)))
    if isinstance(image, Image.Image):
        return InMemoryImage(convert_to_rgb(image.copy()))
    if hasattr(image, "load_image"):
        return image

    array = np.asarray(image)
    if not _is_valid_image_array(array):
        raise UserError(
            f"An image has dtype {array.dtype} and shape {array.shape}. Expected a path, or integers from 0 to 255 "
            "with shape [height, width, 3] in RGB order."
        )

    color_channels = np.atleast_3d(array)[..., :3].astype(np.uint8, copy=False)
    return InMemoryImage(np.broadcast_to(color_channels, (*array.shape[:2], 3)))


def _is_valid_image_array(array: NDArray[Any]) -> bool:
    has_image_shape = array.ndim == 2 or (array.ndim == 3 and array.shape[-1] in (1, 3, 4))
    is_integer = array.dtype.kind in "iu"
    if not has_image_shape or not is_integer or array.size == 0:
        return False
    return array.dtype == np.uint8 or (array.min() >= 0 and array.max() <= 255)


def _list_matching_images(pattern: str) -> list[ImageFile]:
    """Return the image files that match the glob `pattern`, and the images in the directories that match it."""
    files = []
    for match in sorted(glob.glob(pattern, recursive=True)):  # noqa: PTH207 (`Path.glob` takes no absolute pattern)
        path = Path(match)
        is_image_or_directory = path.suffix.lower() in IMAGE_SUFFIXES or path.is_dir()
        if is_image_or_directory and not is_system_file(path.name):
            files += _list_images(path)
    return files


def _list_images(path: Path) -> list[ImageFile]:
    """Return the images in a directory or a zip archive, or else the file at `path` itself."""
    path = Path(os.path.abspath(path))  # noqa: PTH100 (`resolve` follows symbolic links, which would change the name)
    if path.is_file() and path.suffix.lower() != ".zip":
        return [ImageFile(str(path))]

    tree = DatasetTree(path)
    return [tree.get_image_file(name) for name in tree.image_names]
