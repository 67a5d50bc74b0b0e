"""Verification metrics on pairs of images: ROC AUC, the same-person threshold, and TAR and FAR."""

from dataclasses import dataclass

import numpy as np

from modelpack_reid.retrieval.embedding_view import FloatArray


@dataclass(frozen=True)
class VerificationPairs:
    """The distances of positive (same-identity) and negative (different-identity) pairs, each in ascending order.

    Attributes:
        negative_weight: The sampling rate of the positive pairs divided by that of the negative pairs.
    """

    positive_distances: FloatArray
    negative_distances: FloatArray
    negative_weight: float = 1.0

    def compute_auc(self) -> float | None:
        """Return the probability that a positive pair is closer than a negative pair; None if there are no negatives.

        A tie counts as one half.
        """
        if not len(self.negative_distances):
            return None
        closer_counts = np.searchsorted(self.negative_distances, self.positive_distances, side="left")
        closer_or_tied_counts = np.searchsorted(self.negative_distances, self.positive_distances, side="right")
        mean_closer_count = (closer_counts + closer_or_tied_counts).mean() / 2
        return float(1 - mean_closer_count / len(self.negative_distances))

    def select_threshold(self) -> float:
        """Return the threshold with the highest F1: midway between the last accepted distance and the next one."""
        positives = self.positive_distances
        negatives = self.negative_distances

        # Each positive distance is a candidate threshold.
        true_accept_counts = np.searchsorted(positives, positives, side="right")
        false_accept_counts = np.searchsorted(negatives, positives, side="right")
        accept_counts = true_accept_counts + self.negative_weight * false_accept_counts
        f1_scores = 2 * true_accept_counts / (accept_counts + len(positives))
        best_index = np.argmax(f1_scores)

        last_accepted = positives[best_index]
        rejected_positives = positives[true_accept_counts[best_index] :]
        rejected_negatives = negatives[false_accept_counts[best_index] :]
        first_rejected = min([*rejected_positives[:1], *rejected_negatives[:1]], default=last_accepted)
        return float(last_accepted + first_rejected) / 2

    def compute_accept_rates(self, threshold: float) -> dict[str, float]:
        """Return the fractions of positive pairs (TAR) and negative pairs (FAR) with a distance up to `threshold`."""
        return {
            "true_accept_rate": _compute_accept_rate(self.positive_distances, threshold),
            "false_accept_rate": _compute_accept_rate(self.negative_distances, threshold),
        }


def _compute_accept_rate(sorted_distances: FloatArray, threshold: float) -> float:
    accepted_count = np.searchsorted(sorted_distances, threshold, side="right")
    return float(accepted_count / max(len(sorted_distances), 1))
