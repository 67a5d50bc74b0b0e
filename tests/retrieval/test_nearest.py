"""Tiled nearest-neighbour search."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from modelpack_reid.io.npz import read_npz
from modelpack_reid.retrieval import nearest
from modelpack_reid.retrieval.nearest import find_nearest_neighbors


@given(
    query_count=st.integers(1, 40),
    gallery_size=st.integers(1, 300),
    neighbor_count=st.integers(1, 12),
    is_worst_case_order=st.booleans(),
)
def test_tiled_search_matches_full_sort(query_count, gallery_size, neighbor_count, is_worst_case_order):
    rng = np.random.default_rng(gallery_size)
    queries = rng.normal(size=(query_count, 5))
    gallery = rng.normal(size=(gallery_size, 5))
    similarities = 1 - cdist(queries, gallery, "cosine")
    if is_worst_case_order:  # Every tile then replaces the first query's neighbours.
        order = np.argsort(similarities[0])
        gallery = gallery[order]
        similarities = similarities[:, order]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(nearest, "GALLERY_ROWS_PER_TILE", 16)
        patch.setattr(nearest, "QUERIES_PER_TILE", 7)
        neighbors = find_nearest_neighbors(queries, gallery, neighbor_count)

    expected_similarities = -np.sort(-similarities)[:, :neighbor_count]
    similarities_at_indices = np.take_along_axis(similarities, neighbors.indices, axis=1)
    np.testing.assert_allclose(neighbors.similarities, expected_similarities, atol=1e-5)
    np.testing.assert_allclose(neighbors.similarities, similarities_at_indices, atol=1e-5)


def test_search_allocates_neither_whole_gallery_nor_whole_similarity_matrix(tmp_path):
    embeddings = np.random.default_rng(0).standard_normal((200_000, 128), np.float32)
    query_indices = np.arange(0, len(embeddings), 400)
    queries = embeddings[query_indices]
    # The first array gives the embeddings a non-zero offset in the archive.
    np.savez(tmp_path / "gallery.npz", first=np.arange(3), embeddings=embeddings)

    tracemalloc.start()
    try:
        gallery = read_npz(tmp_path / "gallery.npz")["embeddings"]
        neighbors = find_nearest_neighbors(queries, gallery, neighbor_count=3)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    np.testing.assert_array_equal(neighbors.indices[:, 0], query_indices)
    assert peak_bytes < embeddings.nbytes / 2
