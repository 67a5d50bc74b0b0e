"""Dynamic assignment of ground-truth boxes to cells, from the predictions of the same step (SimOTA, Ge et al. 2021)."""

from collections.abc import Mapping

from keras import ops

from modelpack_reid.data.targets import NO_CELL
from modelpack_reid.losses.detection import compute_box_overlap
from modelpack_reid.models.types import Tensor

MAX_SELECTED_CELLS = 10
IOU_EXPONENT = 3
MIN_IOU = 1e-3
"""Added to each IoU, so that the score decides among candidates that do not overlap their box."""


def assign_cells(outputs: Mapping[str, Tensor], batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Select the positive cells among the candidates that `data.targets.encode_candidates` lists.

    A candidate's quality rises with its predicted score and IoU. A box takes its best candidates, as many as the sum of
    their highest IoUs and at least one. A cell that several boxes take goes to the one for which it is best.

    Returns:
        `cell_classes`, `[batch, cells]`, and `cell_boxes`, `[batch, cells, 4]`, as `encode_targets` gives them.
    """
    _, cell_count = outputs["objectness"].shape
    _, box_count, candidate_count = batch["box_cells"].shape
    batch_size = ops.shape(batch["box_cells"])[0]
    is_candidate = batch["box_cells"] != NO_CELL

    # Cells and boxes are indexed across the whole batch.
    frame_indices = ops.arange(batch_size, dtype="int32")[:, None, None]
    cells = ops.maximum(batch["box_cells"], 0) + frame_indices * cell_count
    box_indices = ops.arange(box_count, dtype="int32")[None, :, None] + frame_indices * box_count

    predicted_boxes = ops.take(ops.reshape(ops.stop_gradient(outputs["boxes"]), (-1, 4)), cells, axis=0)
    scores = ops.sigmoid(ops.take(ops.reshape(ops.stop_gradient(outputs["objectness"]), (-1,)), cells, axis=0))
    ious = ops.where(is_candidate, compute_box_overlap(predicted_boxes, batch["boxes"][:, :, None]).iou, 0.0)
    qualities = ops.where(is_candidate, ops.sqrt(scores) * (ious + MIN_IOU) ** IOU_EXPONENT, -1.0)

    top_count = min(MAX_SELECTED_CELLS, candidate_count)
    top_ious, _ = ops.top_k(ious, top_count)
    top_qualities, _ = ops.top_k(qualities, top_count)
    selected_counts = ops.clip(ops.cast(ops.sum(top_ious, axis=-1, keepdims=True), "int32"), 1, top_count)
    is_selected = is_candidate & (qualities >= ops.take_along_axis(top_qualities, selected_counts - 1, axis=-1))

    def compute_cell_maxima(values: Tensor) -> Tensor:
        return ops.segment_max(ops.reshape(values, (-1,)), ops.reshape(cells, (-1,)), batch_size * cell_count)

    best_qualities = compute_cell_maxima(ops.where(is_selected, qualities, -1.0))
    is_best_match = is_selected & (qualities == ops.take(best_qualities, cells, axis=0))
    assigned_indices = ops.reshape(compute_cell_maxima(ops.where(is_best_match, box_indices, -1)), (-1, cell_count))

    assigned_classes = ops.take(ops.reshape(batch["box_classes"], (-1,)), ops.maximum(assigned_indices, 0), axis=0)
    return {
        "cell_classes": ops.where(assigned_indices >= 0, assigned_classes, batch["cell_classes"]),
        "cell_boxes": ops.take(ops.reshape(batch["boxes"], (-1, 4)), ops.maximum(assigned_indices, 0), axis=0),
    }
