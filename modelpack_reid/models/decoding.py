"""Decoding of the heads' raw outputs into boxes, probabilities and L2-normalised embeddings.

int8 exports end at the raw outputs and run without Keras, so `array_module` is either `keras.ops` or `numpy`.
"""

from collections.abc import Mapping
from types import ModuleType

import numpy as np

from modelpack_reid.data.targets import ANCHOR_SCALE, get_cell_grid
from modelpack_reid.models.config import Architecture
from modelpack_reid.models.types import Tensor
from modelpack_reid.vision.embeddings import l2_normalize

MAX_LOG_DISTANCE = 5
"""Upper bound of a predicted edge before `exp`, which keeps boxes finite."""
MAX_LOG_SIZE = 7
"""The same for a predicted width or height."""

EDGE_DIRECTIONS = np.array([-1, -1, 1, 1], np.float32)
"""The direction from a cell's centre to the left, top, right and bottom edge of its box."""

RAW_OUTPUT_NAMES = frozenset({"features", "logits", "edges", "log_sizes"})
"""`Network.infer_raw` returns exactly one of these, and `Network.infer` none."""


def decode_outputs(
    raw_outputs: Mapping[str, Tensor], architecture: Architecture, array_module: ModuleType
) -> dict[str, Tensor]:
    """Convert the outputs of `Network.infer_raw` to those of `Network.infer`."""
    if "features" in raw_outputs:
        return {"embeddings": l2_normalize(raw_outputs["features"], array_module=array_module)}
    if "logits" in raw_outputs:
        return {"probabilities": _compute_softmax(raw_outputs["logits"], array_module)}
    return _decode_detections(raw_outputs, architecture, array_module)


def decode_boxes(raw_outputs: Mapping[str, Tensor], architecture: Architecture, array_module: ModuleType) -> Tensor:
    """Return the xyxy boxes in pixels, `[batch, cells, 4]`, for the outputs of `DetectionHead` or `YoloxHead`."""
    grid = get_cell_grid(architecture.get_input_shape("detect"), architecture.cell_strides)

    # All four coordinates share each product and sum. OpenVINO 2026.5 gives wrong bfloat16 results if the two corners
    # are sliced and computed separately.
    if "edges" in raw_outputs:
        scales = array_module.exp(array_module.minimum(raw_outputs["edges"], MAX_LOG_DISTANCE))
        return scales * (grid.strides * EDGE_DIRECTIONS * ANCHOR_SCALE / 2) + np.tile(grid.centers, 2)

    sizes = array_module.exp(array_module.minimum(raw_outputs["log_sizes"], MAX_LOG_SIZE))
    center_offsets = array_module.concatenate([raw_outputs["center_offsets"]] * 2, axis=-1)
    edge_offsets = center_offsets + array_module.concatenate([sizes] * 2, axis=-1) * (EDGE_DIRECTIONS / 2)
    return edge_offsets * grid.strides + np.tile(grid.centers - grid.strides / 2, 2)


def _decode_detections(
    raw_outputs: Mapping[str, Tensor], architecture: Architecture, array_module: ModuleType
) -> dict[str, Tensor]:
    """Return each cell's box, class and score, which is its objectness times its highest class probability."""
    boxes = decode_boxes(raw_outputs, architecture, array_module)
    objectness = _compute_sigmoid(raw_outputs["objectness"], array_module)
    if "class_logits" not in raw_outputs:
        return {"boxes": boxes, "scores": objectness, "classes": array_module.zeros_like(objectness, "int32")}

    logits = raw_outputs["class_logits"]
    class_count = logits.shape[-1]
    max_logits = array_module.max(logits, axis=-1, keepdims=True)
    if "edges" in raw_outputs:
        max_probabilities = array_module.max(_compute_softmax(logits, array_module), axis=-1)
    else:
        max_probabilities = _compute_sigmoid(max_logits[..., 0], array_module)

    # This computes argmax. Keras implements `argmax` with an operation that no converter supports.
    candidates = array_module.where(logits < max_logits, class_count, array_module.arange(class_count, dtype="int32"))
    classes = array_module.min(candidates, axis=-1)
    return {"boxes": boxes, "scores": objectness * max_probabilities, "classes": classes}


def _compute_sigmoid(logits: Tensor, array_module: ModuleType) -> Tensor:
    return (array_module.tanh(logits / 2) + 1) / 2


def _compute_softmax(logits: Tensor, array_module: ModuleType) -> Tensor:
    exponentials = array_module.exp(logits - array_module.max(logits, axis=-1, keepdims=True))
    return exponentials / array_module.sum(exponentials, axis=-1, keepdims=True)
