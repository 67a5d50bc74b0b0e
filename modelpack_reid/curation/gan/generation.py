"""Image generation with the GAN."""

import math
from functools import partial

import numpy as np
from PIL import Image

from modelpack_reid.curation.gan.data import GanDataset
from modelpack_reid.curation.gan.networks import Gan
from modelpack_reid.devices import Device
from modelpack_reid.inference.runtimes.keras_network import compile_function
from modelpack_reid.models.types import ForwardOptions
from modelpack_reid.vision.drawing import Overlay, draw_overlays, make_image_grid
from modelpack_reid.vision.types import ImageArray

GENERATION_BATCH_SIZE = 32
GRID_IDENTITY_COUNT = 6
GRID_REAL_COUNT = 2
GRID_GENERATED_COUNT = 12


class GanSampler:
    """Generates images of the identities in `dataset`, with the current weights of `gan`."""

    def __init__(self, gan: Gan, dataset: GanDataset, device: Device) -> None:
        self._dataset = dataset
        options = ForwardOptions(device.precision, use_xla=device.use_xla)
        self._generate_batch = compile_function(partial(gan.generate_images, options=options), gan, device)

    def generate_images(self, identity: str | None, image_count: int) -> list[ImageArray]:
        """Return `image_count` new images of `identity`. The result is deterministic for given weights."""
        # Full batches have one shape, so the function is compiled once.
        padded_count = math.ceil(image_count / GENERATION_BATCH_SIZE) * GENERATION_BATCH_SIZE
        inputs = self._dataset.make_generation_batch(identity, padded_count)

        images: list[ImageArray] = []
        for start in range(0, padded_count, GENERATION_BATCH_SIZE):
            batch_slice = slice(start, start + GENERATION_BATCH_SIZE)
            batch = self._generate_batch(inputs["edge_maps"][batch_slice], inputs["references"][batch_slice])
            images.extend(np.asarray(batch))
        return images[:image_count]

    def make_sample_grid(self) -> Image.Image:
        """Return a grid with one row for each of a few identities: real images, followed by generated ones."""
        identities = list(self._dataset.indices_by_identity)
        identity_stride = math.ceil(len(identities) / GRID_IDENTITY_COUNT)
        real_label = Overlay(box=None, caption="real", color_index=0)

        cells: list[Image.Image] = []
        for identity in identities[::identity_stride]:
            real_indices = np.resize(self._dataset.indices_by_identity[identity], GRID_REAL_COUNT)
            cells.extend(draw_overlays(self._dataset.images[index], [real_label]) for index in real_indices)
            cells.extend(Image.fromarray(image) for image in self.generate_images(identity, GRID_GENERATED_COUNT))
        return make_image_grid(cells, column_count=GRID_REAL_COUNT + GRID_GENERATED_COUNT)
