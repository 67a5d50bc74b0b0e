"""Conversion of a YOLOX model in ONNX, as its authors export it, to this package's tensor names and layouts.

Such a file has no batch norms and few meaningful names, so its convolutions are identified by their order in the graph.
This module does not import Keras.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from modelpack_reid.errors import UserError
from modelpack_reid.models.types import NamedArrays
from modelpack_reid.vision.types import MAX_PIXEL_VALUE

STEM_CHANNELS = 64
"""At a width multiplier of 1."""
STAGE_BLOCK_COUNTS = {"dark2": 1, "dark3": 3, "dark4": 3, "dark5": 1}
PREDICTOR_SUFFIXES = (".boxes", ".objectness", ".classes")
SPACE_TO_DEPTH_CHANNELS = 12
MIN_KERNEL_NORM = 1e-6


class OnnxConv(NamedTuple):
    """The weights of one convolution. `kernel` is `[height, width, in_channels, out_channels]`."""

    kernel: NDArray[Any]
    bias: NDArray[Any]


class YoloxFile(NamedTuple):
    """The converted tensors of a file, and the properties that identify its backbone."""

    arrays: NamedArrays
    width_multiplier: float
    is_separable: bool


def is_onnx_file(path: Path) -> bool:
    """Return whether `path` is a file with the suffix of ONNX."""
    return path.suffix.lower() == ".onnx" and path.is_file()


def read_yolox_file(path: Path) -> YoloxFile:
    """Read a YOLOX model that takes BGR pixel values of 0 to 255. Raises `UserError` for any other file."""
    convs = _read_convs(path)
    is_separable = any(conv.kernel.shape[2] == 1 for conv in convs)
    names = list(iterate_conv_names(is_separable=is_separable))
    if len(convs) != len(names) or convs[0].kernel.shape[:3] != (3, 3, SPACE_TO_DEPTH_CHANNELS):
        raise UserError(
            f"{path} is not a float32 export of YOLOX-S or YOLOX-Nano: expected {len(names)} convolutions with biases, "
            f"after a space-to-depth stem, and found {len(convs)}. --weights takes no other ONNX model."
        )

    convs[0] = convs[0]._replace(kernel=_convert_stem_kernel(convs[0].kernel))
    arrays: NamedArrays = {}
    for name, conv in zip(names, convs, strict=True):
        if name.endswith(PREDICTOR_SUFFIXES):
            arrays |= {f"{name}/kernel": conv.kernel[0, 0], f"{name}/bias": conv.bias}
        else:
            arrays |= _split_off_batch_norm(name, conv)
    return YoloxFile(arrays, len(convs[0].bias) / STEM_CHANNELS, is_separable)


def iterate_conv_names(*, is_separable: bool) -> Iterator[str]:
    """Yield the layer name of each convolution, in the post-order of a depth-first search from the graph's output."""

    def list_spatial_convs(name: str) -> list[str]:
        return [f"{name}.dconv", f"{name}.pconv"] if is_separable else [name]

    def iterate_block(name: str, block_count: int = 1) -> Iterator[str]:
        yield f"{name}.conv1"
        for index in range(block_count):
            yield from (f"{name}.m.{index}.conv1", *list_spatial_convs(f"{name}.m.{index}.conv2"))
        yield from (f"{name}.conv2", f"{name}.conv3")

    def iterate_level_head(name: str) -> Iterator[str]:
        yield f"{name}.stem"
        for tower, predictors in (("box_tower", PREDICTOR_SUFFIXES[:2]), ("class_tower", PREDICTOR_SUFFIXES[2:])):
            yield from (*list_spatial_convs(f"{name}.{tower}.0"), *list_spatial_convs(f"{name}.{tower}.1"))
            yield from (name + suffix for suffix in predictors)

    yield "stem"
    *early_stages, (last_stage, last_block_count) = STAGE_BLOCK_COUNTS.items()
    for stage, block_count in early_stages:
        yield from (*list_spatial_convs(f"{stage}.0"), *iterate_block(f"{stage}.1", block_count))
    yield from (*list_spatial_convs(f"{last_stage}.0"), f"{last_stage}.1.conv1", f"{last_stage}.1.conv2")
    yield from iterate_block(f"{last_stage}.2", last_block_count)

    yield from ("neck.lateral_conv0", *iterate_block("neck.C3_p4"), "neck.reduce_conv1", *iterate_block("neck.C3_p3"))
    yield from iterate_level_head("head.8")
    yield from (*list_spatial_convs("neck.bu_conv2"), *iterate_block("neck.C3_n3"), *iterate_level_head("head.16"))
    yield from (*list_spatial_convs("neck.bu_conv1"), *iterate_block("neck.C3_n4"), *iterate_level_head("head.32"))


def _read_convs(path: Path) -> list[OnnxConv]:
    """Return the convolutions that have a stored kernel and bias, in the order of `iterate_conv_names`."""
    import onnx
    from google.protobuf.message import DecodeError

    try:
        graph = onnx.load_model_from_string(path.read_bytes()).graph
        arrays = {
            tensor.name: onnx.numpy_helper.to_array(tensor).astype(np.float32)
            for tensor in graph.initializer
            if not onnx.external_data_helper.uses_external_data(tensor)  # That would name another file to read.
        }
    except (DecodeError, ValueError, TypeError, KeyError) as error:
        raise UserError(f"{path} is truncated, or is not an ONNX file ({error}).") from error

    convs = []
    for node in _iterate_in_post_order(graph):
        weights = [arrays[name] for name in node.input[1:] if name in arrays]
        if node.op_type == "Conv" and [weight.ndim for weight in weights] == [4, 1]:
            kernel, bias = weights
            convs.append(OnnxConv(kernel.transpose(2, 3, 1, 0), bias))
    return convs


def _iterate_in_post_order(graph: Any) -> Iterator[Any]:
    """Yield each node after the producers of its inputs. The order does not depend on how the file stores its nodes."""
    unvisited_producers = {node.output[0]: node for node in graph.node if node.output}
    stack = [(None, (output.name for output in graph.output))]
    while stack:
        node, input_names = stack[-1]
        producer = next((unvisited_producers.pop(name) for name in input_names if name in unvisited_producers), None)
        if producer is not None:
            stack.append((producer, (name for name in producer.input)))
            continue
        stack.pop()
        if node is not None:
            yield node


def _convert_stem_kernel(kernel: NDArray[Any]) -> NDArray[Any]:
    """Convert a 3x3 kernel after space-to-depth of BGR 0 to 255, to a 6x6 kernel at stride 2 for RGB 0 to 1."""
    # The input channels are ordered by column parity, then row parity, then colour.
    by_parity = kernel.reshape(3, 3, 2, 2, 3, -1)
    interleaved: NDArray[Any] = by_parity.transpose(0, 3, 1, 2, 4, 5).reshape(6, 6, 3, -1)
    return interleaved[:, :, ::-1] * MAX_PIXEL_VALUE


def _split_off_batch_norm(name: str, conv: OnnxConv) -> NamedArrays:
    """Return an equivalent convolution and batch norm, in which each output channel's kernel has a norm of 1.

    Folded kernels differ in magnitude by orders, whereas Adam takes steps of one size for all of them.
    """
    norms = np.maximum(np.sqrt(np.square(conv.kernel).sum(axis=(0, 1, 2))), MIN_KERNEL_NORM)
    return {
        f"{name}.conv/kernel": conv.kernel / norms,
        f"{name}.bn/scale": norms,
        f"{name}.bn/offset": conv.bias,
        f"{name}.bn/mean": np.zeros_like(norms),
        f"{name}.bn/variance": np.ones_like(norms),
    }
