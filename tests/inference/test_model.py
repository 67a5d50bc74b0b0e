"""The inputs and options of `Model`."""

import numpy as np
import pytest
from PIL import Image

from modelpack_reid import UserError, load


@pytest.fixture(scope="module")
def embedder(reid_run_directory):
    return load(reid_run_directory, precision="float32")


@pytest.fixture
def image(sample_images):
    return sample_images[0].load_image()


def test_embed_accepts_paths_arrays_and_pillow_images(embedder, sample_images, image):
    rgba_image = np.dstack([image, np.full(image.shape[:2], 255, np.uint8)])
    inputs = [str(sample_images[0]), image, image.astype(int), rgba_image, Image.fromarray(image)]

    expected = embedder.embed(sample_images[0]).repeat(len(inputs), axis=0)
    np.testing.assert_allclose(embedder.embed(inputs), expected, atol=1e-5)


def test_embed_returns_one_row_per_image(embedder, image):
    grayscale_image = image[..., 0]
    single_pixel_image = image[:1, :1]

    assert len(embedder.embed(image)) == 1
    assert len(embedder.embed(grayscale_image)) == 1
    assert len(embedder.embed(single_pixel_image)) == 1
    assert len(embedder.embed(np.stack([image, image]))) == 2
    assert len(embedder.embed([])) == 0


def test_embed_rejects_invalid_arrays(embedder, image):
    for invalid_image in (image / 255, image.transpose(2, 0, 1), image[:0], image.astype(int) * 2, None):
        with pytest.raises(UserError, match="RGB order"):
            embedder.embed(invalid_image)


def test_embedder_rejects_detect(embedder, image):
    with pytest.raises(UserError, match="cannot detect"):
        embedder.detect(image)


def test_flip_averaging_gives_flipped_image_the_same_embedding(embedder, image):
    embedding, flipped_embedding = embedder.embed([image, image[:, ::-1]], flip=True)

    np.testing.assert_allclose(embedding, flipped_embedding, atol=1e-3)
