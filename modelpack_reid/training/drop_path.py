"""Drop path, or stochastic depth (Huang et al. 2016), for transformers."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

BRANCHES_PER_BLOCK = 2
STREAM_ID = 3
"""Separates this random stream from those of `data.batches`."""


@dataclass(frozen=True)
class DropPathSampler:
    """Draws the branches that each crop skips. They are part of the batch, so they depend only on the seed and step.

    Attributes:
        max_probability: The probability of skipping a branch of the last block. It rises linearly from 0 in the first.
    """

    max_probability: float
    block_count: int
    seed: int

    def sample_branch_scales(self, step: int, batch_size: int) -> NDArray[np.float32]:
        """Return `[batch_size, blocks, 2]` factors: 0 for a skipped branch, and an expected value of 1."""
        keep_probabilities = 1 - np.linspace(0, self.max_probability, self.block_count)[:, None]
        draws = np.random.default_rng([self.seed, step, STREAM_ID]).random(
            (batch_size, self.block_count, BRANCHES_PER_BLOCK)
        )
        return np.asarray((draws < keep_probabilities) / keep_probabilities, np.float32)
