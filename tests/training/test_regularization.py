"""Averaged weights and drop path."""

import numpy as np
import pytest

from modelpack_reid.training.averaging import AveragingObjective
from modelpack_reid.training.drop_path import DropPathSampler
from tests.fixtures.training import ScalarNetwork, SquaredErrorObjective, build_constant_batch


def test_average_starts_as_a_copy_and_reaches_its_maximum_decay():
    network = ScalarNetwork()
    network.batches_seen = network.call_count
    averaged_network = ScalarNetwork()
    objective = AveragingObjective(SquaredErrorObjective(network), averaged_network, decay=0.15)

    averages = []
    for value in (10, 20, 0):
        network.estimate.assign(value)
        objective(build_constant_batch(0))
        averages.append(float(averaged_network.estimate))

    assert averages == pytest.approx([10, 0.1 * 10 + 0.9 * 20, 0.15 * 19])
    assert len(objective.network.trainable_variables) == 1


def test_drop_path_probability_rises_with_depth_and_keeps_the_expected_value():
    sampler = DropPathSampler(max_probability=0.4, block_count=3, seed=0)

    scales = sampler.sample_branch_scales(step=0, batch_size=4000)

    np.testing.assert_allclose((scales == 0).mean(axis=(0, 2)), [0, 0.2, 0.4], atol=0.02)
    np.testing.assert_allclose(scales.mean(axis=(0, 2)), 1, atol=0.03)
    np.testing.assert_array_equal(sampler.sample_branch_scales(0, 4000), scales)
    assert not np.array_equal(sampler.sample_branch_scales(1, 4000), scales)
