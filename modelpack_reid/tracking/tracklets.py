"""Tracklets, and the sequences of tracklets that linking compares."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from modelpack_reid.tracking.kalman import MAX_WALKING_SPEED, MEASUREMENT_NOISE, PRIOR_VELOCITY_STD
from modelpack_reid.tracking.types import AppearanceSample, Array, Observation, ObservationArrays
from modelpack_reid.vision.detections import CONFIDENT_SCORE

ENDPOINT_FIT_SECONDS = 1.0
"""An endpoint is fitted to the observations within this time of a tracklet's start or end."""
MAX_INDEPENDENT_OBSERVATIONS_PER_SECOND = 10
"""Detection errors of adjacent frames are correlated, so a higher frame rate adds no information."""
SIGNIFICANT_SPEED_SIGMAS = 3
"""The velocity prior is a walker's, unless the measured speed exceeds that by this many standard deviations."""

ENDPOINT_DTYPE = np.dtype(
    [
        ("timestamp", float),
        ("position", float, 2),  # Box centre, in pixels.
        ("width", float),
        ("height", float),
        ("velocity", float, 2),  # Pixels per second.
        ("velocity_variance", float),  # Box heights per second, squared.
    ]
)
"""The motion state at the start or the end of a tracklet."""


@dataclass(eq=False)
class Tracklet:
    """Consecutive observations that were associated without ambiguity, and some of their crops."""

    observations: list[Observation] = field(default_factory=list)
    crops: list[AppearanceSample] = field(default_factory=list)
    is_active: bool = True
    """Whether association may still append observations."""
    last_verified_time: float = -math.inf
    """Time of the last low-score observation that matched the tracklet's appearance."""

    @property
    def start_time(self) -> float:
        """Time of the first observation."""
        return self.observations[0].timestamp

    @property
    def end_time(self) -> float:
        """Time of the last observation."""
        return self.observations[-1].timestamp

    def close(self) -> None:
        """End the tracklet, and remove its trailing unverified low-score observations.

        Such observations can bridge two confident ones, but at the end they may belong to another object.
        """
        self.is_active = False
        while (
            len(self.observations) > 1
            and self.observations[-1].score < CONFIDENT_SCORE
            and self.end_time > self.last_verified_time
        ):
            self.observations.pop()

        end_time = self.end_time
        self.crops = [crop for crop in self.crops if crop.timestamp <= end_time] or self.crops[:1]


@dataclass(eq=False, frozen=True)
class TrackCandidate:
    """Time-ordered tracklets that are hypothesised to be one person.

    Derived values are cached, so a candidate is valid only until one of its tracklets changes.
    """

    tracklets: tuple[Tracklet, ...]

    @property
    def start_time(self) -> float:
        """Time of the first observation."""
        return self.tracklets[0].start_time

    @property
    def end_time(self) -> float:
        """Time of the last observation."""
        return self.tracklets[-1].end_time

    @cached_property
    def head(self) -> Array:
        """The motion state at the start, as an `ENDPOINT_DTYPE` scalar."""
        return _fit_endpoint(observation for tracklet in self.tracklets for observation in tracklet.observations)

    @cached_property
    def tail(self) -> Array:
        """The motion state at the end, as an `ENDPOINT_DTYPE` scalar."""
        return _fit_endpoint(
            observation for tracklet in reversed(self.tracklets) for observation in reversed(tracklet.observations)
        )

    @cached_property
    def evidence(self) -> float:
        """The summed `Observation.evidence`."""
        return sum(sum(observation.evidence for observation in tracklet.observations) for tracklet in self.tracklets)

    @cached_property
    def crops(self) -> list[AppearanceSample]:
        """The crops of all tracklets, in order."""
        return [crop for tracklet in self.tracklets for crop in tracklet.crops]

    @cached_property
    def total_crop_quality(self) -> float:
        """The summed quality of `crops`."""
        return sum(crop.quality for crop in self.crops)


def _fit_endpoint(observations: Iterator[Observation]) -> Array:
    """Fit a constant velocity, by ridge regression, to `observations` that are ordered from the endpoint inwards."""
    outermost = next(observations)
    window = [outermost]
    for observation in observations:
        if abs(observation.timestamp - outermost.timestamp) > ENDPOINT_FIT_SECONDS:
            break
        window.append(observation)

    arrays = ObservationArrays(window)
    mean = arrays.compute_mean()
    time_offsets = arrays.timestamps - arrays.timestamps.mean()
    weight = min(1, MAX_INDEPENDENT_OBSERVATIONS_PER_SECOND * mean.duration)
    information = weight * (time_offsets @ time_offsets)
    moment = weight * (time_offsets @ arrays.centers)

    # Widen the prior for a runner, by the squared speed that measurement noise cannot explain.
    noise_floor = SIGNIFICANT_SPEED_SIGMAS**2 * MEASUREMENT_NOISE**2 * information
    significant_squared_speed = (moment @ moment / mean.height**2 - noise_floor) / max(information, 1e-9) ** 2
    prior_scale = max(significant_squared_speed / MAX_WALKING_SPEED**2, 1)
    precision = information + (MEASUREMENT_NOISE / PRIOR_VELOCITY_STD) ** 2 / prior_scale

    velocity = moment / precision
    velocity_variance = MEASUREMENT_NOISE**2 / precision
    position = velocity * time_offsets[0] + (mean.center_x, mean.center_y)
    return np.array(
        (outermost.timestamp, position, mean.width, mean.height, velocity, velocity_variance), ENDPOINT_DTYPE
    )
