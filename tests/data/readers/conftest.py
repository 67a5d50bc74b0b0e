"""Fixtures that write small datasets for the reader tests."""

import numpy as np
import pytest
from PIL import Image

IMAGE_SIZE = (100, 50)
"""Width and height of every image."""


@pytest.fixture
def write_dataset(tmp_path):
    """Return `write(*image_names, texts=None, directory="")`, which writes files and returns their root.

    Each image is a distinct 100x50 PNG, whatever its suffix. `texts` maps other names to text or bytes. The root is
    `directory` within `tmp_path`.
    """
    generator = np.random.default_rng(0)

    def write(*image_names, texts=None, directory=""):
        root = tmp_path / directory
        texts = texts or {}
        for name in (*image_names, *texts):
            (root / name).parent.mkdir(parents=True, exist_ok=True)

        for name in image_names:
            image = Image.fromarray(generator.integers(0, 256, (2, 4, 3), np.uint8))
            image.resize(IMAGE_SIZE).save(root / name, "PNG", compress_level=1)
        for name, content in texts.items():
            (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return root

    return write
