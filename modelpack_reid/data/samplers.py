"""Batch samplers. A batch's indices depend only on the seed and the step, so a resumed run continues exactly."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from math import ceil

import numpy as np
from numpy.typing import NDArray

IndexArray = NDArray[np.intp]

EpochOrder = Callable[[np.random.Generator], IndexArray]
"""Draws the sample indices of one epoch. Every epoch has the same length."""

SYNTHETIC_MIX_STREAM_ID = 3
"""Separates this random stream from those of `data.batches`, which have the same seed and step."""


class BatchSampler:
    """Splits consecutive epochs into full batches. The last batch of an epoch wraps around to the epoch's start."""

    def __init__(self, epoch_order: EpochOrder, batch_size: int, seed: int) -> None:
        def draw_epoch(epoch: int) -> IndexArray:
            return epoch_order(np.random.default_rng([seed, epoch]))

        self._get_epoch_indices = lru_cache(maxsize=2)(draw_epoch)
        self.batch_size = batch_size
        self.steps_per_epoch = ceil(len(self._get_epoch_indices(0)) / batch_size)

    def get_indices(self, step: int) -> IndexArray:
        """Return the `[batch_size]` sample indices of `step`, which counts from the start of the run."""
        epoch, step_in_epoch = divmod(step, self.steps_per_epoch)
        offsets = step_in_epoch * self.batch_size + np.arange(self.batch_size)
        return self._get_epoch_indices(epoch).take(offsets, mode="wrap")


class SyntheticMixSampler(BatchSampler):
    """Replaces a fraction of each batch with generated images of the same identities.

    An epoch has as many steps as it would have without the generated images.

    Args:
        epoch_order: Draws only the real samples.
        identities: The identity index of every sample: first the real samples, then the generated ones.
        real_count: The number of real samples.
        generated_fraction: The fraction of each batch to replace.
    """

    def __init__(
        self,
        epoch_order: EpochOrder,
        batch_size: int,
        seed: int,
        *,
        identities: Sequence[int],
        real_count: int,
        generated_fraction: float,
    ) -> None:
        super().__init__(epoch_order, batch_size, seed)
        self._seed = seed
        self._identities = identities
        self._replacement_count = round(generated_fraction * batch_size)
        self._generated_by_identity = {
            identity: real_count + offsets for identity, offsets in _group_indices(identities[real_count:]).items()
        }

    def get_indices(self, step: int) -> IndexArray:
        """Return the `[batch_size]` sample indices of `step`, some of which refer to generated samples."""
        indices = super().get_indices(step)
        rng = np.random.default_rng([self._seed, step, SYNTHETIC_MIX_STREAM_ID])

        identities = [self._identities[index] for index in indices.tolist()]
        replaceable_slots = [
            slot for slot, identity in enumerate(identities) if identity in self._generated_by_identity
        ]
        for slot in rng.permutation(replaceable_slots)[: self._replacement_count].tolist():
            indices[slot] = rng.choice(self._generated_by_identity[identities[slot]])
        return indices


def make_identity_order(identities: Sequence[int], images_per_identity: int) -> EpochOrder:
    """Return an epoch order for PK sampling: a batch has P identities with K = `images_per_identity` images each.

    Every image appears in each epoch. An identity repeats images to fill its last chunk of K. Identities with a single
    image have no positive pair, so they share chunks, and serve as negatives and for the identity loss.

    Args:
        identities: The identity index of each sample.
    """
    identity_groups = _group_indices(identities).values()
    groups = [indices for indices in identity_groups if len(indices) > 1]
    singletons = [indices for indices in identity_groups if len(indices) == 1]
    if singletons:
        groups.append(np.concatenate(singletons))

    chunk_counts = [ceil(len(indices) / images_per_identity) for indices in groups]
    return partial(_interleave_groups, groups=groups, chunk_counts=chunk_counts, chunk_size=images_per_identity)


def make_balanced_order(group_ids: Sequence[int], strength: float) -> EpochOrder:
    """Return an epoch order that has every sample, and oversamples the smaller groups.

    Args:
        group_ids: The group of each sample, such as its class or its dataset.
        strength: From 0, for no oversampling, to 1, where all groups are drawn equally often.
    """
    groups = list(_group_indices(group_ids).values())
    max_size = max(len(indices) for indices in groups)
    draw_counts = [round(len(indices) * (max_size / len(indices)) ** strength) for indices in groups]
    return partial(_interleave_groups, groups=groups, chunk_counts=draw_counts, chunk_size=1)


def _group_indices(keys: Sequence[int]) -> dict[int, IndexArray]:
    """Return the indices at which each key occurs, with the keys in order of first occurrence."""
    indices_by_key = defaultdict(list)
    for index, key in enumerate(keys):
        indices_by_key[key].append(index)
    return {key: np.array(indices) for key, indices in indices_by_key.items()}


def _interleave_groups(
    rng: np.random.Generator, *, groups: list[IndexArray], chunk_counts: list[int], chunk_size: int
) -> IndexArray:
    """Shuffle each group into chunks, and space them evenly over the epoch so that a batch rarely repeats a group."""
    chunks = []
    epoch_fractions = []
    for indices, chunk_count in zip(groups, chunk_counts, strict=True):
        chunks.append(np.resize(rng.permutation(indices), (chunk_count, chunk_size)))
        epoch_fractions.append((np.arange(chunk_count) + rng.random()) / chunk_count)

    chunk_order = np.argsort(np.concatenate(epoch_fractions))
    return np.concatenate(chunks)[chunk_order].ravel()
