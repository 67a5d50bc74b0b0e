"""Appearance features of tracked people, computed on demand and cached on their crops."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from modelpack_reid.retrieval.distances import compute_cosine_distances
from modelpack_reid.tracking.color_histogram import compute_color_histograms
from modelpack_reid.tracking.types import AppearanceSample, Array
from modelpack_reid.vision.embeddings import l2_normalize
from modelpack_reid.vision.types import ImageArray

type Features = NDArray[np.float32]
type EncodeFunction = Callable[[Sequence[ImageArray]], Features]
"""Returns `[crops, dim]` unit vectors for RGB crops of any size."""

MAX_CROPS = 12
"""Number of crops that a tracklet or a track keeps."""
QUALITY_WEIGHT_OFFSET = 0.01
"""Keeps the weights of a mean feature positive when every crop has zero quality."""

PRIOR_NEGATIVE_PAIR_COUNT = 5
"""Weight of an encoder's initial negative distance, as a number of measured pairs."""
MAX_NEGATIVE_PAIR_COUNT = 200
"""Maximum weight of the past in the running mean of the negative distance."""
MIN_NEGATIVE_DISTANCE = 0.01
"""Lower bound of that running mean, which is used as a divisor."""
MIN_MATCH_NEGATIVE_DISTANCE = 0.2
"""Lower bound in `is_match`. Where everyone wears a uniform, the running mean is only the noise within one person."""


def subsample_crops(crops: Sequence[AppearanceSample], max_count: int = MAX_CROPS) -> list[AppearanceSample]:
    """Return at most `max_count` of the time-ordered `crops`, favouring high quality and even spacing."""
    kept = list(crops)
    while len(kept) > max_count:
        pair_scores = [
            (later.timestamp - earlier.timestamp) * min(earlier.quality, later.quality)
            for earlier, later in pairwise(kept)
        ]
        index = pair_scores.index(min(pair_scores))

        # Remove the lower-quality crop of the lowest-scoring adjacent pair.
        if kept[index + 1].quality < kept[index].quality:
            index += 1
        del kept[index]
    return kept


@dataclass
class AppearanceEncoder:
    """Computes one type of appearance feature, and estimates its cosine distance between different people.

    Attributes:
        name: Key of the cached feature in `AppearanceSample.features`.
        encode: Computes the features of a batch of crops.
        max_crop_count: Number of crops from which `encode_groups` computes the feature of one group.
        negative_distance: Running mean of the cosine distance between different people in this video.
        encoded_count: Number of crops that have been encoded.
    """

    name: str
    encode: EncodeFunction
    max_crop_count: int
    negative_distance: float
    encoded_count: int = field(default=0, init=False)
    _negative_pair_count: int = field(default=PRIOR_NEGATIVE_PAIR_COUNT, init=False)

    def encode_groups(self, groups: Sequence[Sequence[AppearanceSample]]) -> Features:
        """Return `[groups, dim]` unit vectors: the mean feature of the best crops of each group."""
        subsampled_groups = [subsample_crops(group, self.max_crop_count) for group in groups]
        self.encode_missing([crop for group in subsampled_groups for crop in group])
        return np.stack([self.compute_mean_feature(group) for group in subsampled_groups])

    def encode_missing(self, crops: Sequence[AppearanceSample]) -> None:
        """Compute and cache the feature of each crop that lacks it, in one batch."""
        missing = [crop for crop in crops if self.name not in crop.features]
        if not missing:
            return

        self.encoded_count += len(missing)
        features = self.encode([crop.image for crop in missing])
        for crop, feature in zip(missing, features, strict=True):
            crop.features[self.name] = feature

    def compute_mean_feature(self, crops: Sequence[AppearanceSample]) -> Features:
        """Return the L2-normalised, quality-weighted mean feature of `crops`, which must be encoded already."""
        weights = np.array([crop.quality + QUALITY_WEIGHT_OFFSET for crop in crops], np.float32)
        features = np.array([crop.features[self.name] for crop in crops])
        return l2_normalize(weights @ features)

    def is_match(
        self, crops_a: Sequence[AppearanceSample], crops_b: Sequence[AppearanceSample], max_distance_ratio: float
    ) -> bool:
        """Return whether two groups of crops are within `max_distance_ratio` times `negative_distance`."""
        feature_a, feature_b = self.encode_groups([crops_a, crops_b])
        max_distance = max_distance_ratio * max(self.negative_distance, MIN_MATCH_NEGATIVE_DISTANCE)
        return bool(compute_cosine_distances(feature_a, feature_b) <= max_distance)

    def update_negative_distance(self, distances: Array) -> None:
        """Add the cosine `distances` between people who were in view together to the running mean."""
        pair_count = self._negative_pair_count + len(distances)
        distance_sum = self._negative_pair_count * self.negative_distance + distances.sum()
        self.negative_distance = max(distance_sum / pair_count, MIN_NEGATIVE_DISTANCE)
        self._negative_pair_count = min(pair_count, MAX_NEGATIVE_PAIR_COUNT)


def create_color_encoder() -> AppearanceEncoder:
    """Create an encoder of colour histograms."""
    return AppearanceEncoder("color", compute_color_histograms, max_crop_count=MAX_CROPS, negative_distance=0.45)


def create_embedding_encoder(embed_crops: EncodeFunction) -> AppearanceEncoder:
    """Create an encoder of re-ID embeddings, for example from `Model.embed_crops`."""
    return AppearanceEncoder("embedding", embed_crops, max_crop_count=4, negative_distance=0.6)
