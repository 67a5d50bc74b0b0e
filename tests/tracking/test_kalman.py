"""The scalar Kalman filter against the matrix equations."""

import numpy as np
import pytest

from modelpack_reid.tracking.kalman import MEASUREMENT_NOISE, PRIOR_VELOCITY_STD, KalmanBoxFilter
from modelpack_reid.tracking.types import Observation

WIDTH = 20
HEIGHT = 50
PROCESS_NOISE = 0.5


def make_observation(timestamp, center):
    return Observation(timestamp, *center, WIDTH, HEIGHT, score=1, duration=0.1, containment_ratio=0)


def test_prediction_equals_the_matrix_form():
    """The speed is below `MAX_WALKING_SPEED`, so the process noise is constant."""
    rng = np.random.default_rng(0)
    box_filter = KalmanBoxFilter(make_observation(0, (100, 60)), PROCESS_NOISE)
    state = np.array([[100.0, 60.0], [0.0, 0.0]])  # Rows are position and velocity; columns are x and y.
    covariance = np.diag([MEASUREMENT_NOISE**2, PRIOR_VELOCITY_STD**2])
    measurement_matrix = np.array([[1.0, 0.0]])
    timestamp = 0

    for step in rng.uniform(0.05, 0.3, 30):
        timestamp += step
        transition = np.array([[1, step], [0, 1]])
        process_covariance = PROCESS_NOISE**2 * np.array([[step**3 / 3, step**2 / 2], [step**2 / 2, step]])
        state = transition @ state
        covariance = transition @ covariance @ transition.T + process_covariance

        (x, y), _ = state
        expected_box = (x - WIDTH / 2, y - HEIGHT / 2, x + WIDTH / 2, y + HEIGHT / 2)
        expected_error = 2 * HEIGHT * np.sqrt(covariance[0, 0])
        assert box_filter.predict_box(timestamp) == pytest.approx(expected_box)
        assert box_filter.predict_position_error(timestamp, sigma_count=2) == pytest.approx(expected_error)

        center = np.array([100 + 20 * timestamp, 60 - 5 * timestamp]) + rng.normal(0, 1, 2)
        box_filter.update(make_observation(timestamp, center))
        gain = covariance @ measurement_matrix.T / (covariance[0, 0] + MEASUREMENT_NOISE**2)
        state = state + gain @ (center - measurement_matrix @ state)
        covariance = covariance - gain @ measurement_matrix @ covariance


def test_initialized_velocity_reaches_the_later_observation():
    box_filter = KalmanBoxFilter(make_observation(0, (100, 60)), PROCESS_NOISE)

    box_filter.initialize_velocity(make_observation(0.2, (180, 70)))

    assert box_filter.predict_box(0.2) == pytest.approx((170, 45, 190, 95))
