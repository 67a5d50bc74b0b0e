"""Tests of the decoded-image cache."""

import numpy as np

from modelpack_reid.data.image_cache import ImageCache


def test_image_cache_stores_only_the_images_that_fit_its_budget():
    loaded_indices = []

    def load_image(index):
        loaded_indices.append(index)
        return np.full((10, 10, 3), index, np.uint8)

    # Each image takes 300 bytes.
    cache = ImageCache(load_image, image_count=3, shape=(10, 10), budget_bytes=700)

    for index in [0, 1, 2, 0, 1, 2]:
        assert (cache[index] == index).all()
    assert loaded_indices == [0, 1, 2, 2]
