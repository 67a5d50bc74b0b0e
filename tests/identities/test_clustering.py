"""Constrained average-linkage clustering."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import AgglomerativeClustering
from sklearn.metrics import adjusted_rand_score

from modelpack_reid.identities.clustering import build_dendrogram

MAX_DISTANCE = 1.5


def generate_embeddings(person_count, visit_count, seed=0):
    """Return `[visit_count, 32]` unit vectors that are scattered around `person_count` random centres."""
    rng = np.random.default_rng(seed)
    centers = rng.normal(size=(person_count, 32))
    embeddings = centers[rng.integers(person_count, size=visit_count)]
    embeddings += rng.normal(0, 0.6, embeddings.shape)
    return (embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)).astype(np.float32)


def cluster_embeddings(embeddings, threshold, cannot_link_pairs=(), gallery_size=0):
    """Use the first `gallery_size` embeddings as the gallery, and return the cluster indices of the others."""
    dendrogram = build_dendrogram(
        embeddings[gallery_size:],
        cannot_link_pairs,
        gallery_embeddings=embeddings[:gallery_size],
        gallery_visit_counts=np.ones(gallery_size, int),
        max_distance=MAX_DISTANCE,
    )
    return dendrogram.assign_clusters(threshold)


@pytest.mark.parametrize("threshold", [0.25, 0.4, 0.6])
def test_clusters_match_scikit_learn_in_any_order(threshold):
    embeddings = generate_embeddings(person_count=30, visit_count=400)
    reference = AgglomerativeClustering(None, metric="cosine", linkage="average", distance_threshold=threshold)
    expected = reference.fit_predict(embeddings)

    assert adjusted_rand_score(expected, cluster_embeddings(embeddings, threshold)) > 0.99
    assert adjusted_rand_score(expected[::-1], cluster_embeddings(embeddings[::-1], threshold)) > 0.99


@given(
    seed=st.integers(0, 99),
    cannot_link_pairs=st.lists(st.tuples(st.integers(0, 19), st.integers(20, 39))),
    gallery_size=st.integers(0, 5),
)
def test_cannot_link_pairs_are_never_in_one_cluster(seed, cannot_link_pairs, gallery_size):
    embeddings = generate_embeddings(person_count=3, visit_count=40 + gallery_size, seed=seed)

    clusters = cluster_embeddings(embeddings, MAX_DISTANCE, cannot_link_pairs, gallery_size)

    assert all(clusters[first] != clusters[second] for first, second in cannot_link_pairs)


def test_visit_joins_the_nearest_gallery_person_and_gallery_people_never_merge():
    angles = np.array([0, 0.2, 0.15, 0.05, 2])
    embeddings = np.column_stack([np.cos(angles), np.sin(angles)]).astype(np.float32)

    assert cluster_embeddings(embeddings, threshold=0.5, gallery_size=2).tolist() == [1, 0, 4]
