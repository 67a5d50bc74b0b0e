"""Tests of crop and frame batches, and of their prefetching."""

import numpy as np
import pytest
from PIL import Image

from modelpack_reid.data.augmentation.augmenter import AugmentationConfig, Augmenter
from modelpack_reid.data.augmentation.core import CORE_AUGMENTATIONS
from modelpack_reid.data.batches import CropBatchBuilder, FrameBatchBuilder
from modelpack_reid.data.datasets import extract_crops
from modelpack_reid.data.loader import prefetch_batches
from modelpack_reid.data.samplers import BatchSampler, make_balanced_order, make_identity_order
from modelpack_reid.data.samples import Annotation, Sample
from modelpack_reid.data.synthetic import generate_street_scenes
from modelpack_reid.data.targets import get_cell_grid
from modelpack_reid.data.tf_data import prefetch_tensor_batches
from modelpack_reid.hosts import Host
from modelpack_reid.vision.images import ImageFile, UnreadableImageError

DEFAULT_PROBABILITIES = {spec.name: spec.default_probability for spec in CORE_AUGMENTATIONS}
FRAME_SHAPE = (96, 128)


@pytest.fixture(scope="module")
def synthetic_crops():
    return extract_crops(generate_street_scenes(identity_counts=(4, 0, 0), frames_per_crossing=1))


def write_uniform_image(path, size, color=(0, 0, 0)):
    Image.new("RGB", size, color).save(path)
    return ImageFile(str(path))


def create_crop_builder(samples, probabilities, cache_bytes=10**8):
    _, identity_indices = np.unique([sample.identity for sample in samples], return_inverse=True)
    targets = identity_indices.tolist()
    return CropBatchBuilder(
        samples,
        targets,
        shape=(32, 32),
        sampler=BatchSampler(make_identity_order(targets, images_per_identity=4), batch_size=8, seed=1),
        augmenter=Augmenter(AugmentationConfig(probabilities)),
        cache_bytes=cache_bytes,
        seed=1,
    )


def create_frame_builder(samples, class_indices, probabilities, batch_size):
    return FrameBatchBuilder(
        samples,
        class_indices,
        grid=get_cell_grid(FRAME_SHAPE, (8, 16, 32)),
        sampler=BatchSampler(make_balanced_order([0] * len(samples), strength=1), batch_size, seed=0),
        augmenter=Augmenter(AugmentationConfig(probabilities)),
        cache_bytes=0,
        seed=0,
    )


@pytest.mark.parametrize("name", DEFAULT_PROBABILITIES)
@pytest.mark.parametrize("size", [(1, 1), (10, 25)])
def test_crop_batch_supports_tiny_images_with_each_augmentation(tmp_path, name, size):
    color = (200, 30, 90)
    sample = Sample(write_uniform_image(tmp_path / "a.png", size, color), (Annotation(identity="a"),))

    crops = create_crop_builder([sample], {name: 1.0}).build_batch(0)["crops"]

    assert crops.shape == (8, 32, 32, 3)
    assert crops.dtype == np.uint8
    is_change_expected = name not in ("Flip", "Mosaic")
    assert (crops != color).any() == is_change_expected


@pytest.mark.parametrize("name", DEFAULT_PROBABILITIES)
def test_frame_batch_supports_tiny_and_empty_frames_with_each_augmentation(tmp_path, name):
    tiny_image = write_uniform_image(tmp_path / "tiny.png", size=(1, 1))
    empty_image = write_uniform_image(tmp_path / "empty.png", size=(10, 25))
    samples = [
        Sample(tiny_image, (Annotation(label="a", box=(0, 0, 1, 1)),), labelled_classes=("a",)),
        Sample(empty_image, (), labelled_classes=("a",)),
    ]

    batch = create_frame_builder(samples, {"a": 0}, {name: 1.0}, batch_size=4).build_batch(0)

    assert batch["frames"].shape == (4, *FRAME_SHAPE, 3)
    assert (batch["cell_classes"] == 0).any()


def test_frame_batch_scales_boxes_with_the_letterboxed_image(tmp_path):
    image = write_uniform_image(tmp_path / "a.png", size=(512, 128), color=(255, 0, 0))
    sample = Sample(image, (Annotation(label="b", box=(64, 0, 256, 128)),), labelled_classes=("b",))

    batch = create_frame_builder([sample], {"a": 0, "b": 1}, probabilities={}, batch_size=1).build_batch(0)

    [frame] = batch["frames"]
    content_height = (frame[:, 0] == (255, 0, 0)).all(axis=1).sum()
    assert content_height == 32
    assert np.unique(batch["cell_boxes"][batch["cell_classes"] == 1], axis=0).tolist() == [[16, 0, 64, 32]]
    assert batch["frame_class_mask"].tolist() == [[0, 1]]


def test_host_slices_concatenate_to_the_single_host_batch(synthetic_crops):
    builder = create_crop_builder(synthetic_crops, DEFAULT_PROBABILITIES)

    host_batches = [builder.build_batch(1, Host(rank, count=2)) for rank in range(2)]

    combined_batch = {key: np.concatenate([batch[key] for batch in host_batches]) for key in host_batches[0]}
    np.testing.assert_equal(combined_batch, builder.build_batch(1))


def test_prefetched_batches_depend_on_the_epoch_and_not_on_workers_cache_or_backend(synthetic_crops):
    probabilities = DEFAULT_PROBABILITIES | {"GaussNoise": 0.3, "RandomFog": 0.2}
    cached_builder = create_crop_builder(synthetic_crops, probabilities)
    uncached_builder = create_crop_builder(synthetic_crops, probabilities, cache_bytes=0)
    steps = range(2 * cached_builder.sampler.steps_per_epoch)

    def load_crops(prefetch, builder, worker_count):
        with prefetch(builder.build_batch, steps, worker_count) as batches:
            return np.array([batch["crops"] for batch in batches])

    expected = load_crops(prefetch_tensor_batches, cached_builder, worker_count=1)

    np.testing.assert_array_equal(load_crops(prefetch_tensor_batches, uncached_builder, worker_count=8), expected)
    np.testing.assert_array_equal(load_crops(prefetch_batches, cached_builder, worker_count=3), expected)
    first_epoch, second_epoch = np.split(expected, 2)
    assert (first_epoch != second_epoch).any()


def test_prefetch_tensor_batches_reraises_a_worker_error_unchanged():
    def build_batch(step):
        if step == 2:
            raise UnreadableImageError("a.jpg")
        return {"crops": np.zeros(1)}

    with (
        pytest.raises(UnreadableImageError, match=r"^a\.jpg$"),
        prefetch_tensor_batches(build_batch, range(4)) as batches,
    ):
        list(batches)
