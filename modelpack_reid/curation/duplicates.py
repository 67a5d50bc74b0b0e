"""Detection of duplicate images: byte-identical files, and copies that were resized or re-encoded."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from modelpack_reid.data.samples import Sample
from modelpack_reid.vision.types import ImageArray

THUMBNAIL_SIZE = 8

MAX_RMS_DIFFERENCE = 1.5
"""The largest root-mean-square difference between the thumbnails of two duplicates, in levels of 255."""

NEIGHBOR_COUNT = 4
"""The number of nearest neighbours with which each image is compared."""


def compute_thumbnail(image: ImageArray) -> ImageArray:
    """Return `image` averaged down to `THUMBNAIL_SIZE` by `THUMBNAIL_SIZE` pixels."""
    return np.asarray(Image.fromarray(image).resize((THUMBNAIL_SIZE, THUMBNAIL_SIZE), Image.Resampling.BOX))


def find_duplicate_groups(samples: Sequence[Sample], thumbnails: NDArray[np.uint8]) -> list[NDArray[Any]]:
    """Return the sample indices of each group of two or more duplicates.

    Frames of one sequence are naturally similar, so they are duplicates only if their fingerprints are equal.

    Args:
        samples: Verified samples; at least one.
        thumbnails: The result of `compute_thumbnail` for each sample, stacked.
    """
    fingerprints = np.array([sample.fingerprint for sample in samples], np.uint64)
    _, unique_indices, inverse_indices = np.unique(fingerprints, return_index=True, return_inverse=True)

    exact_pairs = np.stack([np.arange(len(samples)), unique_indices[inverse_indices]])
    near_pairs = _find_near_duplicate_pairs(samples, thumbnails, unique_indices)
    return _find_connected_groups(np.concatenate([exact_pairs, *near_pairs], axis=1), node_count=len(samples))


def _find_near_duplicate_pairs(
    samples: Sequence[Sample], thumbnails: NDArray[np.uint8], unique_indices: NDArray[Any]
) -> Iterator[NDArray[Any]]:
    """Yield `[2, pairs]` arrays of sample indices, for the near-duplicates among the samples at `unique_indices`."""
    # The means of the four quadrants differ by no more than the thumbnails do, and are small enough for a k-d tree.
    unique_count = len(unique_indices)
    quadrants = thumbnails[unique_indices].reshape(-1, 2, THUMBNAIL_SIZE // 2, 2, THUMBNAIL_SIZE // 2, 3)
    descriptors = quadrants.mean(axis=(2, 4), dtype=np.float32).reshape(unique_count, -1)

    # Each image is among its own neighbours, and a missing neighbour has the index `unique_count`.
    max_distance = MAX_RMS_DIFFERENCE * descriptors.shape[1] ** 0.5
    _, neighbors = KDTree(descriptors).query(descriptors, k=NEIGHBOR_COUNT + 1, distance_upper_bound=max_distance)

    sequences = np.array([sample.sequence or "" for sample in samples], object)
    for kth_neighbors in neighbors.T:
        has_neighbor = (kth_neighbors < unique_count) & (kth_neighbors != np.arange(unique_count))
        indices_a = unique_indices[has_neighbor]
        indices_b = unique_indices[kth_neighbors[has_neighbor]]

        differences = thumbnails[indices_a].astype(np.float32) - thumbnails[indices_b]
        is_similar = np.square(differences).mean(axis=(1, 2, 3)) <= MAX_RMS_DIFFERENCE**2
        is_same_sequence = (sequences[indices_a] != "") & (sequences[indices_a] == sequences[indices_b])

        is_duplicate = is_similar & ~is_same_sequence
        yield np.stack([indices_a[is_duplicate], indices_b[is_duplicate]])


def _find_connected_groups(edges: NDArray[Any], node_count: int) -> list[NDArray[Any]]:
    """Return the nodes of each connected component with two or more nodes, given the `[2, edges]` of a graph."""
    graph = coo_array((np.ones(edges.shape[1]), tuple(edges)), shape=(node_count, node_count))
    _, components = connected_components(graph, directed=False)

    component_sizes = np.bincount(components)
    nodes = np.flatnonzero(component_sizes[components] > 1)
    if len(nodes) == 0:
        return []

    nodes = nodes[np.argsort(components[nodes], kind="stable")]
    group_starts = np.flatnonzero(np.diff(components[nodes])) + 1
    return np.split(nodes, group_starts)
