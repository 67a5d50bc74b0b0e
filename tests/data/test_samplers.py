"""Tests of which samples make up each batch."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, strategies

from modelpack_reid.data.samplers import BatchSampler, SyntheticMixSampler, make_balanced_order, make_identity_order


def draw_epoch(sampler):
    return [sampler.get_indices(step) for step in range(sampler.steps_per_epoch)]


@given(
    image_counts=strategies.lists(strategies.integers(1, 12), min_size=1, max_size=30),
    batch_size=strategies.sampled_from([8, 64]),
)
def test_identity_order_covers_every_image_and_gives_each_anchor_a_positive(image_counts, batch_size):
    identities = np.repeat(np.arange(len(image_counts)), image_counts)
    epoch_order = make_identity_order(identities.tolist(), images_per_identity=4)

    batches = draw_epoch(BatchSampler(epoch_order, batch_size, seed=0))

    assert set(np.concatenate(batches)) == set(range(len(identities)))
    for indices in batches:
        assert len(indices) == batch_size
        distinct_image_counts = Counter(identities[np.unique(indices)])
        assert all(count >= 2 for identity, count in distinct_image_counts.items() if image_counts[identity] >= 2)


def test_identity_order_gives_p_identities_with_k_images():
    identities = np.repeat(np.arange(64), 8)
    sampler = BatchSampler(make_identity_order(identities.tolist(), images_per_identity=4), batch_size=64, seed=0)

    for step in range(2 * sampler.steps_per_epoch):
        image_counts = Counter(identities[sampler.get_indices(step)])
        assert list(image_counts.values()) == [4] * 16


def test_balanced_order_draws_classes_equally_and_covers_every_image():
    classes = np.repeat([0, 1, 2], [90, 7, 23])
    sampler = BatchSampler(make_balanced_order(classes.tolist(), strength=1), batch_size=9, seed=0)

    batches = draw_epoch(sampler)

    assert set(np.concatenate(batches)) == set(range(len(classes)))
    assert all(Counter(classes[indices]) == {0: 3, 1: 3, 2: 3} for indices in batches)


@pytest.mark.parametrize(("generated_fraction", "expected_count"), [(0, 0), (0.25, 2), (1, 8)])
def test_synthetic_mix_sampler_replaces_a_fraction_and_preserves_identities(generated_fraction, expected_count):
    real_identities = np.repeat(np.arange(6), 4)
    generated_identities = np.repeat(np.arange(6), 50)
    identities = np.concatenate([real_identities, generated_identities])
    epoch_order = make_identity_order(real_identities.tolist(), images_per_identity=2)
    real_sampler = BatchSampler(epoch_order, batch_size=8, seed=0)
    mix_sampler = SyntheticMixSampler(
        epoch_order,
        batch_size=8,
        seed=0,
        identities=identities.tolist(),
        real_count=len(real_identities),
        generated_fraction=generated_fraction,
    )

    assert mix_sampler.steps_per_epoch == 3
    for step in range(6):
        indices = mix_sampler.get_indices(step)
        assert (indices >= len(real_identities)).sum() == expected_count
        np.testing.assert_array_equal(identities[indices], identities[real_sampler.get_indices(step)])
