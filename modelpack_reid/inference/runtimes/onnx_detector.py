"""The runtime of a third-party ONNX detector, which has no model card."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import yaml

from modelpack_reid.errors import UserError
from modelpack_reid.inference.batching import BatchOutputs, ImageBatch
from modelpack_reid.inference.model_card import MODEL_CARD_FILE, ModelCard
from modelpack_reid.inference.preprocessing import CHANNEL_COUNT
from modelpack_reid.inference.runtimes.detector_layouts import (
    SUPPORTED_LAYOUTS_TEXT,
    ULTRALYTICS_RAW,
    YOLOX,
    Array,
    Candidates,
    NamedArrays,
    recognize_layout,
)
from modelpack_reid.inference.runtimes.onnx_sessions import open_session
from modelpack_reid.inference.runtimes.openvino import STREAM_COUNT
from modelpack_reid.io.hashing import compute_file_hash
from modelpack_reid.models.coco import COCO_CLASSES
from modelpack_reid.models.config import Architecture
from modelpack_reid.vision.detections import FALLBACK_SCORE_THRESHOLD
from modelpack_reid.vision.embeddings import COSINE
from modelpack_reid.vision.types import MAX_PIXEL_VALUE, ImageArray, Shape

DEFAULT_INPUT_SHAPE = (640, 640)
PROBE_SHAPE = (96, 128)
"""A small input that shows whether a graph accepts other shapes than the one that it declares."""
PROBE_GRAY_LEVEL = 114
SIZE_INPUT_NAME = "orig_target_sizes"
"""RT-DETR's and D-FINE's second input: the width and height to which the graph scales its boxes."""
DETECTOR_OUTPUT_RANK = 3


def read_onnx_detector(path: Path) -> onnx.ModelProto | None:
    """Return the graph at `path` if it has no model card and outputs a list of rows per image, as detectors do."""
    with suppress(Exception):  # The runtime for our own exports reports a damaged file.
        model = onnx.load(path, format="protobuf")
        has_card = any(entry.key == MODEL_CARD_FILE for entry in model.metadata_props)
        if not has_card and any(len(_get_shape(output)) == DETECTOR_OUTPUT_RANK for output in model.graph.output):
            return model
    return None


class OnnxDetectorRuntime:
    """Runs a detector of one of the layouts in `detector_layouts`, one image per request.

    Args:
        path: The ONNX file, for messages and for the weights digest.
        model: Its content, which this modifies.
        device: "auto", "cpu", "gpu" or "gpu:N".
        precision: "auto" or a dtype name.

    Attributes:
        layout: The recognised layout.
        is_resizable: Whether `detect_candidates` accepts any shape whose sides are multiples of 32.
        executor: Has one thread for each request that can run in parallel.

    Raises:
        UserError: If the inputs or outputs are not recognised, or the graph does not run.
    """

    def __init__(self, path: Path, model: onnx.ModelProto, device: str, precision: str) -> None:
        self._path = path
        self._metadata = {entry.key: entry.value for entry in model.metadata_props}
        self._output_names = [output.name for output in model.graph.output]
        self._image_input, self._size_input = _get_inputs(path, model)
        self._batch_size, _, height, width = _get_shape(self._image_input)

        try:
            self._input_shape = (height, width) if height and width else self._read_trained_shape()
            outputs, probe_shape = self._open_and_probe(model, device, precision)
            self._classes = self._read_class_names()
        except UserError:
            raise
        except Exception as error:  # The exceptions of the runtimes have no narrower base class.
            raise UserError(f"{path} cannot be run as a detector: {' '.join(str(error).split())}") from error

        layout = recognize_layout(outputs, probe_shape, self._metadata)
        if layout is None:
            description = ", ".join(f"{name} {['batch', *array.shape]}" for name, array in outputs.items())
            task_text = f" for the task {self._metadata['task']}" if "task" in self._metadata else ""
            raise UserError(f"{path} outputs {description}{task_text}. Expected {SUPPORTED_LAYOUTS_TEXT}.")
        self.layout = layout
        self._classes = self._classes or _make_class_names(layout.count_classes(outputs))

        self.library = self._session.library
        self.device = self._session.device
        self.precision = self._session.precision
        self.executor = ThreadPoolExecutor(STREAM_COUNT)

    def create_card(self) -> ModelCard:
        """Return a card for the model."""
        architecture = Architecture(self.layout.name, frame_shape=self._input_shape, classes=self._classes)
        digest = compute_file_hash(self._path)
        return ModelCard(architecture, COSINE, score_threshold=FALLBACK_SCORE_THRESHOLD, weights_digest=digest)

    def run(self, signature: str, images: ImageBatch) -> BatchOutputs:
        """Return the `boxes`, `scores` and `classes` of each image's candidates."""
        results = list(self.executor.map(self.detect_candidates, images))

        # A graph that includes NMS may return another number of boxes for each image.
        shape = (len(results), max(len(result.boxes) for result in results))
        boxes, scores, classes = np.zeros((*shape, 4), np.float32), np.zeros(shape, np.float32), np.zeros(shape, int)
        for index, result in enumerate(results):
            box_count = len(result.boxes)
            boxes[index, :box_count] = result.boxes
            scores[index, :box_count] = result.class_scores.max(axis=1)
            classes[index, :box_count] = result.class_scores.argmax(axis=1)
        return {"boxes": boxes, "scores": scores, "classes": classes}

    def detect_candidates(self, image: ImageArray) -> Candidates:
        """Return the boxes of one RGB image before NMS. This method is thread-safe."""
        pixels = image[..., ::-1] if self.layout.is_raw_bgr else image / np.float32(MAX_PIXEL_VALUE)
        return self.layout.decode(self._run_graph(pixels), image.shape[:2], len(self._classes))

    def _run_graph(self, pixels: Array) -> NamedArrays:
        """Return the outputs for `[height, width, 3]` pixels. A graph with a fixed batch size gets copies of them."""
        height, width, _ = pixels.shape
        values = [(self._image_input, pixels.transpose(2, 0, 1))]
        if self._size_input is not None:
            values.append((self._size_input, np.array([width, height])))

        inputs = {}
        for graph_input, value in values:
            dtype = onnx.helper.tensor_dtype_to_np_dtype(graph_input.type.tensor_type.elem_type)
            batch = np.broadcast_to(value, (self._batch_size or 1, *value.shape))
            inputs[graph_input.name] = np.ascontiguousarray(batch, dtype)

        outputs = zip(self._output_names, self._session.run(inputs), strict=True)
        return {name: output[0].astype(np.float32, copy=False) for name, output in outputs}

    def _open_and_probe(self, model: onnx.ModelProto, device: str, precision: str) -> tuple[NamedArrays, Shape]:
        """Open the graph, resizable if possible. Return its outputs for a blank image, and that image's shape."""

        def probe_graph(shape: Shape) -> NamedArrays:
            return self._run_graph(np.full((*shape, CHANNEL_COUNT), PROBE_GRAY_LEVEL, np.uint8))

        # YOLOX declares a shape that its graph does not depend on. Most other graphs have their cell grid built in.
        _, _, height, _ = _get_shape(self._image_input)
        if len(self._output_names) == 1 and not (height and "names" in self._metadata):
            with suppress(Exception):
                self._session = open_session(_remove_shapes(model, self._image_input.name), device, precision)
                outputs = probe_graph(PROBE_SHAPE)
                self.is_resizable = recognize_layout(outputs, PROBE_SHAPE, self._metadata) in (YOLOX, ULTRALYTICS_RAW)
                if self.is_resizable:
                    return outputs, PROBE_SHAPE

        self.is_resizable = False
        self._session = open_session(model, device, precision)
        return probe_graph(self._input_shape), self._input_shape

    def _read_trained_shape(self) -> Shape:
        height, width = yaml.safe_load(self._metadata.get("imgsz", "")) or DEFAULT_INPUT_SHAPE
        return int(height), int(width)

    def _read_class_names(self) -> tuple[str, ...]:
        """Return the names in Ultralytics' metadata, or none."""
        names_by_index = yaml.safe_load(self._metadata.get("names", "")) or {}
        return tuple(str(names_by_index[index]) for index in range(len(names_by_index)))


def _get_shape(value: onnx.ValueInfoProto) -> list[int]:
    """Return the declared shape, with 0 for each dimension that is not fixed."""
    return [max(dimension.dim_value, 0) for dimension in value.type.tensor_type.shape.dim]


def _get_inputs(path: Path, model: onnx.ModelProto) -> tuple[onnx.ValueInfoProto, onnx.ValueInfoProto | None]:
    """Return the image input and the size input, if there is one. Raises `UserError` for any other input."""
    weight_names = {initializer.name for initializer in model.graph.initializer}
    inputs = {value.name: value for value in model.graph.input if value.name not in weight_names}
    description = ", ".join(f"{name} {_get_shape(value)}" for name, value in inputs.items())

    size_input = inputs.pop(SIZE_INPUT_NAME, None)
    match [_get_shape(value) for value in inputs.values()]:
        case [[_, channel_count, _, _]] if channel_count in (0, CHANNEL_COUNT):
            [image_input] = inputs.values()
            return image_input, size_input
    raise UserError(
        f"{path} takes {description}. Expected a detector that takes [batch, 3, height, width] images, and at most "
        f"{SIZE_INPUT_NAME} besides."
    )


def _remove_shapes(model: onnx.ModelProto, input_name: str) -> onnx.ModelProto:
    """Return a copy of `model` for single images of any height and width."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    del copy.graph.value_info[:]
    for output in copy.graph.output:
        output.type.tensor_type.ClearField("shape")

    image_input = next(value for value in copy.graph.input if value.name == input_name)
    batch, _, height, width = image_input.type.tensor_type.shape.dim
    batch.dim_value = max(batch.dim_value, 1)
    height.dim_param = "height"
    width.dim_param = "width"
    return copy


def _make_class_names(class_count: int | None) -> tuple[str, ...]:
    """Return COCO's names unless the file has another number of classes, and then the class indices as text."""
    if class_count in (None, len(COCO_CLASSES)):
        return tuple(COCO_CLASSES)
    return tuple(str(index) for index in range(class_count or 0))
