"""Calibration of the same-person threshold."""

import numpy as np
import pytest

from modelpack_reid.identities.calibration import CalibrationPairs, ThresholdCalibration

POSITIVE_MEAN = 0.1
NEGATIVE_MEAN = 0.6
NEGATIVE_STD = 0.08


def make_calibration(model_threshold, pair_count, negative_mean=NEGATIVE_MEAN):
    """Return a calibration with `pair_count` normally distributed distances of each kind."""
    rng = np.random.default_rng(0)
    pairs = CalibrationPairs(
        positive_distances=rng.normal(POSITIVE_MEAN, 0.02, pair_count),
        negative_distances=rng.normal(negative_mean, NEGATIVE_STD, pair_count),
    )
    return ThresholdCalibration(model_threshold, pairs)


def test_threshold_separates_the_distributions_and_falls_with_the_gallery_size():
    calibration = make_calibration(model_threshold=None, pair_count=500)

    small, medium, large = (calibration.compute_threshold(person_count) for person_count in (10, 1000, 50_000))

    assert NEGATIVE_MEAN - 3 * NEGATIVE_STD > small > medium > large > POSITIVE_MEAN


def test_threshold_converges_to_the_footage_estimate_with_more_pairs():
    footage_estimate = make_calibration(model_threshold=None, pair_count=2000).compute_threshold(10)

    thresholds = [make_calibration(1.0, pair_count).compute_threshold(10) for pair_count in (0, 2, 20, 2000)]

    assert thresholds == sorted(thresholds, reverse=True)
    assert thresholds[-1] == pytest.approx(footage_estimate, abs=1e-3)


def test_scaled_single_crop_threshold_is_capped():
    calibration = ThresholdCalibration(0.78, CalibrationPairs(), is_single_crop=True)

    assert calibration.compute_threshold(2) == pytest.approx(0.9)


def test_calibration_fails_when_the_distributions_overlap():
    separated = make_calibration(0.5, pair_count=50)
    overlapping = make_calibration(0.5, pair_count=50, negative_mean=0.2)

    assert separated.get_failure_reason() is None
    assert "cannot tell these people apart" in overlapping.get_failure_reason()


def test_smaller_negative_distances_lower_the_threshold():
    similar_people_threshold = make_calibration(0.5, pair_count=200, negative_mean=0.35).compute_threshold(10)
    distinct_people_threshold = make_calibration(0.5, pair_count=200).compute_threshold(10)

    assert similar_people_threshold < 0.35 - 2 * NEGATIVE_STD < distinct_people_threshold
