"""Tracing a network into the TensorFlow graphs that the converters read."""

import errno
from pathlib import Path
from typing import Any

import tensorflow as tf

from modelpack_reid.inference.model_card import ModelCard
from modelpack_reid.models.backbones.registry import IMAGENET_PIXEL_MEAN, IMAGENET_PIXEL_STD
from modelpack_reid.models.network import InferenceNetwork
from modelpack_reid.models.types import ForwardOptions

TfFunction = Any
"""The result of `tf.function`, with an input signature."""

WRITE_FAILURE_MESSAGE = "Write failed; the disk may be full"


def trace_signature(
    network: InferenceNetwork,
    card: ModelCard,
    signature: str,
    *,
    batch_size: int | None = None,
    input_name: str = "images",
    input_dtype: tf.DType = tf.uint8,
) -> TfFunction:
    """Return `signature` as a function of images at the model's input shape. For int8 it ends at the raw outputs."""
    infer = network.infer_raw if card.quantization == "int8" else network.infer
    height, width = card.architecture.get_input_shape(signature)
    if card.layout == "nchw":

        def infer_from_nchw(images: tf.Tensor) -> Any:
            pixels = tf.transpose(images, (0, 2, 3, 1)) * IMAGENET_PIXEL_STD + IMAGENET_PIXEL_MEAN
            return infer(signature, pixels, ForwardOptions())

        nchw_spec = tf.TensorSpec((batch_size, 3, height, width), tf.float32, input_name)
        return tf.function(infer_from_nchw, [nchw_spec], autograph=False)

    input_spec = tf.TensorSpec((batch_size, height, width, 3), input_dtype, input_name)
    return tf.function(lambda images: infer(signature, images, ForwardOptions()), [input_spec], autograph=False)


def save_functions(functions: dict[str, TfFunction], path: Path, signatures: dict[str, TfFunction]) -> None:
    """Write a SavedModel with `functions` and only the variables that they read, which omits the unfolded weights."""
    module = tf.Module()
    module.weights = [
        variable for function in functions.values() for variable in function.get_concrete_function().variables
    ]
    for name, function in functions.items():
        setattr(module, name, function)

    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    try:
        tf.saved_model.save(module, str(path), signatures, options)
    except tf.errors.OpError as error:
        raise OSError(errno.EIO, WRITE_FAILURE_MESSAGE, str(path)) from error
