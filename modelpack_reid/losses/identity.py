"""The identity classification loss: a softmax over cosine similarities, with a CosFace or a circle margin."""

from collections.abc import Mapping

from keras import ops

from modelpack_reid.losses.functional import compute_cross_entropy
from modelpack_reid.losses.terms import LossConfig
from modelpack_reid.models.types import Tensor


def compute_identity_term(outputs: Mapping[str, Tensor], batch: Mapping[str, Tensor], config: LossConfig) -> Tensor:
    """Return the mean identity loss of the crops.

    If the batch has a `crop_negative_mask`, `[batch, identities]`, the softmax of each crop covers only its own
    identity and those that are known to be other people.
    """
    cosines = outputs["identity_cosines"]
    one_hot_targets = ops.one_hot(batch["crop_targets"], cosines.shape[-1])
    apply_margin = _apply_circle_margin if config.identity_loss == "circle" else _apply_cosface_margin
    logits = config.identity_scale * apply_margin(cosines, one_hot_targets, config.identity_margin)

    class_mask = None
    if "crop_negative_mask" in batch:
        class_mask = ops.maximum(ops.cast(batch["crop_negative_mask"], "float32"), one_hot_targets)
    return ops.mean(compute_cross_entropy(logits, one_hot_targets, config.label_smoothing, class_mask))


def _apply_cosface_margin(cosines: Tensor, one_hot_targets: Tensor, margin: float) -> Tensor:
    """Subtract `margin` from the similarity of the true identity (Wang et al. 2018)."""
    return cosines - margin * one_hot_targets


def _apply_circle_margin(cosines: Tensor, one_hot_targets: Tensor, margin: float) -> Tensor:
    """Weight each similarity by its distance from its optimum, as circle loss does (Sun et al. 2020)."""
    constant_cosines = ops.stop_gradient(cosines)
    positive_logits = ops.relu(1 + margin - constant_cosines) * (cosines - (1 - margin))
    negative_logits = ops.relu(constant_cosines + margin) * (cosines - margin)
    return ops.where(one_hot_targets > 0, positive_logits, negative_logits)
