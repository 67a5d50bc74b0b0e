"""The SavedModel writer. The graph includes resizing and NMS, so it runs with TensorFlow alone."""

from collections.abc import Callable
from pathlib import Path

import tensorflow as tf

from modelpack_reid.exporting.formats import CalibrationImages
from modelpack_reid.exporting.formats.tracing import TfFunction, save_functions
from modelpack_reid.inference.model_card import ModelCard
from modelpack_reid.inference.runtimes.savedmodel import DETECT_CELLS_SIGNATURE
from modelpack_reid.models.network import InferenceNetwork
from modelpack_reid.models.types import ForwardOptions
from modelpack_reid.vision.detections import MAX_DETECTIONS, MIN_DETECTION_SCORE, NMS_IOU_THRESHOLD
from modelpack_reid.vision.images import MEAN_COLOR
from modelpack_reid.vision.types import Shape

REJECTED_SCORE = -1.0
"""Replaces the score of a cell that must not enter NMS."""

NamedTensors = dict[str, tf.Tensor]


def write_model(network: InferenceNetwork, card: ModelCard, path: Path, calibration_images: CalibrationImages) -> None:
    """Write a float32 SavedModel whose signatures take uint8 `images` of any batch size and image size."""
    signatures = network.architecture.signatures
    functions = {
        signature: _trace_crop_signature(network, signature) for signature in signatures if signature != "detect"
    }
    if "detect" in signatures:
        score_threshold = card.score_threshold or MIN_DETECTION_SCORE
        detect_cells = _trace_function(lambda images: _detect_cells(network, images))
        functions[DETECT_CELLS_SIGNATURE] = detect_cells
        functions["detect"] = _trace_function(
            lambda images: _select_detections(network, images, detect_cells(images), score_threshold)
        )

    save_functions(functions, path, {"serving_default": functions[signatures[0]], **functions})


def write_card(path: Path, card: ModelCard) -> None:
    """Write `model.json` in the SavedModel's directory."""
    card.write(path)


def _trace_function(function: Callable[[tf.Tensor], NamedTensors]) -> TfFunction:
    input_spec = tf.TensorSpec((None, None, None, 3), tf.uint8, "images")
    return tf.function(function, [input_spec], autograph=False)


def _trace_crop_signature(network: InferenceNetwork, signature: str) -> TfFunction:
    crop_shape = network.architecture.get_input_shape(signature)

    def infer(images: tf.Tensor) -> NamedTensors:
        crops = tf.ensure_shape(_resize_images(images, crop_shape), (None, *crop_shape, 3))
        return network.infer(signature, crops, ForwardOptions())

    return _trace_function(infer)


def _resize_images(images: tf.Tensor, shape: Shape | tf.Tensor) -> tf.Tensor:
    """Return float32 `images` of `shape`. Those that already have it skip the resize, which has only a CPU kernel."""
    return tf.cond(
        tf.reduce_all(tf.shape(images)[1:3] == shape),
        lambda: tf.cast(images, tf.float32),
        lambda: tf.image.resize(images, shape, antialias=True),
    )


def _detect_cells(network: InferenceNetwork, images: tf.Tensor) -> NamedTensors:
    """Letterbox `images` as `preprocess_image` does, and return the outputs of every cell in source pixels."""
    frame_shape = network.architecture.get_input_shape("detect")
    source_shape = tf.cast(tf.shape(images)[1:3], tf.float64)
    content_shape = tf.maximum(tf.round(source_shape * tf.reduce_min(frame_shape / source_shape)), 1)
    resized = _resize_images(images, tf.cast(content_shape, tf.int32))
    frames = tf.image.pad_to_bounding_box(resized - MEAN_COLOR, 0, 0, *frame_shape) + MEAN_COLOR

    cells = network.infer("detect", tf.ensure_shape(frames, (None, *frame_shape, 3)), ForwardOptions())
    source_boxes = cells["boxes"] * _expand_to_xyxy(source_shape / content_shape)
    return cells | {"boxes": tf.clip_by_value(source_boxes, 0, _expand_to_xyxy(source_shape))}


def _expand_to_xyxy(shape: tf.Tensor) -> tf.Tensor:
    """Convert `[height, width]` to float32 `[width, height, width, height]`."""
    return tf.cast(tf.tile(shape[::-1], [2]), tf.float32)


def _select_detections(
    network: InferenceNetwork, images: tf.Tensor, cells: NamedTensors, score_threshold: float
) -> NamedTensors:
    """Return the cells that `Detections.apply_nms` keeps, zero-padded, with their `count` and any `embeddings`."""
    cell_indices, counts = tf.map_fn(
        lambda image_cells: _apply_nms(image_cells, score_threshold),
        cells,
        fn_output_signature=(tf.TensorSpec([MAX_DETECTIONS], tf.int32), tf.int32),
    )
    is_detection = tf.sequence_mask(counts, MAX_DETECTIONS)

    detections = {}
    for name, values in cells.items():
        mask = is_detection[..., None] if name == "boxes" else is_detection
        detections[name] = tf.where(mask, tf.gather(values, cell_indices, batch_dims=1), 0)
    if "embed" in network.architecture.signatures:
        detections["embeddings"] = _embed_boxes(network, images, detections["boxes"], is_detection)
    return detections | {"count": counts}


def _apply_nms(image_cells: NamedTensors, score_threshold: float) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the indices of the cells of one image that per-class NMS keeps, zero-padded, and their number."""
    boxes = image_cells["boxes"]
    scores = image_cells["scores"]
    has_area = tf.reduce_all(boxes[:, 2:] > boxes[:, :2], axis=1)
    candidate_scores = tf.where((scores >= score_threshold) & has_area, scores, REJECTED_SCORE)

    # An offset per class keeps boxes of different classes from overlapping.
    class_offsets = tf.cast(image_cells["classes"], tf.float32)[:, None] * (tf.reduce_max(boxes) + 1)
    indices = tf.image.non_max_suppression(
        boxes + class_offsets,
        candidate_scores,
        max_output_size=MAX_DETECTIONS,
        iou_threshold=NMS_IOU_THRESHOLD,
        score_threshold=REJECTED_SCORE / 2,
    )
    count = tf.size(indices)
    return tf.pad(indices, [(0, MAX_DETECTIONS - count)]), count


def _embed_boxes(network: InferenceNetwork, images: tf.Tensor, boxes: tf.Tensor, is_detection: tf.Tensor) -> tf.Tensor:
    """Return `[batch, MAX_DETECTIONS, embedding_dim]`. Boxes are cropped at source resolution, as by `crop_image`."""
    crop_shape = network.architecture.get_input_shape("embed")
    embedding_dim = network.architecture.embedding_dim
    box_indices = tf.cast(tf.where(is_detection), tf.int32)  # Each row is [image index, detection index].

    def crop_box(box_index: tf.Tensor) -> tf.Tensor:
        box = tf.gather_nd(boxes, box_index)
        left, top = tf.unstack(tf.cast(tf.floor(box[:2]), tf.int32), num=2)
        right, bottom = tf.unstack(tf.cast(tf.math.ceil(box[2:]), tf.int32), num=2)
        image_index = box_index[0]
        return tf.image.resize(images[image_index, top:bottom, left:right], crop_shape, antialias=True)

    def embed_crops() -> tf.Tensor:
        crops = tf.map_fn(crop_box, box_indices, fn_output_signature=tf.TensorSpec((*crop_shape, 3)))
        return network.embed(crops, ForwardOptions())

    embeddings = tf.cond(tf.size(box_indices) > 0, embed_crops, lambda: tf.zeros((0, embedding_dim)))
    return tf.scatter_nd(box_indices, embeddings, (tf.shape(images)[0], MAX_DETECTIONS, embedding_dim))
