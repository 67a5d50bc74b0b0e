"""The input and output conventions of third-party detectors in ONNX, and their recognition."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from modelpack_reid.data.targets import get_cell_grid
from modelpack_reid.vision.types import Shape

type Array = NDArray[Any]
type NamedArrays = Mapping[str, Array]

CELL_STRIDES = (8, 16, 32)
BOX_LENGTH = 4
END_TO_END_ROW_LENGTH = 6
"""A box, a score and a class index."""
YOLOV5_ANCHOR_COUNT = 3
SOFTMAX_DETR_LOGIT_COUNT = 92
"""The original DETR and YOLOS have RT-DETR's output names, but other inputs and a softmax with a no-object class."""
ULTRALYTICS_TASKS = ("detect", "segment", "pose")
"""The tasks whose first output starts with upright boxes and class scores."""
SUPPORTED_LAYOUTS_TEXT = (
    "Ultralytics' [batch, 4 + classes, cells] or [batch, boxes, 6]; YOLOX's [batch, cells, 5 + classes]; or RT-DETR's "
    "and D-FINE's labels, boxes and scores, or logits and pred_boxes"
)


class Candidates(NamedTuple):
    """The boxes of one image before NMS: xyxy `boxes` in input pixels, and `class_scores`, `[boxes, classes]`."""

    boxes: Array
    class_scores: Array


@dataclass(frozen=True, kw_only=True)
class DetectorLayout:
    """One family of detectors.

    Attributes:
        name: Its `backbone` in the model card.
        decode: Converts the outputs for one image, given the input shape and the class count.
        count_classes: Returns the class count of those outputs, or None if they do not show it.
        is_raw_bgr: Whether the input is BGR from 0 to 255. Otherwise it is RGB from 0 to 1.
    """

    name: str
    decode: Callable[[NamedArrays, Shape, int], Candidates]
    count_classes: Callable[[NamedArrays], int | None] = lambda outputs: None
    is_raw_bgr: bool = False


def recognize_layout(outputs: NamedArrays, input_shape: Shape, metadata: Mapping[str, str]) -> DetectorLayout | None:
    """Return the layout of `outputs`, which are those of one blank image without the batch axis, or None."""
    if outputs.keys() >= {"labels", "boxes", "scores"}:
        return RTDETR_POSTPROCESSED
    if outputs.keys() >= {"logits", "pred_boxes"}:
        return None if outputs["logits"].shape[-1] == SOFTMAX_DETR_LOGIT_COUNT else RTDETR_LOGITS

    output = _get_first_output(outputs)
    if output.ndim != 2 or metadata.get("task", "detect") not in ULTRALYTICS_TASKS:
        return None

    row_count, row_length = output.shape
    cell_count = len(get_cell_grid(input_shape, CELL_STRIDES).centers)
    if "RTDETR" in metadata.get("head", "") + metadata.get("description", "").upper().replace("-", ""):
        return ULTRALYTICS_RTDETR
    if row_length > BOX_LENGTH + 1 and row_count == cell_count:
        # Decoded centres span the image, and undecoded ones are offsets in cells.
        return YOLOX_DECODED if output[:, 0].max() > input_shape[1] / 2 else YOLOX
    if row_length > BOX_LENGTH + 1 and row_count == YOLOV5_ANCHOR_COUNT * cell_count:
        return YOLOV5
    if BOX_LENGTH < row_count < row_length and (row_length == cell_count or "names" in metadata):
        return ULTRALYTICS_RAW
    if row_length == END_TO_END_ROW_LENGTH or (row_length > END_TO_END_ROW_LENGTH and "names" in metadata):
        return ULTRALYTICS_END_TO_END
    return None


def _get_first_output(outputs: NamedArrays) -> Array:
    return next(iter(outputs.values()))


def _convert_to_corners(center_boxes: Array) -> Array:
    centers, sizes = np.hsplit(center_boxes, 2)
    return np.hstack([centers - sizes / 2, centers + sizes / 2])


def _denormalize_boxes(center_boxes: Array, input_shape: Shape) -> Array:
    height, width = input_shape
    return _convert_to_corners(center_boxes) * np.array([width, height, width, height], np.float32)


def _scatter_scores(scores: Array, class_indices: Array, class_count: int) -> Array:
    return scores[:, None] * (class_indices[:, None] == np.arange(class_count))


def _decode_objectness_rows(outputs: NamedArrays, input_shape: Shape, class_count: int) -> Candidates:
    center_boxes, objectness, class_scores = np.hsplit(_get_first_output(outputs), [BOX_LENGTH, BOX_LENGTH + 1])
    return Candidates(_convert_to_corners(center_boxes), objectness * class_scores[:, :class_count])


def _decode_yolox(outputs: NamedArrays, input_shape: Shape, class_count: int) -> Candidates:
    offsets, log_sizes, objectness, class_scores = np.hsplit(_get_first_output(outputs), [2, 4, 5])
    grid = get_cell_grid(input_shape, CELL_STRIDES)
    cell_corners = grid.centers - grid.strides / 2
    center_boxes = np.hstack([cell_corners + grid.strides * offsets, grid.strides * np.exp(log_sizes)])
    return Candidates(_convert_to_corners(center_boxes), objectness * class_scores)


def _decode_ultralytics_raw(outputs: NamedArrays, input_shape: Shape, class_count: int) -> Candidates:
    center_boxes, class_scores = np.hsplit(_get_first_output(outputs).T, [BOX_LENGTH])
    return Candidates(_convert_to_corners(center_boxes), class_scores[:, :class_count])


def _decode_ultralytics_end_to_end(outputs: NamedArrays, input_shape: Shape, class_count: int) -> Candidates:
    rows = _get_first_output(outputs)
    scores, class_indices = rows[:, BOX_LENGTH:END_TO_END_ROW_LENGTH].T
    return Candidates(rows[:, :BOX_LENGTH], _scatter_scores(scores, class_indices, class_count))


def _decode_ultralytics_rtdetr(outputs: NamedArrays, input_shape: Shape, class_count: int) -> Candidates:
    center_boxes, class_scores = np.hsplit(_get_first_output(outputs), [BOX_LENGTH])
    # Older releases export a score per class, and newer ones a score and a class index.
    if class_scores.shape[1] == 2 and not np.any(class_scores[:, 1] % 1):
        scores, class_indices = class_scores.T
        class_scores = _scatter_scores(scores, class_indices, class_count)
    return Candidates(_denormalize_boxes(center_boxes, input_shape), class_scores)


def _decode_rtdetr_postprocessed(outputs: NamedArrays, input_shape: Shape, class_count: int) -> Candidates:
    return Candidates(outputs["boxes"], _scatter_scores(outputs["scores"], outputs["labels"], class_count))


def _decode_rtdetr_logits(outputs: NamedArrays, input_shape: Shape, class_count: int) -> Candidates:
    return Candidates(_denormalize_boxes(outputs["pred_boxes"], input_shape), expit(outputs["logits"]))


def _count_objectness_classes(outputs: NamedArrays) -> int:
    return int(_get_first_output(outputs).shape[1]) - BOX_LENGTH - 1


YOLOX = DetectorLayout(name="yolox", decode=_decode_yolox, count_classes=_count_objectness_classes, is_raw_bgr=True)
YOLOX_DECODED = DetectorLayout(
    name="yolox",
    decode=_decode_objectness_rows,
    count_classes=_count_objectness_classes,
    is_raw_bgr=True,
)
ULTRALYTICS_RAW = DetectorLayout(
    name="yolo",
    decode=_decode_ultralytics_raw,
    count_classes=lambda outputs: len(_get_first_output(outputs)) - BOX_LENGTH,
)
ULTRALYTICS_END_TO_END = DetectorLayout(name="yolo", decode=_decode_ultralytics_end_to_end)
YOLOV5 = DetectorLayout(
    name="yolo",
    decode=_decode_objectness_rows,
    count_classes=_count_objectness_classes,
)
ULTRALYTICS_RTDETR = DetectorLayout(name="rtdetr", decode=_decode_ultralytics_rtdetr)
RTDETR_POSTPROCESSED = DetectorLayout(name="rtdetr", decode=_decode_rtdetr_postprocessed)
RTDETR_LOGITS = DetectorLayout(
    name="rtdetr", decode=_decode_rtdetr_logits, count_classes=lambda outputs: outputs["logits"].shape[-1]
)
