"""Batch sizes for inference, and splitting and padding of image arrays to those sizes."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modelpack_reid.vision.types import Shape

MAX_BATCH_SIZE = 64
MAX_BATCH_PIXELS = 2**21
"""Limits the batch size of large images."""

SMALL_BATCH_DIVISOR = 8
"""The ratio between the two batch sizes of `fix_batch_sizes`."""

ImageBatch = NDArray[np.uint8]
"""RGB images, `[batch, height, width, 3]`."""

BatchOutputs = dict[str, NDArray[Any]]
"""A model's outputs by name, each with one row per image."""

BatchFunction = Callable[[ImageBatch], BatchOutputs]


def get_batch_size(shape: Shape) -> int:
    """Return the batch size for images of `shape`: a power of two, so that it divides evenly among CPU cores."""
    height, width = shape
    max_image_count = max(2, MAX_BATCH_PIXELS // (height * width))
    power_of_two = 1 << (max_image_count.bit_length() - 1)
    return min(MAX_BATCH_SIZE, power_of_two)


def concatenate_outputs(batch_outputs: Sequence[BatchOutputs]) -> BatchOutputs:
    """Concatenate the outputs of consecutive batches along the batch axis."""
    return {name: np.concatenate([outputs[name] for outputs in batch_outputs]) for name in batch_outputs[0]}


def run_in_batches(function: BatchFunction, images: ImageBatch, batch_size: int) -> BatchOutputs:
    """Apply `function` to at most `batch_size` images at a time, and concatenate the outputs."""
    starts = range(0, len(images), batch_size)
    return concatenate_outputs([function(images[start : start + batch_size]) for start in starts])


def run_in_padded_batches(function: BatchFunction, images: ImageBatch, batch_size: int) -> BatchOutputs:
    """Apply `function` to exactly `batch_size` images at a time, padding the last batch and discarding its padding."""

    def run_padded(batch: ImageBatch) -> BatchOutputs:
        outputs = function(np.resize(batch, (batch_size, *batch.shape[1:])))
        return {name: values[: len(batch)] for name, values in outputs.items()}

    return run_in_batches(run_padded, images, batch_size)


def fix_batch_sizes(function: BatchFunction, shape: Shape) -> BatchFunction:
    """Warm up `function` at two batch sizes, and return a function of any batch size that uses only those two.

    XLA compiles, and cuDNN autotunes, once per batch size, which would stall a live stream at each new size.
    """
    full_size = get_batch_size(shape)
    small_size = max(1, full_size // SMALL_BATCH_DIVISOR)
    for batch_size in (small_size, full_size):
        function(np.zeros((batch_size, *shape, 3), np.uint8))

    def run_batch(images: ImageBatch) -> BatchOutputs:
        if len(images) == full_size:
            return function(images)
        return run_in_padded_batches(function, images, small_size)

    return partial(run_in_batches, run_batch, batch_size=full_size)
