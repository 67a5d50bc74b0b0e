"""The ONNX writer: one file, with `model.json` in its metadata."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import tf2onnx
from numpy.typing import NDArray
from onnx import numpy_helper
from onnxruntime import quantization

from modelpack_reid.exporting.formats import CalibrationImages
from modelpack_reid.exporting.formats.tracing import trace_signature
from modelpack_reid.inference.model_card import MODEL_CARD_FILE, ModelCard
from modelpack_reid.inference.preprocessing import convert_to_nchw
from modelpack_reid.models.backbones.registry import BACKBONES
from modelpack_reid.models.network import InferenceNetwork

OPSET_VERSION = 17
INPUT_NAMES = ("images", "crops")
"""The input of the first signature, and that of a joint model's second signature, `embed`."""

CONVOLUTION_OP_TYPES = ("Conv", "Relu", "Clip")
"""Convolutions and their activations."""


class _CalibrationReader(quantization.CalibrationDataReader):
    """Feeds calibration images to ONNX Runtime's quantiser, one at a time."""

    def __init__(self, input_name: str, images: NDArray[Any]) -> None:
        self._feeds = ({input_name: image[None]} for image in images)

    def get_next(self) -> dict[str, NDArray[Any]] | None:
        return next(self._feeds, None)


def write_model(network: InferenceNetwork, card: ModelCard, path: Path, calibration_images: CalibrationImages) -> None:
    """Write one graph with an input per signature. An int8 NHWC CNN with one signature has a batch size of 1."""
    is_transformer = BACKBONES[card.architecture.backbone].is_transformer
    models = []
    for signature, input_name in zip(card.architecture.signatures, INPUT_NAMES, strict=False):
        function = trace_signature(network, card, signature, input_name=input_name)
        model, _ = tf2onnx.convert.from_function(function, function.input_signature, OPSET_VERSION)
        if card.quantization == "int8" and is_transformer:
            model = _quantize_dynamically(model, temporary_path=path)
        elif card.quantization == "int8":
            images = calibration_images[signature]
            model = _quantize_to_int8(model, convert_to_nchw(images) if card.layout == "nchw" else images, path)
        elif card.quantization == "float16":
            _store_kernels_in_float16(model.graph)
        models.append(model)

    is_joint = len(models) > 1
    model = _merge_models(*models) if is_joint else models[0]
    is_fixed = card.quantization == "int8" and card.layout == "nhwc" and not (is_joint or is_transformer)
    _set_batch_dimensions(model.graph, is_fixed=is_fixed)
    path.write_bytes(model.SerializeToString())


def write_card(path: Path, card: ModelCard) -> None:
    """Append `model.json` as metadata. Concatenated protocol buffers parse as one, so the weights are not rewritten."""
    entry = onnx.StringStringEntryProto(key=MODEL_CARD_FILE, value=card.to_json())
    with path.open("ab") as file:
        file.write(onnx.ModelProto(metadata_props=[entry]).SerializeToString())


def _set_batch_dimensions(graph: onnx.GraphProto, *, is_fixed: bool) -> None:
    """Give each input and output a batch dimension of 1, or a symbolic one, and delete the inferred inner shapes."""
    for value_info in (*graph.input, *graph.output):
        if is_fixed:
            dimension = onnx.TensorShapeProto.Dimension(dim_value=1)
        else:
            dimension = onnx.TensorShapeProto.Dimension(dim_param=f"{value_info.name}_batch")
        value_info.type.tensor_type.shape.dim[0].CopyFrom(dimension)
    del graph.value_info[:]


def _quantize_to_int8(model: onnx.ModelProto, images: NDArray[Any], temporary_path: Path) -> onnx.ModelProto:
    """Quantise the nodes from the first convolution to the last."""
    downstream_nodes = _find_reachable_nodes(model.graph.node, upstream=False)
    upstream_nodes = _find_reachable_nodes(model.graph.node, upstream=True)
    quantization.quantize_static(
        model,
        temporary_path,
        _CalibrationReader(model.graph.input[0].name, images),
        nodes_to_quantize=sorted(downstream_nodes & upstream_nodes),
        per_channel=True,
        reduce_range=True,  # 7-bit weights, because 8-bit products saturate on a CPU without VNNI.
        activation_type=quantization.QuantType.QUInt8,
    )
    return onnx.load_model_from_string(temporary_path.read_bytes())


def _quantize_dynamically(model: onnx.ModelProto, temporary_path: Path) -> onnx.ModelProto:
    """Quantise the matrix products with weights, with activation ranges measured at run time.

    A transformer's activations have outliers, for which fixed ranges are too coarse.
    """
    quantization.quantize_dynamic(model, temporary_path, ["MatMul", "Gemm"], per_channel=True, reduce_range=True)
    return onnx.load_model_from_string(temporary_path.read_bytes())


def _find_reachable_nodes(nodes: Sequence[onnx.NodeProto], *, upstream: bool) -> set[str]:
    """Return the names of the convolutions and of all nodes downstream, or `upstream`, of one.

    `nodes` must be in topological order.
    """
    node_names = set()
    reached_tensors: set[str] = set()
    for node in reversed(nodes) if upstream else nodes:
        incoming_tensors = node.output if upstream else node.input
        outgoing_tensors = node.input if upstream else node.output
        if node.op_type in CONVOLUTION_OP_TYPES or reached_tensors.intersection(incoming_tensors):
            node_names.add(node.name)
            reached_tensors.update(outgoing_tensors)
    return node_names


def _store_kernels_in_float16(graph: onnx.GraphProto) -> None:
    """Store each kernel in float16, with a cast to float32 that a runtime folds when it loads the file."""
    weight_names = {node.input[1] for node in graph.node if node.op_type in ("Conv", "MatMul", "Gemm")}
    cast_nodes = []
    for initializer in graph.initializer:
        is_kernel = len(initializer.dims) in (2, 4) and initializer.dims[0] > 1 and initializer.name in weight_names
        if is_kernel and initializer.data_type == onnx.TensorProto.FLOAT:
            name = initializer.name
            float16_name = f"{name}/float16"
            float16_values = numpy_helper.to_array(initializer).astype(np.float16)
            initializer.CopyFrom(numpy_helper.from_array(float16_values, float16_name))
            cast_nodes.append(onnx.helper.make_node("Cast", [float16_name], [name], to=onnx.TensorProto.FLOAT))

    nodes = [*cast_nodes, *graph.node]
    del graph.node[:]
    graph.node.extend(nodes)


def _merge_models(detector: onnx.ModelProto, embedder: onnx.ModelProto) -> onnx.ModelProto:
    """Return one graph with the inputs and outputs of both.

    Neither input has a default value, because that is an initializer, which OpenVINO and TensorRT treat as a constant.
    """
    embedder = onnx.compose.add_prefix(embedder, "second/", rename_inputs=False, rename_outputs=False)
    return onnx.compose.merge_models(detector, embedder, io_map=[])
