"""Calibration of the same-person distance threshold without labels. All distances are cosine distances."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

MAX_STORED_PAIRS = 5000
"""Number of recent positive distances, and of negative ones, that are kept."""
REFERENCE_PERSON_COUNT = 10
"""The gallery size up to which the threshold is not reduced, and at which a model's separability is tested."""
MIN_SEPARABILITY_PAIRS = 10
"""Minimum number of negative pairs for the separability test."""
MAX_SCALED_THRESHOLD = 0.9
"""Different people are about 1 apart, so a weak model's threshold must not be scaled up to that."""

PRIOR_VARIANCE_PAIR_COUNT = 5
PRIOR_MEAN_TO_STD_RATIO = 5
"""The prior on the variance of negative distances: a standard deviation of a fifth of the mean, weighted as 5 pairs."""
PRIOR_NEGATIVE_TO_POSITIVE_RATIO = 3
"""Without positive pairs, the distance within a visit is assumed to be a third of the negative distance."""


@dataclass(frozen=True)
class CalibrationPairs:
    """Distances whose labels follow from tracking alone.

    Attributes:
        positive_distances: Between the earlier and the later crops of one visit.
        negative_distances: Between visits that were in one view at the same time.
    """

    positive_distances: NDArray[Any] = field(default_factory=lambda: np.empty(0))
    negative_distances: NDArray[Any] = field(default_factory=lambda: np.empty(0))

    def append_pairs(self, later: "CalibrationPairs") -> "CalibrationPairs":
        """Return these pairs followed by `later`, truncated to the last `MAX_STORED_PAIRS` of each kind."""
        return CalibrationPairs(
            positive_distances=np.append(self.positive_distances, later.positive_distances)[-MAX_STORED_PAIRS:],
            negative_distances=np.append(self.negative_distances, later.negative_distances)[-MAX_STORED_PAIRS:],
        )


class _TypicalDistances(NamedTuple):
    """The typical distance within one visit, between two visits of one person, and between different people."""

    intra_visit: float
    return_visit: float
    negative: float


@dataclass(frozen=True)
class ThresholdCalibration:
    """Combines the model's threshold with an estimate from the footage, weighted by the number of negative pairs.

    The defaults come from the benchmarks `identities crop-counts`, on 350 test identities of Market-1501 that are not
    reported on, and `identities gaps`, on MOT16-11 and the first half of PETS09-S2L1.

    Attributes:
        model_threshold: The model's threshold for a pair of crops, if it has one.
        pairs: The distances measured in the footage.
        is_single_crop: Whether each visit is a single crop, and not the mean of several.
        crop_scale: Converts `model_threshold` to a threshold between clusters of single crops.
        visit_scale: Converts `model_threshold` to a threshold between clusters of tracked visits.
        gallery_size_exponent: Above `REFERENCE_PERSON_COUNT`, the threshold shrinks with this power of the number of
            people, since negative distances have a heavier tail than a normal distribution.
        return_distance_fraction: Position of the distance between two visits of one person, from 0 at the distance
            within a visit to 1 at the negative distance.
        new_identity_prior_odds: Prior odds that a visit is a new person, and not any of the known ones.
        prior_pair_count: Number of negative pairs that has the same weight as `model_threshold`.
    """

    model_threshold: float | None
    pairs: CalibrationPairs
    is_single_crop: bool = False
    crop_scale: float = 1.375
    visit_scale: float = 0.75
    gallery_size_exponent: float = 0.05
    return_distance_fraction: float = 0.1
    new_identity_prior_odds: float = 1.0
    prior_pair_count: float = 2.0

    def get_failure_reason(self) -> str | None:
        """Return why no reliable threshold exists, or None if `compute_threshold` can be used."""
        negative_count = len(self.pairs.negative_distances)
        if self.model_threshold is None and negative_count < self.prior_pair_count:
            return (
                "The model has no threshold, and too few people were in view together to calibrate one. "
                "Set --threshold."
            )
        if negative_count >= MIN_SEPARABILITY_PAIRS and not self._can_match_return_visits():
            return (
                "The model cannot tell these people apart: the distances between different people overlap those "
                "between visits of one person. Train it on more identities or on this footage, or set --threshold."
            )
        return None

    def compute_threshold(self, person_count: int) -> float:
        """Return the maximum distance of a match among `person_count` candidate people."""
        weighted_estimates = []
        if self.model_threshold is not None:
            scale = self.crop_scale if self.is_single_crop else self.visit_scale
            max_estimate = max(self.model_threshold, MAX_SCALED_THRESHOLD)
            weighted_estimates.append((min(self.model_threshold * scale, max_estimate), self.prior_pair_count))

        negative_count = len(self.pairs.negative_distances)
        if negative_count:
            weighted_estimates.append((self._estimate_from_pairs(max(person_count, 2)), negative_count))

        total_weight = sum(weight for _, weight in weighted_estimates)
        mean_estimate = sum(estimate * weight for estimate, weight in weighted_estimates) / total_weight
        gallery_size_factor = max(person_count / REFERENCE_PERSON_COUNT, 1) ** -self.gallery_size_exponent
        return float(mean_estimate * gallery_size_factor)

    def _can_match_return_visits(self) -> bool:
        """Return whether a typical return visit is within the threshold for a small gallery."""
        return self._estimate_from_pairs(REFERENCE_PERSON_COUNT) > self._compute_typical_distances().return_visit

    def _estimate_from_pairs(self, person_count: int) -> float:
        """Return the distance at which a true match is as likely as a match with any of `person_count` impostors.

        Both distances are modelled as normal, with the variance of the negative distances.
        """
        typical = self._compute_typical_distances()
        negative_distances = self.pairs.negative_distances

        prior_variance = (typical.negative / PRIOR_MEAN_TO_STD_RATIO) ** 2
        squared_deviation_sum = np.square(negative_distances - typical.negative).sum()
        degrees_of_freedom = len(negative_distances) - 1 + PRIOR_VARIANCE_PAIR_COUNT
        variance = (squared_deviation_sum + PRIOR_VARIANCE_PAIR_COUNT * prior_variance) / degrees_of_freedom

        midpoint = (typical.negative + typical.return_visit) / 2
        separation = max(typical.negative - typical.return_visit, 1e-6)
        prior_shift = variance / separation * math.log(self.new_identity_prior_odds * person_count)
        return float(max(midpoint - prior_shift, typical.intra_visit))

    def _compute_typical_distances(self) -> _TypicalDistances:
        negative = float(np.mean(self.pairs.negative_distances))
        if len(self.pairs.positive_distances):
            intra_visit = min(float(np.median(self.pairs.positive_distances)), negative)
        else:
            intra_visit = negative / PRIOR_NEGATIVE_TO_POSITIVE_RATIO

        return_visit = intra_visit + self.return_distance_fraction * (negative - intra_visit)
        return _TypicalDistances(intra_visit, return_visit, negative)
