"""Cosine and Euclidean distances in NumPy: conversions between them, and distance matrices in bounded memory.

The cosine distance is 1 - cosine similarity. Between L2-normalised embeddings, the Euclidean distance is
sqrt(2 * cosine distance). A `metric` argument is `COSINE` or `EUCLIDEAN` of `vision.embeddings`.
"""

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from modelpack_reid.retrieval.embedding_view import EmbeddingView, FloatArray, IndexArray
from modelpack_reid.vision.embeddings import COSINE

TARGET_BLOCK_ELEMENTS = 2**24
"""The number of distances in one block of the matrix: 64 MB."""
MIN_EFFICIENT_BLOCK_ROWS = 256
"""A matrix product with fewer query rows is inefficient, so a block grows to this many, within the maximum size."""
MAX_BLOCK_ELEMENTS = 2**27
"""512 MB."""
GALLERY_TILE_ELEMENTS = 2**23
"""The number of gallery components that are converted to float32 at a time: 32 MB."""

_MIN_SQUARED_NORM = np.float32(1e-24)


def compute_cosine_distances(embeddings_a: NDArray[Any], embeddings_b: NDArray[Any]) -> NDArray[Any]:
    """Return the `[A, B]` cosine distances between L2-normalised `[A, dim]` and `[B, dim]` embeddings.

    Either argument may be a single `[dim]` vector, which removes its axis from the result.
    """
    distances: NDArray[Any] = 1 - embeddings_a @ embeddings_b.T
    return distances


def convert_similarity_to_distance(similarities: NDArray[Any], metric: str) -> NDArray[Any]:
    """Convert cosine similarities to the `metric` distances between L2-normalised embeddings."""
    cosine_distances = np.maximum(1 - similarities, 0)
    return cosine_distances if metric == COSINE else np.sqrt(2 * cosine_distances)


def convert_to_cosine_distance(distance: float | None, metric: str) -> float | None:
    """Convert a `metric` distance between L2-normalised embeddings to a cosine distance. None stays None."""
    if distance is None or metric == COSINE:
        return distance
    return distance**2 / 2


def compute_distances_to_embedding(embeddings: FloatArray, embedding: FloatArray, metric: str) -> FloatArray:
    """Return the distance of each of the `[N, dim]` embeddings to one; all L2-normalised for the cosine metric."""
    if metric == COSINE:
        return compute_cosine_distances(embeddings, embedding)
    distances: FloatArray = np.linalg.norm(embeddings - embedding, axis=1)
    return distances


class DistanceMatrix(Protocol):
    """A `[queries, gallery]` matrix of distances whose rows are computed on demand."""

    def compute_rows(self, query_indices: IndexArray) -> FloatArray:
        """Return a new `[query_indices, gallery]` array, which the caller may modify."""


class PairwiseDistances:
    """The cosine or Euclidean `DistanceMatrix` of embeddings of any norm. It copies neither set whole."""

    def __init__(self, queries: EmbeddingView, gallery: EmbeddingView, metric: str) -> None:
        self._queries = queries
        self._gallery = gallery
        self._is_cosine = metric == COSINE

        tile_rows = max(1, GALLERY_TILE_ELEMENTS // gallery.embedding_dim)
        self._tiles = [slice(start, start + tile_rows) for start in range(0, len(gallery), tile_rows)]
        self._gallery_squared_norms = np.concatenate(
            [compute_squared_norms(gallery.read_rows(tile)) for tile in self._tiles]
        )

    def compute_rows(self, query_indices: IndexArray, gallery_start: int = 0) -> FloatArray:
        """Return the distances from the queries at `query_indices` to the gallery from index `gallery_start` on."""
        queries = self._queries.read_rows(query_indices)
        query_squared_norms = compute_squared_norms(queries)[:, None]

        # Cosine: 1 - q.g / (|q| |g|). Euclidean: sqrt(|q|^2 - 2 q.g + |g|^2). The query's factor is applied first.
        query_factors = -_compute_inverse_norms(query_squared_norms) if self._is_cosine else -2
        scaled_queries = queries * query_factors

        block = np.empty((len(queries), len(self._gallery) - gallery_start), np.float32)
        for full_tile in self._tiles:
            if full_tile.stop <= gallery_start:
                continue
            tile = slice(max(full_tile.start, gallery_start), full_tile.stop)
            distances = block[:, tile.start - gallery_start : tile.stop - gallery_start]
            np.matmul(scaled_queries, self._gallery.read_rows(tile).T, out=distances)

            if self._is_cosine:
                distances *= _compute_inverse_norms(self._gallery_squared_norms[tile])
                distances += 1
            else:
                distances += self._gallery_squared_norms[tile]
                distances += query_squared_norms
                np.maximum(distances, 0, out=distances)
                np.sqrt(distances, out=distances)
        return block


def iterate_query_blocks(query_count: int, gallery_size: int) -> Iterator[IndexArray]:
    """Yield consecutive query indices, in blocks whose distances to the gallery fit in bounded memory."""
    preferred_rows = max(TARGET_BLOCK_ELEMENTS // gallery_size, MIN_EFFICIENT_BLOCK_ROWS)
    max_rows = max(MAX_BLOCK_ELEMENTS // gallery_size, 1)
    block_rows = min(preferred_rows, max_rows)
    for start in range(0, query_count, block_rows):
        yield np.arange(start, min(start + block_rows, query_count))


def compute_squared_norms(embeddings: FloatArray) -> FloatArray:
    """Return the squared L2 norm of each row of `embeddings`."""
    squared_norms: FloatArray = np.vecdot(embeddings, embeddings)
    return squared_norms


def _compute_inverse_norms(squared_norms: FloatArray) -> FloatArray:
    return np.reciprocal(np.sqrt(np.maximum(squared_norms, _MIN_SQUARED_NORM)))
