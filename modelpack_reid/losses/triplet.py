"""Triplet losses with online mining, in float32. `hard` and `semihard` equal those of TensorFlow Addons."""

from collections.abc import Mapping
from typing import NamedTuple

from keras import ops

from modelpack_reid.losses.functional import compute_masked_mean
from modelpack_reid.losses.terms import LossConfig
from modelpack_reid.models.types import Tensor
from modelpack_reid.vision.embeddings import COSINE, l2_normalize

MASKED_DISTANCE = 1e9
"""Replaces the distance of a pair that must not be selected as a minimum."""

MIN_SQUARED_DISTANCE = 1e-12
"""Keeps the gradient of the square root finite where two embeddings are equal."""


class MinedTriplets(NamedTuple):
    """Candidate triplets: each one's positive distance minus its negative distance, and whether it is valid."""

    differences: Tensor
    is_valid: Tensor


def compute_triplet_term(outputs: Mapping[str, Tensor], batch: Mapping[str, Tensor], config: LossConfig) -> Tensor:
    """Return the triplet loss of the crops, using only the negatives in `crop_negative_mask` if the batch has one."""
    identities = batch["crop_targets"]
    known_negatives = None
    if "crop_negative_mask" in batch:
        known_negatives = ops.take(batch["crop_negative_mask"], identities, axis=1)

    return compute_triplet_loss(
        outputs["embeddings"],
        identities,
        mining=config.mining,
        distance=config.distance,
        margin=config.margin,
        known_negatives=known_negatives,
    )


def compute_triplet_loss(
    embeddings: Tensor,
    identities: Tensor,
    *,
    mining: str,
    distance: str,
    margin: float | str,
    known_negatives: Tensor | None = None,
) -> Tensor:
    """Return the mean loss of the mined triplets, or 0 if the batch has none.

    Args:
        embeddings: `[batch, dim]`.
        identities: Integer `[batch]`.
        mining: "hard", "semihard" or "all".
        distance: "cosine" or "euclidean".
        margin: The hinge margin, or "soft" for the softplus loss of Hermans et al. 2017.
        known_negatives: Boolean `[batch, batch]`. If given, only pairs where it is true can be negatives.
    """
    distances = _compute_batch_distances(embeddings, distance)
    is_positive, is_negative = _compute_pair_masks(identities)
    if known_negatives is not None:
        is_negative = ops.logical_and(is_negative, known_negatives)
    differences, is_valid = _MINING_FUNCTIONS[mining](distances, is_positive, is_negative)

    losses = ops.softplus(differences) if margin == "soft" else ops.relu(differences + margin)
    if mining == "all":
        # Triplets with zero loss soon form the majority, and would reduce the mean and its gradient to almost 0.
        is_valid = ops.logical_and(is_valid, losses > 0)
    return compute_masked_mean(losses, is_valid)


def compute_mean_distances(embeddings: Tensor, identities: Tensor, distance: str) -> dict[str, Tensor]:
    """Return the mean distance of the positive pairs and of the negative pairs, by log column, without gradients."""
    distances = _compute_batch_distances(ops.stop_gradient(embeddings), distance)
    is_positive, is_negative = _compute_pair_masks(identities)
    return {
        "positive_distance": compute_masked_mean(distances, is_positive),
        "negative_distance": compute_masked_mean(distances, is_negative),
    }


def _compute_batch_distances(embeddings: Tensor, distance: str) -> Tensor:
    """Return the differentiable distances between all rows of `embeddings`, `[batch, batch]`."""
    embeddings = ops.cast(embeddings, "float32")
    if distance == COSINE:
        embeddings = l2_normalize(embeddings, array_module=ops)
        return ops.relu(1 - ops.matmul(embeddings, ops.transpose(embeddings)))

    dot_products = ops.matmul(embeddings, ops.transpose(embeddings))
    squared_norms = ops.sum(embeddings * embeddings, axis=1)
    squared_distances = squared_norms[:, None] + squared_norms[None] - 2 * dot_products
    return ops.sqrt(ops.maximum(squared_distances, MIN_SQUARED_DISTANCE))


def _compute_pair_masks(identities: Tensor) -> tuple[Tensor, Tensor]:
    """Return the `[batch, batch]` masks of the positive pairs, without the diagonal, and of the negative pairs."""
    is_same_identity = ops.equal(identities[:, None], identities[None])
    is_off_diagonal = ops.eye(identities.shape[0]) == 0
    return ops.logical_and(is_same_identity, is_off_diagonal), ops.logical_not(is_same_identity)


def _mine_hard(distances: Tensor, is_positive: Tensor, is_negative: Tensor) -> MinedTriplets:
    """Select the farthest positive and the nearest negative of each anchor. The result is `[anchors]`."""
    farthest_positive = ops.max(ops.where(is_positive, distances, 0.0), axis=1)
    nearest_negative = ops.min(ops.where(is_negative, distances, MASKED_DISTANCE), axis=1)
    return MinedTriplets(
        differences=farthest_positive - nearest_negative,
        is_valid=ops.logical_and(ops.any(is_positive, axis=1), ops.any(is_negative, axis=1)),
    )


def _mine_semihard(distances: Tensor, is_positive: Tensor, is_negative: Tensor) -> MinedTriplets:
    """Select one negative per positive pair (Schroff et al. 2015). The result is `[anchors, positives]`.

    It is the nearest negative that is farther than the positive or, if there is none, the farthest negative.
    """
    is_semihard = ops.logical_and(is_negative[:, None, :], distances[:, None, :] > distances[:, :, None])
    nearest_semihard = ops.min(ops.where(is_semihard, distances[:, None, :], MASKED_DISTANCE), axis=2)
    farthest_negative = ops.max(ops.where(is_negative, distances, 0.0), axis=1, keepdims=True)
    negative_distances = ops.where(ops.any(is_semihard, axis=2), nearest_semihard, farthest_negative)
    return MinedTriplets(
        differences=distances - negative_distances,
        is_valid=ops.logical_and(is_positive, ops.any(is_negative, axis=1, keepdims=True)),
    )


def _mine_all(distances: Tensor, is_positive: Tensor, is_negative: Tensor) -> MinedTriplets:
    """Select every triplet. The result is `[anchors, positives, negatives]`."""
    return MinedTriplets(
        differences=distances[:, :, None] - distances[:, None, :],
        is_valid=ops.logical_and(is_positive[:, :, None], is_negative[:, None, :]),
    )


_MINING_FUNCTIONS = {"hard": _mine_hard, "semihard": _mine_semihard, "all": _mine_all}
