"""Distance matrices and conversions, against SciPy."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from modelpack_reid.retrieval import distances
from modelpack_reid.retrieval.distances import (
    PairwiseDistances,
    compute_cosine_distances,
    convert_similarity_to_distance,
    convert_to_cosine_distance,
)
from modelpack_reid.retrieval.embedding_view import EmbeddingView
from modelpack_reid.vision.embeddings import DISTANCE_METRICS, l2_normalize


@pytest.fixture
def embeddings():
    return np.random.default_rng(0).normal(size=(20, 6))


@pytest.mark.parametrize("metric", DISTANCE_METRICS)
@pytest.mark.parametrize("gallery_start", [0, 4])
def test_pairwise_distances_match_scipy_across_tiles(embeddings, metric, gallery_start, monkeypatch):
    monkeypatch.setattr(distances, "GALLERY_TILE_ELEMENTS", 3 * embeddings.shape[1])
    query_indices = np.array([0, 2, 4])
    gallery_indices = np.arange(1, 20, 2)
    matrix = PairwiseDistances(EmbeddingView(embeddings), EmbeddingView(embeddings, gallery_indices), metric)

    rows = matrix.compute_rows(query_indices, gallery_start)

    expected = cdist(embeddings[query_indices], embeddings[gallery_indices[gallery_start:]], metric)
    np.testing.assert_allclose(rows, expected, atol=1e-5)


@pytest.mark.parametrize("metric", DISTANCE_METRICS)
def test_distance_conversions_match_scipy(embeddings, metric):
    first, second = np.split(l2_normalize(embeddings), 2)
    expected_distances = cdist(first, second, metric)
    expected_cosine_distances = cdist(first, second, "cosine")

    np.testing.assert_allclose(compute_cosine_distances(first, second), expected_cosine_distances)
    np.testing.assert_allclose(convert_similarity_to_distance(first @ second.T, metric), expected_distances)
    assert convert_to_cosine_distance(expected_distances[0, 0], metric) == pytest.approx(
        expected_cosine_distances[0, 0]
    )
    assert convert_to_cosine_distance(None, metric) is None
