"""Counting the unique people in shuffled Market-1501 test crops, against leader clustering of the same embeddings.

Both methods are tuned on 350 identities, and reported on random subsets of the other 400.
"""

from dataclasses import replace
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import adjusted_rand_score

import modelpack_reid
from benchmarks.harness.arguments import add_path_argument, create_parser
from benchmarks.harness.datasets import MARKET_DISTRACTOR_IDENTITY, MARKET_GALLERY_DIRECTORY, get_market_identity
from benchmarks.harness.results import print_result
from modelpack_reid.identities.assignment import VisitEmbeddings, assign_identities
from modelpack_reid.identities.calibration import CalibrationPairs, ThresholdCalibration
from modelpack_reid.identities.clustering import build_dendrogram
from modelpack_reid.identities.gallery import IdentityGallery
from modelpack_reid.inference.model import Model
from modelpack_reid.inference.model_card import ModelCard
from modelpack_reid.retrieval.distances import convert_to_cosine_distance

REPORT_IDENTITY_COUNT = 400

REPEATS_BY_IDENTITY_COUNT = {10: 20, 100: 5, 400: 2}
"""The number of random subsets of each size. The largest tuning subsets have only the 350 tuning identities."""

CROP_SCALE_GRID = np.arange(1, 1.8, 0.025)
GALLERY_SIZE_EXPONENT_GRID = np.arange(0, 0.2, 0.01)
LEADER_THRESHOLD_GRID = np.arange(0.2, 0.8, 0.02)


class CropSubset(NamedTuple):
    """The shuffled crops of some identities. `nominal_size` is a key of `REPEATS_BY_IDENTITY_COUNT`."""

    nominal_size: int
    embeddings: np.ndarray
    identities: np.ndarray


def load_gallery_embeddings(model: Model, dataset: Path, cache_path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the embeddings and identities of the gallery crops, without junk and distractors."""
    non_junk_files = sorted(dataset.glob(f"{MARKET_GALLERY_DIRECTORY}/[0-9]*.jpg"))
    files = [file for file in non_junk_files if get_market_identity(file) != MARKET_DISTRACTOR_IDENTITY]
    if not cache_path.exists():
        cache_path.parent.mkdir(parents=True, exist_ok=True)
        np.save(cache_path, model.embed(files))
    return np.load(cache_path), np.array([int(get_market_identity(file)) for file in files])


def sample_subsets(embeddings: np.ndarray, identities: np.ndarray, identity_pool: np.ndarray) -> list[CropSubset]:
    """Return the seeded random subsets of `identity_pool`, each with all crops of its identities."""
    generator = np.random.default_rng(0)
    subsets = []
    for size, repeat_count in REPEATS_BY_IDENTITY_COUNT.items():
        for _ in range(repeat_count):
            selected_identities = generator.permutation(identity_pool)[:size]
            indices = generator.permutation(np.flatnonzero(np.isin(identities, selected_identities)))
            subsets.append(CropSubset(size, embeddings[indices], identities[indices]))
    return subsets


def cluster_by_leader(similarities: np.ndarray, threshold: float) -> np.ndarray:
    """Assign each crop in turn to the cluster with the nearest centroid, or to a new one beyond `threshold`.

    Args:
        similarities: The `[crops, crops]` cosine similarities, from which the centroid similarities are derived.
        threshold: The maximum cosine distance to a centroid.

    Returns:
        The `[crops]` cluster indices.
    """
    cluster_indices = np.zeros(len(similarities), int)
    squared_sum_norms = [1.0]
    for crop_index in range(1, len(similarities)):
        dot_products = np.bincount(cluster_indices[:crop_index], weights=similarities[crop_index, :crop_index])
        centroid_similarities = dot_products / np.sqrt(squared_sum_norms)
        nearest_index = centroid_similarities.argmax()

        if 1 - centroid_similarities[nearest_index] <= threshold:
            cluster_indices[crop_index] = nearest_index
            squared_sum_norms[nearest_index] = squared_sum_norms[nearest_index] + 2 * dot_products[nearest_index] + 1
        else:
            cluster_indices[crop_index] = len(squared_sum_norms)
            squared_sum_norms.append(1.0)
    return cluster_indices


def score_clusterings(subsets: list[CropSubset], clusterings: list[np.ndarray]) -> dict[str, Any]:
    """Return the mean count, relative count error and adjusted Rand index per subset size, and the mean error."""
    rows_by_size = {size: [] for size in REPEATS_BY_IDENTITY_COUNT}
    for subset, cluster_indices in zip(subsets, clusterings, strict=True):
        cluster_count = len(set(cluster_indices))
        count_error = abs(cluster_count / len(set(subset.identities)) - 1)
        rand_index = adjusted_rand_score(subset.identities, cluster_indices)
        rows_by_size[subset.nominal_size].append((cluster_count, count_error, rand_index))

    counts, errors, rand_indices = np.array([np.mean(rows, axis=0) for rows in rows_by_size.values()]).T
    return {
        "mean_error": fmean(errors),
        "counts": counts.round(3).tolist(),
        "errors": errors.round(3).tolist(),
        "rand_indices": rand_indices.round(3).tolist(),
    }


def tune_calibration(subsets: list[CropSubset], card: ModelCard) -> dict[str, Any]:
    """Return the grid point with the lowest count error minus Rand index, and its scores."""
    gallery = IdentityGallery.create_empty(card.architecture.embedding_dim)
    dendrograms = [
        build_dendrogram(
            subset.embeddings,
            cannot_link_pairs=(),
            gallery_embeddings=gallery.mean_embeddings,
            gallery_visit_counts=gallery.visit_counts,
            max_distance=1,
        )
        for subset in subsets
    ]
    model_threshold = convert_to_cosine_distance(card.threshold, card.distance)
    default_calibration = ThresholdCalibration(model_threshold, CalibrationPairs(), is_single_crop=True)

    trials = []
    for crop_scale, exponent in product(CROP_SCALE_GRID, GALLERY_SIZE_EXPONENT_GRID):
        parameters = {"crop_scale": crop_scale, "gallery_size_exponent": exponent}
        calibration = replace(default_calibration, **parameters)
        clusterings = [
            dendrogram.assign_clusters(dendrogram.select_threshold(calibration.compute_threshold))
            for dendrogram in dendrograms
        ]
        trials.append(score_clusterings(subsets, clusterings) | parameters)
    return min(trials, key=lambda trial: trial["mean_error"] - fmean(trial["rand_indices"]))


def score_leader_clustering(tuning_subsets: list[CropSubset], report_subsets: list[CropSubset]) -> dict[str, Any]:
    """Tune the threshold of leader clustering for the lowest count error, and return it with the report scores."""
    tuning_similarities = [subset.embeddings @ subset.embeddings.T for subset in tuning_subsets]

    def compute_tuning_error(threshold: float) -> float:
        clusterings = [cluster_by_leader(similarities, threshold) for similarities in tuning_similarities]
        return score_clusterings(tuning_subsets, clusterings)["mean_error"]

    threshold = min(LEADER_THRESHOLD_GRID, key=compute_tuning_error)
    clusterings = [cluster_by_leader(subset.embeddings @ subset.embeddings.T, threshold) for subset in report_subsets]
    return {"threshold": threshold, **score_clusterings(report_subsets, clusterings)}


def score_identity_assignment(subsets: list[CropSubset], card: ModelCard) -> dict[str, Any]:
    """Return the scores of this package's identity assignment with its defaults."""
    gallery = IdentityGallery.create_empty(card.architecture.embedding_dim)
    clusterings = []
    for subset in subsets:
        visits = VisitEmbeddings(subset.embeddings, end_times=np.zeros(len(subset.embeddings)), is_single_crop=True)
        clusterings.append(assign_identities(visits, gallery, card, threshold=None).person_ids)
    return score_clusterings(subsets, clusterings)


def main(arguments: list[str]) -> None:
    """Tune the calibration constants, or report both methods."""
    parser = create_parser(__name__, __doc__)
    parser.add_argument("step", choices=("tune", "report"))
    add_path_argument(parser, "model", "an embedding model with a calibrated threshold")
    add_path_argument(parser, "dataset", "the Market-1501 directory")
    add_path_argument(parser, "output_directory", "a directory for this model's cached embeddings")
    options = parser.parse_args(arguments)

    model = modelpack_reid.load(options.model)
    embeddings, identities = load_gallery_embeddings(model, options.dataset, options.output_directory / "gallery.npy")
    shuffled_identities = np.random.default_rng(0).permutation(np.unique(identities))
    tuning_subsets = sample_subsets(embeddings, identities, shuffled_identities[REPORT_IDENTITY_COUNT:])

    if options.step == "tune":
        print_result("ours", **tune_calibration(tuning_subsets, model.card))
        return

    report_subsets = sample_subsets(embeddings, identities, shuffled_identities[:REPORT_IDENTITY_COUNT])
    print_result("leader clustering", **score_leader_clustering(tuning_subsets, report_subsets))
    print_result("ours", **score_identity_assignment(report_subsets, model.card))
