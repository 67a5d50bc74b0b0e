"""The inputs of the GAN: the edge map of one crop, and reference crops of the same identity for its colours."""

from collections import defaultdict
from collections.abc import Collection, Sequence

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from modelpack_reid.data.batches import Batch
from modelpack_reid.data.image_cache import ImageCache
from modelpack_reid.data.samples import Sample
from modelpack_reid.errors import UserError
from modelpack_reid.vision.images import resize_image
from modelpack_reid.vision.types import ImageArray, Shape

REFERENCE_COUNT = 2
WARP_GRID_SHAPE = (4, 2)
WARP_STD_FRACTION = 0.015
"""Standard deviation of the displacement of each grid point, as a fraction of the image height."""
EDGE_BLUR_FRACTION = 1 / 128
"""Sigma of the blur before edge detection, as a fraction of the image height. It removes texture but not the pose."""
RECOLOR_PROBABILITY = 0.5
"""Without recolouring, the generator would memorise the colours of a small dataset from its edge maps."""
RECOLOR_GAIN_RANGE = (0.7, 1.2)
CACHE_BYTES = 2**31


class GanDataset:
    """Builds the GAN's training and generation batches from real crops.

    Args:
        crops: The real crops of every identity for which images may be generated.
        training_identities: The identities on which the GAN trains.
        shape: Height and width to which the crops are resized.
        seed: Seed of all random choices.

    Attributes:
        images: The resized crops, by index.
        indices_by_identity: The indices of each identity's crops.
    """

    def __init__(
        self, crops: Sequence[Sample], training_identities: Collection[str | None], shape: Shape, seed: int
    ) -> None:
        cv2.setNumThreads(0)  # OpenCV's thread pool would not survive the fork of the worker processes.
        self._crops = crops
        self._seed = seed

        def load_image(index: int) -> ImageArray:
            return resize_image(crops[index].image_source.load_image(), shape)

        self.images = ImageCache(load_image, len(crops), shape, CACHE_BYTES)
        self.images.preload(range(len(crops)))

        self.indices_by_identity: dict[str | None, list[int]] = defaultdict(list)
        for index, crop in enumerate(crops):
            self.indices_by_identity[crop.identity].append(index)

        self._training_indices = [
            index
            for identity, indices in self.indices_by_identity.items()
            if identity in training_identities and len(indices) > 1
            for index in indices
        ]
        if not self._training_indices:
            raise UserError("No training identity has two images, so the GAN has no reference images. Add images.")

    def make_training_batch(self, step: int, batch_size: int) -> Batch:
        """Return the batch of a 0-based `step`.

        Returns:
            `crops`, the targets, `[batch, height, width, 3]`; their `edge_maps`; and `references`, other images of
            each target's identity, `[batch, REFERENCE_COUNT, height, width, 3]`.
        """
        rng = np.random.default_rng([self._seed, step])
        draws = rng.integers(len(self._training_indices), size=batch_size)
        examples = np.stack([self._make_example(self._training_indices[draw], rng) for draw in draws])
        targets = examples[:, 0]
        return {"crops": targets, "edge_maps": compute_edge_maps(targets), "references": examples[:, 1:]}

    def make_generation_batch(self, identity: str | None, image_count: int) -> Batch:
        """Return the `edge_maps` and `references` for `image_count` new images of `identity`.

        Each edge map is from a randomly warped crop of that identity. Those of other identities would give new poses,
        but would also transfer their hair, bags and clothing outlines.
        """
        indices = self.indices_by_identity[identity]
        rng = np.random.default_rng([self._seed, indices[0], 1])
        source_indices = np.resize(rng.permutation(indices), image_count)
        reference_indices = [(index, *rng.choice(indices, REFERENCE_COUNT - 1)) for index in source_indices]
        references = np.array(
            [[self._load_randomly_flipped(index, rng) for index in group] for group in reference_indices]
        )
        warped_images = np.stack([_warp_randomly(image, rng) for image in references[:, 0]])
        return {"edge_maps": compute_edge_maps(warped_images), "references": references}

    def _make_example(self, target_index: int, rng: np.random.Generator) -> NDArray[np.uint8]:
        """Return the target image followed by its references, with the same random recolouring."""
        identity_indices = self.indices_by_identity[self._crops[target_index].identity]
        reference_indices = rng.choice([index for index in identity_indices if index != target_index], REFERENCE_COUNT)
        images = np.stack([self._load_randomly_flipped(index, rng) for index in (target_index, *reference_indices)])
        if rng.random() < RECOLOR_PROBABILITY:
            channel_order = rng.permutation(3)
            channel_gains = rng.uniform(*RECOLOR_GAIN_RANGE, size=3)
            images = (images[..., channel_order] * channel_gains).clip(0, 255).astype(np.uint8)
        return images

    def _load_randomly_flipped(self, index: int, rng: np.random.Generator) -> ImageArray:
        column_step = rng.choice((1, -1))
        return self.images[index][:, ::column_step]


def compute_edge_maps(images: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Return the gradient magnitude of `[batch, height, width, 3]` images as `[batch, height / 2, width / 2, 1]`.

    Each map is normalised by its mean, and lies from 0 to 1. It contains neither colours nor gradient directions.
    """
    float_images = images.astype(np.float32)
    downsampled = (float_images[:, ::2, ::2] + float_images[:, 1::2, 1::2]) / 2
    blurred = ndimage.gaussian_filter(downsampled, EDGE_BLUR_FRACTION * images.shape[1], axes=(1, 2), truncate=2)

    gradients = np.gradient(blurred, axis=(1, 2))
    magnitudes = np.sqrt(sum(np.square(gradient).sum(axis=-1, keepdims=True) for gradient in gradients))
    edge_maps: NDArray[np.float32] = np.tanh(magnitudes / (2 * magnitudes.mean(axis=(1, 2), keepdims=True) + 1))
    return edge_maps


def _warp_randomly(image: ImageArray, rng: np.random.Generator) -> ImageArray:
    """Apply an elastic warp: random displacements on a coarse grid, interpolated bicubically."""
    height, width, _ = image.shape
    displacements = rng.normal(0, WARP_STD_FRACTION * height, (*WARP_GRID_SHAPE, 2)).astype(np.float32)
    coordinates = np.dstack(np.meshgrid(range(width), range(height))).astype(np.float32)
    coordinates += cv2.resize(displacements, (width, height), interpolation=cv2.INTER_CUBIC)
    source_x, source_y = np.moveaxis(coordinates, -1, 0)
    warped = cv2.remap(image, source_x, source_y, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REFLECT)
    return np.asarray(warped, np.uint8)
