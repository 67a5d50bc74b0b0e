"""The same-person threshold and the accept rates."""

import numpy as np
import pytest
from sklearn.metrics import f1_score, precision_recall_curve

from modelpack_reid.evaluation.verification import VerificationPairs


def test_threshold_maximizes_f1():
    rng = np.random.default_rng(0)
    positives = np.sort(rng.normal(1, 0.3, 200))
    negatives = np.sort(rng.normal(1.6, 0.2, 2000))
    distances = np.concatenate([positives, negatives])
    is_positive = np.arange(len(distances)) < len(positives)
    precisions, recalls, _ = precision_recall_curve(is_positive, -distances)
    max_f1 = np.max(2 * precisions * recalls / (precisions + recalls))

    threshold = VerificationPairs(positives, negatives).select_threshold()

    assert f1_score(is_positive, distances <= threshold) == pytest.approx(max_f1)


def test_threshold_is_midway_between_separable_pairs():
    pairs = VerificationPairs(positive_distances=np.array([0.1, 0.2]), negative_distances=np.array([0.6]))

    assert pairs.select_threshold() == pytest.approx(0.4)


def test_accept_rates_include_distance_equal_to_threshold():
    pairs = VerificationPairs(positive_distances=np.array([1, 2, 3, 4]), negative_distances=np.array([3, 5]))

    assert pairs.compute_accept_rates(3) == {"true_accept_rate": 0.75, "false_accept_rate": 0.5}
