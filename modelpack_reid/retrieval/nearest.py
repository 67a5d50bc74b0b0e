"""Exact nearest-neighbour search by cosine similarity, one tile of the similarity matrix at a time."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from modelpack_reid.errors import UserError
from modelpack_reid.retrieval.distances import compute_squared_norms
from modelpack_reid.retrieval.embedding_view import FloatArray
from modelpack_reid.retrieval.topk import MAX_CANDIDATES_PER_RESULT, update_top_k
from modelpack_reid.vision.embeddings import l2_normalize

# A tile is 16 MB, so it stays in the CPU cache between the matrix product and the top-k selection.
QUERIES_PER_TILE = 1024
GALLERY_ROWS_PER_TILE = 4096

UNIT_NORM_TOLERANCE = 1e-5
"""Embeddings whose squared norms are all this close to 1 are not normalised again, which saves a copy."""


class NearestNeighbors(NamedTuple):
    """Gallery indices and their cosine similarities, both `[queries, neighbors]`, most similar first."""

    indices: NDArray[np.intp]
    similarities: FloatArray


def find_nearest_neighbors(queries: NDArray[Any], gallery: NDArray[Any], neighbor_count: int) -> NearestNeighbors:
    """Return the gallery rows with the highest cosine similarity to each query.

    Args:
        queries: `[queries, dim]` embeddings of any norm.
        gallery: `[gallery, dim]` embeddings of any norm. They are read in tiles, so may be memory-mapped.
        neighbor_count: Results per query; reduced to the gallery size if that is smaller.

    Raises:
        UserError: If an embedding contains NaN or infinity.
    """
    neighbor_count = min(neighbor_count, len(gallery))
    indices = np.zeros((len(queries), neighbor_count), np.intp)
    similarities = np.full((len(queries), neighbor_count), -np.inf, np.float32)

    queries = _ensure_normalized(queries)
    tile_width = max(GALLERY_ROWS_PER_TILE, MAX_CANDIDATES_PER_RESULT * neighbor_count)
    for gallery_start in range(0, len(gallery), tile_width):
        gallery_tile = _ensure_normalized(gallery[gallery_start : gallery_start + tile_width])
        for query_start in range(0, len(queries), QUERIES_PER_TILE):
            rows = slice(query_start, query_start + QUERIES_PER_TILE)
            update_top_k(queries[rows] @ gallery_tile.T, gallery_start, indices[rows], similarities[rows])
    return NearestNeighbors(indices, similarities)


def _ensure_normalized(embeddings: NDArray[Any]) -> FloatArray:
    """Return `embeddings` as L2-normalised, contiguous and aligned float32, copying them only if necessary."""
    embeddings = np.require(embeddings, np.float32, ("C_CONTIGUOUS", "ALIGNED"))
    squared_norms = compute_squared_norms(embeddings)
    if not np.isfinite(squared_norms).all():
        raise UserError("The embeddings contain NaN or infinity. Check the model that produced them.")

    is_normalized = np.abs(squared_norms - 1).max() < UNIT_NORM_TOLERANCE
    return embeddings if is_normalized else l2_normalize(embeddings)
