"""Tensor functions that several loss terms use."""

from keras import ops

from modelpack_reid.models.types import Tensor

MASKED_LOGIT_PENALTY = 1e4
"""Subtracting this from a logit makes its softmax probability 0."""


def compute_masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Return the mean of `values` where the boolean `mask` is true, or 0 if it is false everywhere."""
    total = ops.sum(ops.where(mask, values, 0.0))
    count = ops.sum(ops.cast(mask, "float32"))
    return total / ops.maximum(count, 1.0)


def compute_cross_entropy(
    logits: Tensor, one_hot_targets: Tensor, label_smoothing: float, class_mask: Tensor | None = None
) -> Tensor:
    """Return the softmax cross-entropy over the last axis.

    Args:
        logits: `[..., classes]`.
        one_hot_targets: `[..., classes]`.
        label_smoothing: The fraction of the target probability that is distributed uniformly over the classes.
        class_mask: Float `[..., classes]`. Classes where it is 0 take no part in the softmax or in the smoothing.
    """
    uniform_targets = 1 / logits.shape[-1]
    if class_mask is not None:
        logits = logits - (1 - class_mask) * MASKED_LOGIT_PENALTY
        uniform_targets = class_mask / ops.sum(class_mask, axis=-1, keepdims=True)

    targets = one_hot_targets * (1 - label_smoothing) + label_smoothing * uniform_targets
    return -ops.sum(targets * ops.log_softmax(logits), axis=-1)
