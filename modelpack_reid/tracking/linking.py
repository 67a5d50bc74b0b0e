"""Linking of tracklets across occlusions, by motion and appearance."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from modelpack_reid.retrieval.distances import compute_cosine_distances
from modelpack_reid.tracking.appearance import AppearanceEncoder
from modelpack_reid.tracking.config import TrackerConfig
from modelpack_reid.tracking.matching import compute_group_maxima
from modelpack_reid.tracking.motion import MAX_OVERLAP_SECONDS, MotionModel
from modelpack_reid.tracking.tracklets import TrackCandidate
from modelpack_reid.tracking.types import Array
from modelpack_reid.vision.types import Box

HALF_WEIGHT_CROP_QUALITY = 1.0
"""The summed crop quality at which an appearance feature gets half of its weight."""
MAX_DISTANCE_RATIO = 1.25
"""Appearance distances are clipped at this multiple of the mean negative distance."""
PASS_LOG_ODDS_RANGE = 0.5
"""A pass merges only links within these log-odds of the best, since each merge changes the odds of adjacent links."""
MAX_CALIBRATION_CANDIDATES = 64
"""Number of candidates per round whose pairs are compared to estimate the negative distance."""


class AppearanceAffinity:
    """The term that one appearance feature adds to the log-odds of a link.

    Args:
        encoder: Computes the feature.
        weight: Change in log-odds per unit of distance ratio: the distance divided by the mean negative distance.
        neutral_ratio: The distance ratio at which the term is zero.

    Attributes:
        max_gain: Upper bound of the term.
        max_loss: Upper bound of its negative.
    """

    def __init__(self, encoder: AppearanceEncoder, weight: float, neutral_ratio: float) -> None:
        self.max_gain = weight * neutral_ratio
        self.max_loss = weight * (MAX_DISTANCE_RATIO - neutral_ratio)
        self._encoder = encoder
        self._weight = weight
        self._neutral_ratio = neutral_ratio
        self._features: dict[TrackCandidate, Array] = {}

    def compute_log_odds(self, predecessors: Sequence[TrackCandidate], successors: Sequence[TrackCandidate]) -> Array:
        """Return the term for each pair. Features are cached until `finish_round`."""
        if not predecessors:
            return np.zeros(0)
        self._encode_candidates([*predecessors, *successors])

        pairs = list(zip(predecessors, successors, strict=True))
        features = self._features
        distances = np.array([compute_cosine_distances(features[first], features[second]) for first, second in pairs])
        quality = np.array([min(first.total_crop_quality, second.total_crop_quality) for first, second in pairs])
        distance_ratios = np.minimum(distances / self._encoder.negative_distance, MAX_DISTANCE_RATIO)
        log_odds = self._weight * (self._neutral_ratio - distance_ratios)
        return np.asarray(log_odds * quality / (quality + HALF_WEIGHT_CROP_QUALITY))

    def finish_round(self, candidates: Sequence[TrackCandidate]) -> None:
        """Update the encoder's negative distance from the `candidates` that overlap in time, and clear the cache."""
        encoded = [candidate for candidate in candidates if candidate in self._features]
        stride = 1 + len(encoded) // MAX_CALIBRATION_CANDIDATES
        encoded = encoded[::stride]

        if len(encoded) > 1:
            features = np.array([self._features[candidate] for candidate in encoded])
            starts = np.array([candidate.start_time for candidate in encoded])
            ends = np.array([candidate.end_time for candidate in encoded])
            overlap_seconds = np.minimum(ends, ends[:, None]) - np.maximum(starts, starts[:, None])
            is_negative_pair = np.triu(overlap_seconds > MAX_OVERLAP_SECONDS, k=1)
            self._encoder.update_negative_distance(compute_cosine_distances(features, features)[is_negative_pair])
        self._features.clear()

    def _encode_candidates(self, candidates: Sequence[TrackCandidate]) -> None:
        missing = [candidate for candidate in dict.fromkeys(candidates) if candidate not in self._features]
        if missing:
            features = self._encoder.encode_groups([candidate.crops for candidate in missing])
            self._features.update(zip(missing, features, strict=True))


@dataclass
class LinkTable:
    """The proposed links of one round. Each array has one entry per link.

    Attributes:
        candidate_count: Number of candidates at the start of the round.
        predecessors: Candidate index of the earlier side.
        successors: Candidate index of the later side.
        log_odds: Until a link `is_embedded`, this includes the maximum gain of the embedding term.
        is_embedded: Whether `log_odds` includes the computed embedding term.
        is_stale: Whether `log_odds` must be recomputed.
    """

    candidate_count: int
    predecessors: Array
    successors: Array
    log_odds: Array
    is_embedded: Array
    is_stale: Array

    @classmethod
    def create_unscored(cls, candidate_count: int, predecessors: Array, successors: Array) -> "LinkTable":
        """Create a table in which every link is stale."""
        return cls(
            candidate_count,
            predecessors,
            successors,
            log_odds=np.zeros(len(successors)),
            is_embedded=np.zeros(len(successors), bool),
            is_stale=np.ones(len(successors), bool),
        )

    def __len__(self) -> int:
        return len(self.log_odds)

    def select_dominant(self) -> Array:
        """Return a mask of the links with positive log-odds that outrank every other link of both their candidates."""
        ranks = np.argsort(np.argsort(self.log_odds, kind="stable"))
        endpoints = np.concatenate([self.predecessors, self.successors])
        best_ranks = compute_group_maxima(endpoints, np.tile(ranks, 2), self.candidate_count)
        is_best = (ranks == best_ranks[self.predecessors]) & (ranks == best_ranks[self.successors])

        min_log_odds = max(self.log_odds.max() - PASS_LOG_ODDS_RANGE, 0)
        return np.asarray(is_best & (self.log_odds > min_log_odds))

    def compute_competing_log_odds(self, is_selected: Array) -> Array:
        """Return, per link, the best log-odds of an unselected link with the same tail or head, and at least 0."""
        unselected_log_odds = np.where(is_selected, 0, self.log_odds)
        tail_maxima = compute_group_maxima(self.predecessors, unselected_log_odds, self.candidate_count)
        head_maxima = compute_group_maxima(self.successors, unselected_log_odds, self.candidate_count)
        return np.asarray(np.maximum(tail_maxima[self.predecessors], head_maxima[self.successors]))

    def apply_merges(self, kept_indices: Array, absorbed_indices: Array) -> None:
        """Remove the links of the joined endpoints, and mark the other links of the merged candidates as stale.

        A merged candidate keeps the index of its first part, and takes over the outgoing links of its second.
        """
        is_remaining = ~np.isin(self.predecessors, kept_indices) & ~np.isin(self.successors, absorbed_indices)
        new_indices = np.arange(self.candidate_count)
        new_indices[absorbed_indices] = kept_indices

        self.predecessors = new_indices[self.predecessors[is_remaining]]
        self.successors = self.successors[is_remaining]
        self.log_odds = self.log_odds[is_remaining]
        self.is_embedded = self.is_embedded[is_remaining]
        self.is_stale = np.isin(self.predecessors, kept_indices) | np.isin(self.successors, kept_indices)


class TrackletLinker:
    """Merges tracklets greedily by the log-odds that they are one person.

    Each pass merges all pairs that are the best link of both their candidates, and rescores the affected links.
    Embeddings are expensive, so a link is credited with the maximum gain of the embedding term until it is selected.
    It is embedded only then, and only if the result could reject it or rank it below a competing link.
    """

    def __init__(
        self,
        view: Box,
        config: TrackerConfig,
        color_encoder: AppearanceEncoder,
        embedding_encoder: AppearanceEncoder | None,
    ) -> None:
        self._view = view
        self._config = config
        self._color_affinity = AppearanceAffinity(color_encoder, config.color_weight, config.color_neutral_ratio)
        self._embedding_affinity = None
        if embedding_encoder is not None:
            self._embedding_affinity = AppearanceAffinity(
                embedding_encoder, config.embedding_weight, config.embedding_neutral_ratio
            )

    def link_candidates(
        self, tracks: Sequence[TrackCandidate], unlinked: Sequence[TrackCandidate]
    ) -> list[TrackCandidate]:
        """Run one round of linking.

        Args:
            tracks: The existing tracks, which can be extended only at their end.
            unlinked: The tracklets that belong to no track yet.

        Returns:
            The merged candidates, and those that were not linked.
        """
        candidates = dict(enumerate([*tracks, *unlinked]))
        motion_model = MotionModel(list(candidates.values()), len(tracks), self._view, self._config)
        links = LinkTable.create_unscored(len(candidates), *motion_model.propose_links())

        while len(links):
            self._score_stale_links(links, candidates, motion_model)
            is_selected = links.select_dominant()
            if not is_selected.any():
                break

            # A link whose score has just changed must be selected again in a later pass.
            is_selected &= ~self._embed_ambiguous_links(links, candidates, is_selected)

            kept_indices = links.predecessors[is_selected]
            absorbed_indices = links.successors[is_selected]
            for kept, absorbed in zip(kept_indices.tolist(), absorbed_indices.tolist(), strict=True):
                candidates[kept] = TrackCandidate(candidates[kept].tracklets + candidates.pop(absorbed).tracklets)
                motion_model.set_candidate(kept, candidates[kept])
            links.apply_merges(kept_indices, absorbed_indices)

        linked = list(candidates.values())
        self._color_affinity.finish_round(linked)
        if self._embedding_affinity is not None:
            self._embedding_affinity.finish_round(linked)
        return linked

    def _score_stale_links(
        self, links: LinkTable, candidates: Mapping[int, TrackCandidate], motion_model: MotionModel
    ) -> None:
        """Score by motion, and also by colour where the result could be positive."""
        is_stale = links.is_stale
        max_embedding_gain = self._embedding_affinity.max_gain if self._embedding_affinity else 0
        motion_log_odds = motion_model.compute_log_odds(links.predecessors[is_stale], links.successors[is_stale])
        links.log_odds[is_stale] = motion_log_odds + max_embedding_gain
        links.is_embedded[is_stale] = False

        is_feasible = is_stale & (links.log_odds + self._color_affinity.max_gain > 0)
        links.log_odds[is_feasible] += _score_appearance(self._color_affinity, links, candidates, is_feasible)

    def _embed_ambiguous_links(
        self, links: LinkTable, candidates: Mapping[int, TrackCandidate], is_selected: Array
    ) -> Array:
        """Compute the embedding term of the selected links that it could overturn, and return their mask."""
        affinity = self._embedding_affinity
        if affinity is None:
            return np.zeros(len(links), bool)

        worst_case_log_odds = links.log_odds - affinity.max_gain - affinity.max_loss
        can_be_overturned = worst_case_log_odds <= links.compute_competing_log_odds(is_selected)
        is_ambiguous = is_selected & ~links.is_embedded & can_be_overturned

        links.log_odds[is_ambiguous] += _score_appearance(affinity, links, candidates, is_ambiguous) - affinity.max_gain
        links.is_embedded |= is_ambiguous
        return np.asarray(is_ambiguous)


def _score_appearance(
    affinity: AppearanceAffinity, links: LinkTable, candidates: Mapping[int, TrackCandidate], mask: Array
) -> Array:
    """Return the term of `affinity` for the links in `mask`."""
    predecessors = [candidates[index] for index in links.predecessors[mask].tolist()]
    successors = [candidates[index] for index in links.successors[mask].tolist()]
    return affinity.compute_log_odds(predecessors, successors)
