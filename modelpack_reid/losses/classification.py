"""The object classification loss."""

from collections.abc import Mapping

from keras import ops

from modelpack_reid.losses.functional import compute_cross_entropy, compute_masked_mean
from modelpack_reid.losses.terms import LossConfig
from modelpack_reid.models.types import Tensor


def compute_classification_term(
    outputs: Mapping[str, Tensor], batch: Mapping[str, Tensor], config: LossConfig
) -> Tensor:
    """Return the mean cross-entropy of a classifier's crops, or of a detector's positive cells."""
    if "crop_logits" in outputs:
        logits = outputs["crop_logits"]
        class_indices = batch["crop_targets"]
        label_smoothing = config.label_smoothing
    else:
        logits = outputs["class_logits"]
        class_indices = batch["cell_classes"]
        label_smoothing = 0.0  # Smoothing would lower the class probability, which is a factor of a box's score.

    one_hot_targets = ops.one_hot(ops.maximum(class_indices, 0), logits.shape[-1])
    losses = compute_cross_entropy(logits, one_hot_targets, label_smoothing)
    return compute_masked_mean(losses, class_indices >= 0)
