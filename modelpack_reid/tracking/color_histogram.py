"""Colour histograms of person crops: an appearance feature that needs no model."""

from collections.abc import Sequence
from itertools import batched

import numpy as np
from numpy.typing import NDArray

from modelpack_reid.vision.embeddings import l2_normalize
from modelpack_reid.vision.images import resize_image
from modelpack_reid.vision.types import ImageArray

HISTOGRAM_CROP_SHAPE = (48, 16)
"""Height and width to which each crop is resized."""
STRIPE_COUNT = 8
LIGHTNESS_BIN_COUNT = 10
CHROMA_BIN_COUNT = 5
HISTOGRAM_SIZE = STRIPE_COUNT * LIGHTNESS_BIN_COUNT * CHROMA_BIN_COUNT**2

PIXEL_OFFSET = 16
"""Added to every channel, so that the chroma of dark pixels is not dominated by noise."""
SQRT_LIGHTNESS_MIN = 4
SQRT_LIGHTNESS_RANGE = 12.5
"""With `PIXEL_OFFSET`, the square root of the lightness lies between 4 and 16.5."""
MAX_CHROMA = 0.5
"""Opponent colour differences are clipped at this fraction of the lightness."""
COLUMN_WEIGHT_SCALE = 0.5
"""Distance from the centre column, in half widths, at which a pixel's weight falls to 1/e."""
HISTOGRAM_BATCH_SIZE = 16
"""The intermediate arrays take over 100 kB per crop, and a crowd gives thousands of crops at once."""


def compute_color_histograms(crops: Sequence[ImageArray]) -> NDArray[np.float32]:
    """Return `[crops, HISTOGRAM_SIZE]` unit vectors for RGB crops of any size.

    Each horizontal stripe has a joint histogram of lightness and two opponent colours. The vector holds the square
    roots of the counts, so that the dot product of two vectors is their Bhattacharyya coefficient.
    """
    return np.concatenate([_compute_batch_histograms(batch) for batch in batched(crops, HISTOGRAM_BATCH_SIZE)])


def _compute_batch_histograms(crops: Sequence[ImageArray]) -> NDArray[np.float32]:
    height, width = HISTOGRAM_CROP_SHAPE
    images = np.stack([resize_image(crop, HISTOGRAM_CROP_SHAPE) for crop in crops]).astype(np.float32) + PIXEL_OFFSET
    red, green, blue = np.moveaxis(images, -1, 0)
    lightness = (red + green + blue) / 3

    # The three histogram axes, each scaled to [0, 1].
    axes = (
        ((np.sqrt(lightness) - SQRT_LIGHTNESS_MIN) / SQRT_LIGHTNESS_RANGE, LIGHTNESS_BIN_COUNT),
        (0.5 + (red - green) / lightness / MAX_CHROMA / 2, CHROMA_BIN_COUNT),
        (0.5 + ((red + green) / 2 - blue) / lightness / MAX_CHROMA / 2, CHROMA_BIN_COUNT),
    )

    # The outer columns are mostly background, so they get less weight.
    column_offsets = np.linspace(-1, 1, width, dtype=np.float32)
    weights = np.exp(-((column_offsets / COLUMN_WEIGHT_SCALE) ** 2)).reshape(1, 1, 1, width)
    stripe_indices = np.arange(len(crops) * height) // (height // STRIPE_COUNT)
    bin_indices = stripe_indices.reshape(1, len(crops), height, 1)

    # Trilinear binning: each axis splits every weight between two bins, giving `[8, crops, height, width]` entries.
    for values, bin_count in axes:
        positions = np.clip(values, 0, 1) * (bin_count - 1)
        lower_bins = np.minimum(np.floor(positions), bin_count - 2)
        upper_weights = weights * (positions - lower_bins)
        weights = np.concatenate([weights - upper_weights, upper_weights])
        bin_indices = bin_indices * bin_count + lower_bins.astype(int)
        bin_indices = np.concatenate([bin_indices, bin_indices + 1])

    counts = np.bincount(bin_indices.ravel(), weights.ravel(), minlength=len(crops) * HISTOGRAM_SIZE)
    histograms = counts.astype(np.float32).reshape(len(crops), HISTOGRAM_SIZE)
    return l2_normalize(np.sqrt(histograms))
