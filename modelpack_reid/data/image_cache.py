"""A size-limited cache of decoded images, in memory that the worker processes share."""

from collections.abc import Callable, Sequence
from math import prod

import numpy as np

from modelpack_reid.data.parallel import create_shared_array, map_in_chunks
from modelpack_reid.progress import track_progress
from modelpack_reid.vision.types import ImageArray, Shape


class ImageCache:
    """Caches the images with the lowest indices, up to `budget_bytes`, and loads the others on every access.

    Epochs are shuffled, so no eviction policy would have a higher hit rate.

    Args:
        load_image: Returns the RGB image at an index, with height and width `shape`.
    """

    def __init__(
        self, load_image: Callable[[int], ImageArray], image_count: int, shape: Shape, budget_bytes: int
    ) -> None:
        image_shape = (*shape, 3)
        self._load_image = load_image
        self._capacity = min(image_count, budget_bytes // prod(image_shape))
        self._images = create_shared_array((self._capacity, *image_shape), np.uint8)
        self._is_cached = create_shared_array((self._capacity,), bool)

    def __getitem__(self, index: int) -> ImageArray:
        if index >= self._capacity:
            return self._load_image(index)

        self._ensure_cached(index)
        return self._images[index]

    def preload(self, indices: Sequence[int]) -> None:
        """Load the images at `indices` in parallel and in order, skipping those beyond the cache's capacity."""
        indices = [index for index in indices if index < self._capacity]
        with track_progress("Caching images", len(indices)) as update_progress:
            for loaded_count, _ in enumerate(map_in_chunks(self._ensure_cached, indices), start=1):
                update_progress(loaded_count)

    def _ensure_cached(self, index: int) -> None:
        # No lock is needed: two workers that load the same image write the same bytes.
        if not self._is_cached[index]:
            self._images[index] = self._load_image(index)
            self._is_cached[index] = True
