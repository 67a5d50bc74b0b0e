"""Ranking metrics in bounded memory: CMC Rank-k, mAP, and mINP (Ye et al. 2021)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from modelpack_reid.evaluation.embeddings import EmbeddingSet
from modelpack_reid.evaluation.evaluator import Metrics
from modelpack_reid.evaluation.matching import DISTRACTOR_IDENTITY, UNKNOWN_CAMERA, MatchIndex
from modelpack_reid.evaluation.verification import VerificationPairs
from modelpack_reid.retrieval.distances import DistanceMatrix, PairwiseDistances, iterate_query_blocks
from modelpack_reid.retrieval.embedding_view import FloatArray, IndexArray
from modelpack_reid.retrieval.reranking import RerankedDistances
from modelpack_reid.vision.embeddings import COSINE

REPORTED_RANKS = (1, 5, 10)
MAX_SAMPLED_PAIRS = 1_000_000
"""The limit on stored positive pairs, and on stored negative pairs. Above it, pairs are sampled with a stride."""
SAMPLING_OFFSET_MULTIPLIER = 2_654_435_761
"""A prime that spreads the queries' sampling offsets over the stride, even if there are fewer queries than that."""


@dataclass(frozen=True)
class QueryScores:
    """One value per scored query, which is a query that has a valid match.

    Attributes:
        query_indices: The indices of the scored queries in the query set.
        first_match_ranks: The 1-based rank of the closest valid match.
        average_precisions: The AP.
        inverse_negative_penalties: The INP, which is the precision at the rank of the farthest valid match.
    """

    query_indices: IndexArray
    first_match_ranks: IndexArray
    average_precisions: NDArray[np.float64]
    inverse_negative_penalties: NDArray[np.float64]


@dataclass(frozen=True)
class RankingResult:
    """The `reid` section of metrics.json in `metrics`, with the inputs and intermediate results for the report."""

    metrics: Metrics
    queries: EmbeddingSet
    gallery: EmbeddingSet
    match_index: MatchIndex
    distances: DistanceMatrix
    query_scores: QueryScores
    pairs: VerificationPairs


class _PairSampler:
    """Collects a strided sample of the distances of positive and negative pairs, one query at a time."""

    def __init__(self, positive_pair_count: int, negative_pair_count: int) -> None:
        self._positive_stride = 1 + positive_pair_count // MAX_SAMPLED_PAIRS
        self._negative_stride = 1 + negative_pair_count // MAX_SAMPLED_PAIRS
        self._positives: list[FloatArray] = []
        self._negatives: list[FloatArray] = []

    def add_query(self, positives: FloatArray, hard_negatives: FloatArray, negative_row: FloatArray) -> None:
        """Sample the pairs of one query.

        Args:
            positives: The ascending distances of its valid matches.
            hard_negatives: The ascending negative distances up to the largest of `positives`. They are sampled in
                this order, which gives a lower variance than gallery order.
            negative_row: Its distances to the whole gallery, with infinity for its own identity.
        """
        query_count = len(self._positives)
        positive_offset = query_count % self._positive_stride
        # A view would keep all of `positives` in memory.
        self._positives.append(positives[positive_offset :: self._positive_stride].copy())

        negative_offset = query_count * SAMPLING_OFFSET_MULTIPLIER % self._negative_stride
        sampled_hard_negatives = hard_negatives[negative_offset :: self._negative_stride]
        sampled_row = negative_row[negative_offset :: self._negative_stride]
        sampled_easy_negatives = sampled_row[(sampled_row > positives[-1]) & (sampled_row < np.inf)]
        self._negatives.append(np.concatenate([sampled_hard_negatives, sampled_easy_negatives]))

    def build_pairs(self) -> VerificationPairs:
        """Return the sampled pairs of all queries."""
        return VerificationPairs(
            positive_distances=np.sort(np.concatenate(self._positives)),
            negative_distances=np.sort(np.concatenate(self._negatives)),
            negative_weight=self._negative_stride / self._positive_stride,
        )


def evaluate_ranking(
    queries: EmbeddingSet, gallery: EmbeddingSet, metric: str = COSINE, *, use_reranking: bool = False
) -> RankingResult:
    """Rank the gallery for each query, and compute the metrics. A negative that ties with a match ranks before it.

    Raises:
        UserError: If no query has a valid match.
    """
    match_index = MatchIndex(queries.labels, gallery.labels)
    matrix_type = RerankedDistances if use_reranking else PairwiseDistances
    distances: DistanceMatrix = matrix_type(queries.embeddings, gallery.embeddings, metric)

    negative_pair_count = len(queries) * len(gallery) - match_index.positive_pair_count
    pair_sampler = _PairSampler(match_index.positive_pair_count, negative_pair_count)
    query_scores = _score_queries(_iterate_rows(distances, len(queries), len(gallery)), match_index, pair_sampler)
    pairs = pair_sampler.build_pairs()

    scored_count = len(query_scores.query_indices)
    identities = np.union1d(queries.labels.identities, gallery.labels.identities)
    cameras = np.union1d(queries.labels.cameras, gallery.labels.cameras)
    metrics = {
        **{f"rank{rank}": float(np.mean(query_scores.first_match_ranks <= rank)) for rank in REPORTED_RANKS},
        "map": float(query_scores.average_precisions.mean()),
        "minp": float(query_scores.inverse_negative_penalties.mean()),
        "auc": pairs.compute_auc(),
        "queries": scored_count,
        "gallery": len(gallery),
        "unscored_queries": len(queries) - scored_count,
        "identities": int(np.sum(identities != DISTRACTOR_IDENTITY)),
        "cameras": int(np.sum(cameras != UNKNOWN_CAMERA)),
        "protocol": match_index.protocol,
        "distance": metric,
        "reranked": use_reranking,
    }
    return RankingResult(metrics, queries, gallery, match_index, distances, query_scores, pairs)


def _iterate_rows(distances: DistanceMatrix, query_count: int, gallery_size: int) -> Iterator[FloatArray]:
    for query_indices in iterate_query_blocks(query_count, gallery_size):
        yield from distances.compute_rows(query_indices)


def _score_queries(
    distance_rows: Iterator[FloatArray], match_index: MatchIndex, pair_sampler: _PairSampler
) -> QueryScores:
    """Score each query from its row of distances, which is overwritten, and add its pairs to `pair_sampler`.

    The metrics depend only on the ranks of the matches, so only the distances up to the farthest match are sorted.
    """
    query_indices = []
    first_match_ranks = []
    average_precisions = []
    inverse_negative_penalties = []

    for query_index, row in enumerate(distance_rows):
        matches = match_index.find_valid_matches(query_index)
        if not len(matches):
            continue

        positives = np.sort(row[matches])
        row[match_index.find_same_identity(query_index)] = np.inf
        hard_negatives = np.sort(row[row <= positives[-1]])
        pair_sampler.add_query(positives, hard_negatives, row)

        match_counts = np.arange(1, len(positives) + 1)
        match_ranks = match_counts + np.searchsorted(hard_negatives, positives, side="right")
        precisions = match_counts / match_ranks

        query_indices.append(query_index)
        first_match_ranks.append(match_ranks[0])
        average_precisions.append(precisions.mean())
        inverse_negative_penalties.append(precisions[-1])

    return QueryScores(
        query_indices=np.array(query_indices),
        first_match_ranks=np.array(first_match_ranks),
        average_precisions=np.array(average_precisions),
        inverse_negative_penalties=np.array(inverse_negative_penalties),
    )
