"""Re-identification evaluation of a model: it embeds crops, and ranks the gallery for each query."""

from collections.abc import Hashable, Sequence

import numpy as np

from modelpack_reid.data.datasets import describe_samples
from modelpack_reid.data.samples import RetrievalRole, Sample
from modelpack_reid.errors import UserError
from modelpack_reid.evaluation.embeddings import EmbeddingSet
from modelpack_reid.evaluation.evaluator import (
    DEFAULT_SCORING_OPTIONS,
    CalibrationResult,
    ScoringOptions,
    SectionResult,
)
from modelpack_reid.evaluation.matching import DISTRACTOR_IDENTITY, UNKNOWN_CAMERA, MatchIndex, RetrievalLabels
from modelpack_reid.evaluation.ranking import RankingResult, evaluate_ranking
from modelpack_reid.inference.model import Model
from modelpack_reid.retrieval.embedding_view import EmbeddingView, FloatArray, IndexArray

MAX_IMPLICIT_QUERIES = 5000
"""If a dataset defines no queries, every crop with an identity is one, subsampled evenly to at most this many."""


class ReidEvaluator:
    """The `Evaluator` of an embedder, on crops with identities."""

    primary_metric = "map"

    def __init__(self, crops: Sequence[Sample], split: str) -> None:
        self.split = split
        self._crops = crops
        self._query_indices = _select_query_indices(crops)
        self._gallery_indices = np.flatnonzero([crop.role != RetrievalRole.QUERY for crop in crops])
        self._labels = RetrievalLabels(
            identities=_encode_labels([crop.identity for crop in crops], missing_value=DISTRACTOR_IDENTITY),
            cameras=_encode_labels([crop.camera for crop in crops], missing_value=UNKNOWN_CAMERA),
            image_ids=_encode_labels([crop.fingerprint for crop in crops]),
        )

        try:
            match_index = MatchIndex(self._labels[self._query_indices], self._labels[self._gallery_indices])
        except UserError as error:
            raise UserError(f"In the {split} split: {error}") from error
        self._protocol = match_index.protocol

    def __str__(self) -> str:
        return f"{describe_samples(self._crops)}; protocol: {self._protocol}"

    def calibrate(self, model: Model) -> CalibrationResult:
        """Compute the ranking metrics, and select the same-person threshold."""
        result = self._embed_and_rank(model, DEFAULT_SCORING_OPTIONS)
        return CalibrationResult(result.metrics, {"threshold": result.pairs.select_threshold()})

    def evaluate(self, model: Model, options: ScoringOptions) -> SectionResult[RankingResult]:
        """Compute the ranking metrics; and TAR and FAR, if the model has a threshold for the distance in use."""
        result = self._embed_and_rank(model, options)
        metrics = dict(result.metrics)

        threshold = model.card.threshold
        is_calibrated_distance = options.distance in (None, model.card.distance) and not options.use_reranking
        if threshold is not None and is_calibrated_distance:
            metrics["threshold"] = threshold
            metrics |= result.pairs.compute_accept_rates(threshold)
        return SectionResult(metrics, result)

    def _embed_and_rank(self, model: Model, options: ScoringOptions) -> RankingResult:
        embeddings = model.embed([crop.image_source for crop in self._crops], flip=options.use_flip_average)
        queries = self._create_embedding_set(embeddings, self._query_indices)
        gallery = self._create_embedding_set(embeddings, self._gallery_indices)
        metric = options.distance or model.card.distance
        return evaluate_ranking(queries, gallery, metric, use_reranking=options.use_reranking)

    def _create_embedding_set(self, embeddings: FloatArray, crop_indices: IndexArray) -> EmbeddingSet:
        image_sources = [self._crops[index].image_source for index in crop_indices.tolist()]
        return EmbeddingSet(EmbeddingView(embeddings, crop_indices), self._labels[crop_indices], image_sources)


def _select_query_indices(crops: Sequence[Sample]) -> IndexArray:
    explicit_queries = np.flatnonzero([crop.role == RetrievalRole.QUERY for crop in crops])
    if len(explicit_queries):
        return explicit_queries

    candidates = np.flatnonzero([crop.identity is not None for crop in crops])
    stride = 1 + len(candidates) // (MAX_IMPLICIT_QUERIES + 1)
    return candidates[::stride]


def _encode_labels(labels: Sequence[Hashable], missing_value: int = -1) -> IndexArray:
    """Map each distinct label to a positive integer, and None to `missing_value`."""
    codes: dict[Hashable, int] = {None: missing_value}
    return np.array([codes.setdefault(label, len(codes)) for label in labels], np.int64)
