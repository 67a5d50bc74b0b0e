"""Sparse k-reciprocal re-ranking, against a dense implementation of the equations of Zhong et al. 2017."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from modelpack_reid.retrieval import distances
from modelpack_reid.retrieval.reranking import RerankedDistances
from tests.fixtures.embeddings import make_clustered_sets

K1 = 20
K2 = 6
LAMBDA = 0.3


def compute_reference_distances(queries, gallery):
    embeddings = np.concatenate([queries, gallery])
    original = cdist(embeddings, embeddings) ** 2
    original /= original.max(axis=1, keepdims=True)
    rankings = np.argsort(original, axis=1)

    def find_reciprocal_neighbors(index, k):
        return {neighbor for neighbor in rankings[index, : k + 1] if index in rankings[neighbor, : k + 1]}

    half_neighborhoods = [find_reciprocal_neighbors(index, K1 // 2) for index in range(len(embeddings))]
    encodings = np.zeros_like(original)
    for index in range(len(embeddings)):
        neighborhood = find_reciprocal_neighbors(index, K1)
        expanded_neighborhood = set(neighborhood)
        for neighbor in neighborhood:
            candidates = half_neighborhoods[neighbor]
            if 3 * len(candidates & neighborhood) > 2 * len(candidates):
                expanded_neighborhood |= candidates

        members = list(expanded_neighborhood)
        weights = np.exp(-original[index, members])
        encodings[index, members] = weights / weights.sum()
    encodings = encodings[rankings[:, :K2]].mean(axis=1)

    query_count = len(queries)
    query_encodings = encodings[:query_count, None]
    gallery_encodings = encodings[None, query_count:]
    intersections = np.minimum(query_encodings, gallery_encodings).sum(axis=2)
    unions = np.maximum(query_encodings, gallery_encodings).sum(axis=2)
    return (1 - LAMBDA) * (1 - intersections / unions) + LAMBDA * original[:query_count, query_count:]


@pytest.mark.parametrize(("gallery_size", "max_block_elements"), [(3, 10**6), (90, 10**6), (90, 700), (300, 40_000)])
def test_reranked_distances_match_dense_reference(gallery_size, max_block_elements, monkeypatch):
    monkeypatch.setattr(distances, "MAX_BLOCK_ELEMENTS", max_block_elements)
    monkeypatch.setattr(distances, "GALLERY_TILE_ELEMENTS", 200)
    queries, gallery = make_clustered_sets(seed=1, gallery_size=gallery_size)

    matrix = RerankedDistances(queries.embeddings, gallery.embeddings, "euclidean")

    expected = compute_reference_distances(queries.embeddings.matrix, gallery.embeddings.matrix)
    np.testing.assert_allclose(matrix.compute_rows(np.arange(len(queries))), expected, atol=1e-4)
