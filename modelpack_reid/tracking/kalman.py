"""A constant-velocity Kalman filter for one bounding box."""

from typing import NamedTuple

from modelpack_reid.tracking.types import Observation
from modelpack_reid.vision.types import Box

MEASUREMENT_NOISE = 0.05
"""Standard deviation of a detected box centre, in box heights."""
PRIOR_VELOCITY_STD = 0.6
"""Standard deviation of an unmeasured velocity, in box heights per second."""
MAX_WALKING_SPEED = 1.2
"""Box heights per second. Above it, the process noise grows in proportion to the speed."""
SIZE_TIME_CONSTANT_SECONDS = 0.2
"""Time constant of the exponential moving average of the box size."""


class Covariance(NamedTuple):
    """The three distinct entries of a symmetric position-velocity covariance matrix, in box heights and seconds."""

    position: float
    cross: float
    velocity: float


class KalmanBoxFilter:
    """Estimates the centre and the velocity of a box with a Kalman filter, and its size with a moving average.

    Both axes share one covariance matrix, so the filter needs only scalar arithmetic, which is faster than NumPy at
    this size. 2-D vectors are stored as complex numbers, `x + yj`, in pixels.

    Args:
        observation: The first detection.
        process_noise: Standard deviation of the change in velocity over one second, in box heights per second.

    Attributes:
        timestamp: Time of the latest observation.
    """

    def __init__(self, observation: Observation, process_noise: float) -> None:
        self.timestamp = observation.timestamp
        self._process_noise = process_noise
        self._center = complex(observation.center_x, observation.center_y)
        self._velocity = 0j
        self._width = observation.width
        self._height = observation.height
        self._covariance = Covariance(position=MEASUREMENT_NOISE**2, cross=0.0, velocity=PRIOR_VELOCITY_STD**2)

    def predict_box(self, timestamp: float) -> Box:
        """Return the xyxy box expected at `timestamp`, without changing the state."""
        center = self._center + self._velocity * (timestamp - self.timestamp)
        half_width = self._width / 2
        half_height = self._height / 2
        return center.real - half_width, center.imag - half_height, center.real + half_width, center.imag + half_height

    def predict_position_error(self, timestamp: float, sigma_count: float) -> float:
        """Return `sigma_count` standard deviations of the position predicted for `timestamp`, in pixels."""
        return sigma_count * self._height * self._predict_covariance(timestamp).position ** 0.5

    def update(self, observation: Observation) -> None:
        """Advance the state to the time of `observation`, and correct it with that measurement."""
        elapsed = observation.timestamp - self.timestamp
        prior = self._predict_covariance(observation.timestamp)
        predicted_center = self._center + self._velocity * elapsed
        innovation = complex(observation.center_x, observation.center_y) - predicted_center
        innovation_variance = prior.position + MEASUREMENT_NOISE**2

        self._center = predicted_center + innovation * prior.position / innovation_variance
        self._velocity += innovation * prior.cross / innovation_variance
        self._covariance = Covariance(
            position=prior.position - prior.position * prior.position / innovation_variance,
            cross=prior.cross - prior.position * prior.cross / innovation_variance,
            velocity=prior.velocity - prior.cross * prior.cross / innovation_variance,
        )

        size_gain = elapsed / (elapsed + SIZE_TIME_CONSTANT_SECONDS)
        self._width += size_gain * (observation.width - self._width)
        self._height += size_gain * (observation.height - self._height)
        self.timestamp = observation.timestamp

    def initialize_velocity(self, later_observation: Observation) -> None:
        """Set the velocity to that which reaches `later_observation`, and reset the covariance."""
        displacement = complex(later_observation.center_x, later_observation.center_y) - self._center
        self._velocity = displacement / (later_observation.timestamp - self.timestamp)
        velocity_std = max(PRIOR_VELOCITY_STD, abs(self._velocity) / self._height)
        self._covariance = Covariance(position=MEASUREMENT_NOISE**2, cross=0.0, velocity=velocity_std**2)

    def _predict_covariance(self, timestamp: float) -> Covariance:
        """Propagate the covariance to `timestamp` under white-noise acceleration."""
        position, cross, velocity = self._covariance
        elapsed = timestamp - self.timestamp
        speed_factor = max(abs(self._velocity) / self._height / MAX_WALKING_SPEED, 1)
        noise = (self._process_noise * speed_factor) ** 2
        return Covariance(
            position=position + 2 * elapsed * cross + elapsed**2 * velocity + noise * elapsed**3 / 3,
            cross=cross + elapsed * velocity + noise * elapsed**2 / 2,
            velocity=velocity + noise * elapsed,
        )
