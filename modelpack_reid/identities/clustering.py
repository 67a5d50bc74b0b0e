"""Average-linkage agglomerative clustering of visits, with cannot-link constraints.

The distance between two clusters is the mean cosine distance between their visits. So the result does not depend on
the order of the visits, and one outlier cannot merge two people.

Indices count the people of the gallery first, and then the visits. A cluster has the lowest index of its members.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from modelpack_reid.retrieval.distances import compute_cosine_distances
from modelpack_reid.retrieval.nearest import find_nearest_neighbors

NEIGHBOR_COUNT = 16
"""Number of nearest clusters with which a cluster may merge in one round."""
CONSTRAINTS_PER_EXTRA_NEIGHBOR = 4
"""Cannot-link constraints can exclude some of those neighbours, so more are searched where there are many."""
MIN_MERGES_PER_ROUND = 100
"""A round ends when half of its clusters have merged, but not before this many merges."""


class Merge(NamedTuple):
    """The merge of two clusters, of which the one with the lower index is kept."""

    distance: float
    kept_index: int
    absorbed_index: int


@dataclass(frozen=True)
class Dendrogram:
    """All merges up to a maximum distance, in ascending order, from which any lower threshold can be applied."""

    gallery_size: int
    visit_count: int
    merges: list[Merge]

    def select_threshold(self, compute_threshold: Callable[[int], float]) -> float:
        """Return the threshold at which merging stops, if `compute_threshold` gives one for each number of people."""
        cluster_count = self.gallery_size + self.visit_count
        for merge in self.merges:
            if merge.distance > compute_threshold(cluster_count - 1):
                break
            cluster_count -= 1
        return compute_threshold(max(cluster_count - 1, 1))

    def assign_clusters(self, threshold: float) -> NDArray[np.intp]:
        """Return `[visits]` cluster indices: that of the person in the gallery, or else of the person's first visit."""
        cluster_indices = np.arange(self.gallery_size + self.visit_count)
        for merge in reversed(self.merges):
            if merge.distance <= threshold:
                cluster_indices[merge.absorbed_index] = cluster_indices[merge.kept_index]
        return cluster_indices[self.gallery_size :]


def build_dendrogram(
    embeddings: NDArray[Any],
    cannot_link_pairs: Iterable[tuple[int, int]],
    gallery_embeddings: NDArray[Any],
    gallery_visit_counts: NDArray[Any],
    max_distance: float,
) -> Dendrogram:
    """Cluster visits with each other and with the people of a gallery, who never merge with each other.

    Args:
        embeddings: `[visits, dim]` unit vectors.
        cannot_link_pairs: Pairs of indices into `embeddings` that must be in different clusters.
        gallery_embeddings: `[people, dim]` means of unit vectors.
        gallery_visit_counts: `[people]` number of visits in each mean.
        max_distance: Cosine distance up to which merges are computed.
    """
    state = _ClusterState(embeddings, cannot_link_pairs, gallery_embeddings, gallery_visit_counts)
    while state.merge_nearest_clusters(max_distance):
        pass
    merges = sorted(state.merges, key=lambda merge: merge.distance)
    return Dendrogram(gallery_size=len(gallery_embeddings), visit_count=len(embeddings), merges=merges)


type _MergeCandidate = tuple[float, int, int, int]
"""A heap entry: the distance, the lower index, the higher index, and the summed size of the two clusters.

It is a plain tuple because that is faster to create. A cluster only grows, so the size shows whether it is outdated.
"""


class _ClusterState:
    """The clusters during merging. For unit vectors, the average linkage is 1 minus the dot product of two means."""

    def __init__(
        self,
        embeddings: NDArray[Any],
        cannot_link_pairs: Iterable[tuple[int, int]],
        gallery_embeddings: NDArray[Any],
        gallery_visit_counts: NDArray[Any],
    ) -> None:
        self.merges: list[Merge] = []
        self._gallery_size = len(gallery_embeddings)
        self._means = np.concatenate([gallery_embeddings, embeddings], dtype=np.float32)
        self._sizes: list[int] = gallery_visit_counts.tolist() + [1] * len(embeddings)
        self._is_active = np.ones(len(self._means), bool)

        self._merge_distances = dict.fromkeys(range(self._gallery_size, len(self._means)), 0.0)
        """The distance of the latest merge of each active cluster that contains a visit."""

        self._cannot_link: dict[int, set[int]] = defaultdict(set)
        for first, second in cannot_link_pairs:
            self._cannot_link[first + self._gallery_size].add(second + self._gallery_size)
            self._cannot_link[second + self._gallery_size].add(first + self._gallery_size)

    def merge_nearest_clusters(self, max_distance: float) -> bool:
        """Run one round of merges on a nearest-neighbour graph, and return whether any clusters merged."""
        query_indices = list(self._merge_distances)
        if not query_indices:
            return False

        neighbors = self._build_neighbor_graph(query_indices)
        heap = [
            candidate
            for index in query_indices
            for candidate in self._list_candidates(index, neighbors[index], max_distance)
        ]
        heapq.heapify(heap)

        merge_count = 0
        merge_limit = max(len(query_indices) // 2, MIN_MERGES_PER_ROUND)
        while heap and merge_count <= merge_limit:
            distance, kept, absorbed, size_sum = heapq.heappop(heap)
            are_active = self._is_active[kept] and self._is_active[absorbed]
            if not are_active or size_sum != self._sizes[kept] + self._sizes[absorbed]:
                continue
            self._merge_clusters(distance, kept, absorbed)
            merge_count += 1

            # The merged cluster has the neighbours of both parts.
            for other in neighbors.pop(absorbed):
                neighbors[other].add(kept)
                neighbors[kept].add(other)
            neighbors[kept] = {other for other in neighbors[kept] if self._is_active[other]}
            for candidate in self._list_candidates(kept, neighbors[kept], max_distance):
                heapq.heappush(heap, candidate)
        return merge_count > 0

    def _build_neighbor_graph(self, query_indices: list[int]) -> dict[int, set[int]]:
        """Return the undirected graph that joins each of `query_indices` to its nearest active clusters."""
        active_indices = np.flatnonzero(self._is_active)
        are_all_active = len(active_indices) == len(self._means)
        active_means = self._means if are_all_active else self._means[active_indices]  # Avoids copying a large gallery.

        max_constraint_count = max(map(len, self._cannot_link.values()), default=0)
        neighbor_count = NEIGHBOR_COUNT + max_constraint_count // CONSTRAINTS_PER_EXTRA_NEIGHBOR
        nearest = find_nearest_neighbors(self._means[query_indices], active_means, neighbor_count)

        neighbors: dict[int, set[int]] = defaultdict(set)
        for index, nearest_indices in zip(query_indices, active_indices[nearest.indices].tolist(), strict=True):
            for other in nearest_indices:
                neighbors[index].add(other)
                neighbors[other].add(index)
        return neighbors

    def _list_candidates(self, index: int, neighbor_indices: set[int], max_distance: float) -> list[_MergeCandidate]:
        """Return the permitted merges of the cluster `index` with its neighbours."""
        unconstrained = neighbor_indices - self._cannot_link[index] - {index}
        permitted = [other for other in unconstrained if max(index, other) >= self._gallery_size]
        distances = compute_cosine_distances(self._means[permitted], self._means[index]).tolist()
        return [
            (distance, min(index, other), max(index, other), self._sizes[index] + self._sizes[other])
            for other, distance in zip(permitted, distances, strict=True)
            if distance <= max_distance
        ]

    def _merge_clusters(self, distance: float, kept: int, absorbed: int) -> None:
        self._sizes[kept] += self._sizes[absorbed]
        absorbed_fraction = self._sizes[absorbed] / self._sizes[kept]
        self._means[kept] += (self._means[absorbed] - self._means[kept]) * absorbed_fraction
        self._is_active[absorbed] = False

        for other in self._cannot_link.pop(absorbed, ()):
            self._cannot_link[other].discard(absorbed)
            self._cannot_link[other].add(kept)
            self._cannot_link[kept].add(other)

        # Keep the dendrogram monotonic: no merge is recorded below the merges that formed its clusters.
        merge_distance = max(distance, self._merge_distances.get(kept, 0), self._merge_distances.pop(absorbed))
        self._merge_distances[kept] = merge_distance
        self.merges.append(Merge(merge_distance, kept, absorbed))
