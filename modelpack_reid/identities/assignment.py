"""Assignment of visits to known or new people."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modelpack_reid.identities.calibration import CalibrationPairs, ThresholdCalibration
from modelpack_reid.identities.clustering import Dendrogram, build_dendrogram
from modelpack_reid.identities.gallery import IdentityGallery
from modelpack_reid.inference.model_card import ModelCard
from modelpack_reid.retrieval.distances import (
    compute_cosine_distances,
    convert_similarity_to_distance,
    convert_to_cosine_distance,
)
from modelpack_reid.video.spans import FootageSpan

SENSITIVITY_FACTORS = np.linspace(0.5, 1.4, 19)
"""The multiples of the selected threshold at which the number of people is also reported."""
DISTANCE_TOLERANCE = 1e-6
"""Added to each threshold, so that float32 rounding does not exclude a distance that equals it."""
REPORTED_DECIMALS = 4


@dataclass(frozen=True)
class VisitEmbeddings:
    """The visits of one run.

    Attributes:
        embeddings: `[visits, dim]` unit vectors.
        end_times: `[visits]` Unix time at which each visit ended.
        cooccurring_pairs: Index pairs of visits that were in one view at the same time, and so are different people.
        intra_visit_distances: Per visit, the cosine distance between its earlier and its later crops, or None.
        is_single_crop: Whether each visit is a single crop.
        footage_spans: Per visit, the frames that it covers. It may be empty if the gallery is not stored.
    """

    embeddings: NDArray[Any]
    end_times: NDArray[Any]
    cooccurring_pairs: Sequence[tuple[int, int]] = ()
    intra_visit_distances: Sequence[float | None] = ()
    is_single_crop: bool = False
    footage_spans: Sequence[Sequence[FootageSpan]] = ()

    def compute_calibration_pairs(self, repeated_indices: Container[int] = ()) -> CalibrationPairs:
        """Return the positive and negative distances, except those of the visits that a gallery already includes."""
        positive_distances = [
            distance
            for index, distance in enumerate(self.intra_visit_distances)
            if distance is not None and index not in repeated_indices
        ]
        negative_distances = [
            compute_cosine_distances(self.embeddings[first], self.embeddings[second])
            for first, second in self.cooccurring_pairs
            if second not in repeated_indices
        ]
        return CalibrationPairs(np.array(positive_distances), np.array(negative_distances))


@dataclass(frozen=True)
class IdentityAssignment:
    """The result of `assign_identities`.

    Attributes:
        summary: The entries of summary.json about people.
        person_ids: The person of each visit; all None if people cannot be counted.
        gallery: The gallery with the visits added; None if people cannot be counted.
    """

    summary: dict[str, Any]
    person_ids: Sequence[int | None]
    gallery: IdentityGallery | None = None

    @classmethod
    def create_unavailable(cls, visit_count: int, reason: str) -> "IdentityAssignment":
        """Create the result for visits whose people cannot be counted, with the `reason` to report."""
        summary = {"people": None, "threshold": None, "people_unknown_because": reason}
        return cls(summary, person_ids=[None] * visit_count)


def assign_identities(
    visits: VisitEmbeddings, gallery: IdentityGallery, card: ModelCard, threshold: float | None
) -> IdentityAssignment:
    """Cluster `visits` with each other and with the people in `gallery`.

    Args:
        visits: The visits to assign.
        gallery: The known people. It is not modified.
        card: The card of the embedder, which gives its distance metric and its calibrated threshold.
        threshold: Overrides the calibration. Like the thresholds in the summary, it is in the card's metric.
    """
    repeated_indices = {
        index for index, spans in enumerate(visits.footage_spans) if gallery.footage_log.overlaps_any(spans)
    }
    pairs = gallery.calibration_pairs.append_pairs(visits.compute_calibration_pairs(repeated_indices))
    gallery = replace(gallery, calibration_pairs=pairs)

    cosine_threshold = convert_to_cosine_distance(threshold, card.distance)
    if cosine_threshold is not None:
        threshold_source = "--threshold"
        dendrogram = _cluster_visits(visits, gallery, max_threshold=cosine_threshold)
    else:
        model_threshold = convert_to_cosine_distance(card.threshold, card.distance)
        calibration = ThresholdCalibration(model_threshold, pairs, is_single_crop=visits.is_single_crop)
        failure_reason = calibration.get_failure_reason()
        if failure_reason:
            return IdentityAssignment.create_unavailable(len(visits.embeddings), failure_reason)

        threshold_source = "the footage" if len(pairs.negative_distances) else "the model"
        dendrogram = _cluster_visits(visits, gallery, max_threshold=calibration.compute_threshold(person_count=1))
        cosine_threshold = dendrogram.select_threshold(calibration.compute_threshold)

    cluster_indices = dendrogram.assign_clusters(cosine_threshold + DISTANCE_TOLERANCE)
    updated_gallery, person_ids = gallery.add_visits(
        cluster_indices, visits.embeddings, visits.end_times, repeated_indices
    )

    person_count = len(np.unique(cluster_indices))
    new_person_count = updated_gallery.next_person_id - gallery.next_person_id
    summary = {
        "people": person_count,
        "new_people": new_person_count,
        "known_people": person_count - new_person_count,
        "repeated_visits": len(repeated_indices),
        "threshold": _convert_to_reported_distance(cosine_threshold, card.distance),
        "distance": card.distance,
        "threshold_from": threshold_source,
        "model_threshold": card.threshold,
        "people_by_threshold": _compute_sensitivity_curve(dendrogram, cosine_threshold, card.distance),
    }
    return IdentityAssignment(summary, person_ids.tolist(), updated_gallery)


def _cluster_visits(visits: VisitEmbeddings, gallery: IdentityGallery, max_threshold: float) -> Dendrogram:
    """Build a dendrogram that covers the sensitivity curve of any threshold up to `max_threshold`."""
    return build_dendrogram(
        visits.embeddings,
        cannot_link_pairs=visits.cooccurring_pairs,
        gallery_embeddings=gallery.mean_embeddings,
        gallery_visit_counts=gallery.visit_counts,
        max_distance=SENSITIVITY_FACTORS[-1] * max_threshold + DISTANCE_TOLERANCE,
    )


def _compute_sensitivity_curve(dendrogram: Dendrogram, cosine_threshold: float, metric: str) -> list[dict[str, Any]]:
    """Return the number of people at each of `SENSITIVITY_FACTORS` times `cosine_threshold`."""
    curve = []
    for threshold in SENSITIVITY_FACTORS * cosine_threshold:
        person_count = len(np.unique(dendrogram.assign_clusters(threshold + DISTANCE_TOLERANCE)))
        curve.append({"threshold": _convert_to_reported_distance(threshold, metric), "people": person_count})
    return curve


def _convert_to_reported_distance(cosine_distance: float, metric: str) -> float:
    distance = convert_similarity_to_distance(np.array(1 - cosine_distance), metric)
    return round(float(distance), REPORTED_DECIMALS)
