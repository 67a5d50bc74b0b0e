"""Rank-k, mAP, mINP and AUC, against scikit-learn and SciPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.metrics import average_precision_score, roc_auc_score

from modelpack_reid.evaluation import ranking
from modelpack_reid.evaluation.ranking import evaluate_ranking
from modelpack_reid.retrieval import distances
from modelpack_reid.vision.embeddings import DISTANCE_METRICS
from tests.fixtures.embeddings import make_clustered_sets


@given(seed=st.integers(0, 10**6), metric=st.sampled_from(DISTANCE_METRICS))
def test_ranking_metrics_match_scikit_learn(seed, metric):
    queries, gallery = make_clustered_sets(seed)
    distance_matrix = cdist(queries.embeddings.matrix, gallery.embeddings.matrix, metric)
    is_same_identity = queries.labels.identities[:, None] == gallery.labels.identities
    is_same_camera = queries.labels.cameras[:, None] == gallery.labels.cameras
    is_valid_pair = ~(is_same_identity & is_same_camera)

    average_precisions = []
    match_ranks = []
    for query_index, is_valid in enumerate(is_valid_pair):
        is_match = is_same_identity[query_index, is_valid]
        row = distance_matrix[query_index, is_valid]
        average_precisions.append(average_precision_score(is_match, -row))
        match_ranks.append(1 + np.flatnonzero(is_match[np.argsort(row)]))
    expected_auc = roc_auc_score(is_same_identity[is_valid_pair], -distance_matrix[is_valid_pair])

    metrics = evaluate_ranking(queries, gallery, metric).metrics

    assert metrics["map"] == pytest.approx(np.mean(average_precisions))
    assert metrics["auc"] == pytest.approx(expected_auc, abs=1e-4)
    assert metrics["rank5"] == pytest.approx(np.mean([ranks[0] <= 5 for ranks in match_ranks]))
    assert metrics["minp"] == pytest.approx(np.mean([len(ranks) / ranks[-1] for ranks in match_ranks]))


def test_ranking_with_small_blocks_and_sampled_pairs_matches_exact_result(monkeypatch):
    queries, gallery = make_clustered_sets(seed=0, query_count=200, gallery_size=400)
    exact_result = evaluate_ranking(queries, gallery)

    monkeypatch.setattr(distances, "MAX_BLOCK_ELEMENTS", 3000)
    monkeypatch.setattr(distances, "GALLERY_TILE_ELEMENTS", 500)
    monkeypatch.setattr(ranking, "MAX_SAMPLED_PAIRS", 5000)
    bounded_result = evaluate_ranking(queries, gallery)

    assert bounded_result.metrics == pytest.approx(exact_result.metrics, abs=2e-3)
    assert len(bounded_result.pairs.negative_distances) <= 5000
    assert bounded_result.pairs.select_threshold() == pytest.approx(exact_result.pairs.select_threshold(), abs=0.05)
