"""k-reciprocal re-ranking (Zhong et al. 2017) on sparse matrices, so that memory is linear in the image count."""

import numpy as np
from scipy import sparse

from modelpack_reid.retrieval.distances import PairwiseDistances, compute_distances_to_embedding, iterate_query_blocks
from modelpack_reid.retrieval.embedding_view import EmbeddingView, FloatArray, IndexArray
from modelpack_reid.retrieval.topk import update_top_k
from modelpack_reid.vision.embeddings import COSINE, l2_normalize

NEIGHBOR_COUNT = 20
"""k1 in the paper: the size of the k-reciprocal neighbourhood."""
QUERY_EXPANSION_COUNT = 6
"""k2 in the paper: the number of encodings that local query expansion averages."""
ORIGINAL_DISTANCE_WEIGHT = 0.3
"""Lambda in the paper. The Jaccard distance has the remaining weight."""

MIN_DISTANCE_SCALE = 1e-6
"""Prevents a division by zero if all embeddings are equal."""


class RerankedDistances:
    """The `DistanceMatrix` that mixes the original distance with the Jaccard distance of k-reciprocal encodings.

    Each original distance is divided by the image's maximum distance to any query or gallery image, and squared.
    """

    def __init__(self, queries: EmbeddingView, gallery: EmbeddingView, metric: str) -> None:
        embeddings = np.concatenate([queries.read_rows(), gallery.read_rows()])
        if metric == COSINE:
            embeddings = l2_normalize(embeddings)

        neighbor_indices, max_distances = _find_neighbors(embeddings, metric)
        self._max_distances = max_distances
        self._encodings = _compute_encodings(embeddings, neighbor_indices, max_distances, metric)
        self._gallery_encodings = self._encodings[len(queries) :].tocsc()
        self._original_distances = PairwiseDistances(queries, gallery, metric)

    def compute_rows(self, query_indices: IndexArray) -> FloatArray:
        """Return the `[query_indices, gallery]` re-ranked distances."""
        block = self._original_distances.compute_rows(query_indices)
        for query_index, row in zip(query_indices, block, strict=True):
            original = (row / self._max_distances[query_index]) ** 2
            jaccard = self._compute_jaccard_distances(query_index)
            row[:] = ORIGINAL_DISTANCE_WEIGHT * original + (1 - ORIGINAL_DISTANCE_WEIGHT) * jaccard
        return block

    def _compute_jaccard_distances(self, query_index: int) -> FloatArray:
        entries = _get_row_entries(self._encodings, query_index)
        gallery_columns = self._gallery_encodings[:, self._encodings.indices[entries]]
        query_weights = np.repeat(self._encodings.data[entries], np.diff(gallery_columns.indptr))

        min_weights = np.minimum(gallery_columns.data, query_weights)
        intersections = np.bincount(gallery_columns.indices, min_weights, minlength=gallery_columns.shape[0])
        unions = 2 - intersections  # Each encoding sums to 1.
        return 1 - intersections / unions


def _find_neighbors(embeddings: FloatArray, metric: str) -> tuple[IndexArray, FloatArray]:
    """Return each image's nearest images in order, starting with itself, and its maximum distance to any image.

    The distance matrix is symmetric, so only the upper triangle is computed. Each block of it is read both by rows
    and by columns.
    """
    image_count = len(embeddings)
    neighbor_count = min(NEIGHBOR_COUNT + 1, image_count)
    view = EmbeddingView(embeddings)
    distances = PairwiseDistances(view, view, metric)

    max_distances = np.full(image_count, MIN_DISTANCE_SCALE, np.float32)
    neighbor_indices = np.zeros((image_count, neighbor_count), np.int64)
    neighbor_scores = np.full((image_count, neighbor_count), -np.inf, np.float32)
    for rows in iterate_query_blocks(image_count, image_count):
        start = rows[0]
        stop = rows[-1] + 1
        block = distances.compute_rows(rows, gallery_start=start)
        np.maximum(max_distances[start:stop], block.max(axis=1), out=max_distances[start:stop])
        np.maximum(max_distances[start:], block.max(axis=0), out=max_distances[start:])

        # Scores are negated distances. A positive score on the diagonal ranks each image before its duplicates.
        np.negative(block, out=block)
        np.fill_diagonal(block, 1)
        update_top_k(block, start, neighbor_indices[start:stop], neighbor_scores[start:stop])
        update_top_k(block[:, len(rows) :].T, start, neighbor_indices[stop:], neighbor_scores[stop:])
    return neighbor_indices, max_distances


def _compute_encodings(
    embeddings: FloatArray, neighbor_indices: IndexArray, max_distances: FloatArray, metric: str
) -> sparse.csr_array:
    """Return `[images, images]` k-reciprocal encodings: weights on each image's neighbours, which sum to 1."""
    encodings = _compute_expanded_neighborhoods(neighbor_indices)
    for image_index, embedding in enumerate(embeddings):
        entries = _get_row_entries(encodings, image_index)
        distances = compute_distances_to_embedding(embeddings[encodings.indices[entries]], embedding, metric)
        weights = np.exp(-((distances / max_distances[image_index]) ** 2))
        encodings.data[entries] = weights / weights.sum()

    # Local query expansion: average the encodings of each image's nearest neighbours.
    expansion_indices = neighbor_indices[:, :QUERY_EXPANSION_COUNT]
    encoding_sums = _build_adjacency(expansion_indices) @ encodings
    return (encoding_sums / expansion_indices.shape[1]).tocsr()


def _compute_expanded_neighborhoods(neighbor_indices: IndexArray) -> sparse.csr_array:
    """Return a matrix whose non-zero entries are each image's expanded k-reciprocal neighbours.

    A neighbour adds its own (k / 2)-reciprocal neighbours if more than two thirds of them are in the set already.
    """
    neighborhoods = _build_reciprocal_adjacency(neighbor_indices)
    half_neighborhoods = _build_reciprocal_adjacency(neighbor_indices[:, : NEIGHBOR_COUNT // 2 + 1])

    # Entry (i, j) is the size of the intersection of i's neighbourhood and its neighbour j's half neighbourhood.
    overlaps = (neighborhoods @ half_neighborhoods).multiply(neighborhoods).tocsr()
    half_sizes = half_neighborhoods.sum(axis=1)[overlaps.indices]

    expanding_neighbors = overlaps
    expanding_neighbors.data = (3 * overlaps.data > 2 * half_sizes).astype(np.float32)
    expanding_neighbors.eliminate_zeros()
    return (neighborhoods + expanding_neighbors @ half_neighborhoods).tocsr()


def _build_adjacency(neighbor_indices: IndexArray) -> sparse.csr_array:
    """Return the `[images, images]` matrix that is 1 at (i, j) if j is in `neighbor_indices[i]`."""
    image_count, neighbor_count = neighbor_indices.shape
    rows = np.repeat(np.arange(image_count), neighbor_count)
    values = np.ones(neighbor_indices.size, np.float32)
    return sparse.csr_array((values, (rows, neighbor_indices.ravel())), shape=(image_count, image_count))


def _build_reciprocal_adjacency(neighbor_indices: IndexArray) -> sparse.csr_array:
    """Return the matrix that is 1 at (i, j) if i and j are neighbours of each other."""
    adjacency = _build_adjacency(neighbor_indices)
    return adjacency.multiply(adjacency.T).tocsr()


def _get_row_entries(matrix: sparse.csr_array, row_index: int) -> slice:
    """Return the slice of `matrix.data` and `matrix.indices` that stores one row."""
    return slice(matrix.indptr[row_index], matrix.indptr[row_index + 1])
