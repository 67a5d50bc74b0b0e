"""The localization and objectness losses, over the cell targets of `encode_targets` or `assign_cells`."""

from collections.abc import Mapping
from typing import NamedTuple

from keras import ops

from modelpack_reid.data.targets import BACKGROUND_CLASS
from modelpack_reid.losses.functional import compute_masked_mean
from modelpack_reid.losses.terms import LossConfig
from modelpack_reid.models.types import Tensor

LOCALIZATION_SCALE = 4.0
OBJECTNESS_SCALE = 2.0
AREA_EPSILON = 1e-6


class BoxOverlap(NamedTuple):
    """The IoU and the generalised IoU of pairs of boxes."""

    iou: Tensor
    giou: Tensor


def compute_localization_term(outputs: Mapping[str, Tensor], batch: Mapping[str, Tensor], config: LossConfig) -> Tensor:
    """Return the mean generalised IoU loss (Rezatofighi et al. 2019) of the positive cells."""
    overlap = compute_box_overlap(outputs["boxes"], batch["cell_boxes"])
    return LOCALIZATION_SCALE * compute_masked_mean(1 - overlap.giou, batch["cell_classes"] >= 0)


def compute_objectness_term(outputs: Mapping[str, Tensor], batch: Mapping[str, Tensor], config: LossConfig) -> Tensor:
    """Return the quality focal loss (Li et al. 2020), summed over the cells and divided by the positive count.

    The target of a positive cell is the IoU of its predicted box, so more accurate boxes get higher scores.
    """
    logits = outputs["objectness"]
    is_positive = batch["cell_classes"] >= 0
    overlap = compute_box_overlap(outputs["boxes"], batch["cell_boxes"])
    targets = ops.where(is_positive, ops.stop_gradient(overlap.iou), 0.0)
    cross_entropy = ops.softplus(logits) - logits * targets
    losses = cross_entropy * ops.square(ops.sigmoid(logits) - targets)

    background_weights = ops.cast(batch["cell_classes"] == BACKGROUND_CLASS, "float32")
    if "class_logits" in outputs:
        # An unlabelled region may show a class that its dataset does not label. So a background cell is weighted by
        # the predicted probability of the classes that the dataset does label.
        probabilities = ops.stop_gradient(ops.softmax(outputs["class_logits"]))
        background_weights *= ops.sum(probabilities * batch["frame_class_mask"][:, None, :], axis=-1)

    positive_count = ops.maximum(ops.sum(ops.cast(is_positive, "float32")), 1.0)
    cell_weights = ops.where(is_positive, 1.0, background_weights)
    return OBJECTNESS_SCALE * ops.sum(losses * cell_weights) / positive_count


def compute_box_overlap(boxes_a: Tensor, boxes_b: Tensor) -> BoxOverlap:
    """Return the differentiable IoU and generalised IoU of corresponding xyxy boxes, `[..., 4]`."""
    top_left_a = boxes_a[..., :2]
    top_left_b = boxes_b[..., :2]
    bottom_right_a = boxes_a[..., 2:]
    bottom_right_b = boxes_b[..., 2:]

    intersection = _compute_area(ops.maximum(top_left_a, top_left_b), ops.minimum(bottom_right_a, bottom_right_b))
    area_sum = _compute_area(top_left_a, bottom_right_a) + _compute_area(top_left_b, bottom_right_b)
    union = area_sum - intersection + AREA_EPSILON
    enclosing_area = _compute_area(ops.minimum(top_left_a, top_left_b), ops.maximum(bottom_right_a, bottom_right_b))
    enclosing_area = enclosing_area + AREA_EPSILON

    iou = intersection / union
    return BoxOverlap(iou=iou, giou=iou - (enclosing_area - union) / enclosing_area)


def _compute_area(top_left: Tensor, bottom_right: Tensor) -> Tensor:
    size = ops.relu(bottom_right - top_left)
    return size[..., 0] * size[..., 1]
