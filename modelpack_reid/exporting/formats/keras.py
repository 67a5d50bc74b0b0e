"""The Keras writer: a functional model of built-in layers, which loads without this package on any backend.

The network is called on symbolic tensors. Each of its layers that has weights is replaced by built-in layers.
"""

from functools import partial, singledispatch
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import keras
from keras import ops

from modelpack_reid.exporting.formats import CalibrationImages
from modelpack_reid.inference.model_card import MODEL_CARD_FILE, ModelCard
from modelpack_reid.models.backbones.vit import PATCH_SIZE, TokenEmbedding
from modelpack_reid.models.base_layer import BaseLayer
from modelpack_reid.models.convolution import get_margin
from modelpack_reid.models.heads.detection import BiasedConv
from modelpack_reid.models.heads.embedding import EmbeddingHead
from modelpack_reid.models.heads.linear import Linear
from modelpack_reid.models.heads.pooling import GeneralizedMeanPooling, apply_generalized_mean_pooling
from modelpack_reid.models.layers import ConvBatchNorm, ConvInstanceBatchNorm, Dense, PointwiseConv
from modelpack_reid.models.network import MAX_BATCH_NORM_MOMENTUM, InferenceNetwork
from modelpack_reid.models.normalization import LAYER_NORM_EPSILON, NORM_EPSILON, BatchNorm, InstanceNorm, LayerNorm
from modelpack_reid.models.types import ForwardOptions, Tensor
from modelpack_reid.vision.types import Shape

JOINT_INPUT_NAMES = {"detect": "images", "embed": "crops"}


def write_model(network: InferenceNetwork, card: ModelCard, path: Path, calibration_images: CalibrationImages) -> None:
    """Write the model of the only signature, or one with a nested model per signature, named after it."""
    layers = network.find_layers(BaseLayer)
    for layer in layers:
        layer.replacement = partial(_apply_builtin_layers, layer)
    try:
        models = {name: _build_signature_model(network, name) for name in card.architecture.signatures}
    finally:
        for layer in layers:
            layer.replacement = None

    if len(models) == 1:
        [model] = models.values()
    else:
        inputs = {name: keras.Input(models[name].input_shape[1:], name=JOINT_INPUT_NAMES[name]) for name in models}
        outputs = {**models["detect"](inputs["detect"]), "embeddings": models["embed"](inputs["embed"])}
        model = keras.Model({tensor.name: tensor for tensor in inputs.values()}, outputs, name="joint")

    model.save(path)


def write_card(path: Path, card: ModelCard) -> None:
    """Add `model.json` to the zip archive. Keras ignores it."""
    with ZipFile(path, "a") as archive:
        archive.writestr(MODEL_CARD_FILE, card.to_json())


def _build_signature_model(network: InferenceNetwork, signature: str) -> keras.Model:
    """Return a model from RGB images of 0 to 255 to the signature's only output, or to a dictionary of several."""
    images = keras.Input((*network.architecture.get_input_shape(signature), 3), name="images")
    outputs = network.infer(signature, images, ForwardOptions())
    return keras.Model(images, outputs if len(outputs) > 1 else next(iter(outputs.values())), name=signature)


def _apply_with_weights(layer: keras.Layer, x: Tensor, *weights: Tensor | None) -> Tensor:
    output = layer(x)
    layer.set_weights([ops.convert_to_numpy(weight) for weight in weights if weight is not None])
    return output


def _apply_conv(
    x: Tensor, kernel: Tensor, bias: Tensor | None = None, stride: int = 1, *, is_depthwise: bool = False
) -> Tensor:
    kernel_size, _, _, out_channels = kernel.shape
    if stride > 1 and kernel_size > 1:  # "same" would pad asymmetrically.
        x = keras.layers.ZeroPadding2D(get_margin(kernel_size))(x)
    arguments = {"strides": stride, "padding": "same" if stride == 1 else "valid", "use_bias": bias is not None}
    if is_depthwise:
        depthwise_kernel = ops.transpose(kernel, (0, 1, 3, 2))
        return _apply_with_weights(keras.layers.DepthwiseConv2D(kernel_size, **arguments), x, depthwise_kernel, bias)
    return _apply_with_weights(keras.layers.Conv2D(out_channels, kernel_size, **arguments), x, kernel, bias)


def _apply_dense(x: Tensor, kernel: Tensor, bias: Tensor | None = None) -> Tensor:
    return _apply_with_weights(keras.layers.Dense(kernel.shape[-1], use_bias=bias is not None), x, kernel, bias)


@singledispatch
def _apply_builtin_layers(layer: BaseLayer, *arguments: Any, **keywords: Any) -> Tensor:
    """Call `layer` on symbolic tensors. One that only combines other layers is inlined."""
    return layer.call(*arguments, **keywords)


@_apply_builtin_layers.register
def _apply_batch_norm(layer: BatchNorm, x: Tensor, options: ForwardOptions) -> Tensor:
    builtin_layer = keras.layers.BatchNormalization(momentum=MAX_BATCH_NORM_MOMENTUM, epsilon=NORM_EPSILON)
    return _apply_with_weights(builtin_layer, x, layer.scale, layer.offset, layer.mean, layer.variance)


@_apply_builtin_layers.register
def _apply_layer_norm(layer: LayerNorm, x: Tensor, options: ForwardOptions) -> Tensor:
    builtin_layer = keras.layers.LayerNormalization(epsilon=LAYER_NORM_EPSILON)
    return _apply_with_weights(builtin_layer, x, layer.scale, layer.offset)


@_apply_builtin_layers.register
def _apply_instance_norm(layer: InstanceNorm, x: Tensor, options: ForwardOptions) -> Tensor:
    builtin_layer = keras.layers.GroupNormalization(groups=-1, epsilon=NORM_EPSILON)
    return _apply_with_weights(builtin_layer, x, layer.scale, layer.offset)


@_apply_builtin_layers.register
def _apply_conv_batch_norm(layer: ConvBatchNorm, x: Tensor, options: ForwardOptions, stride: int = 1) -> Tensor:
    output = _apply_conv(x, layer.kernel, stride=stride, is_depthwise=layer.is_depthwise)
    norm = layer.select_norm(options)
    if not isinstance(layer, ConvInstanceBatchNorm):
        return norm(output, options=options)

    instance_half, batch_half = ops.split(output, 2, axis=-1)
    normalized = [layer.instance_norm(instance_half, options=options), norm(batch_half, options=options)]
    return ops.concatenate(normalized, axis=-1)


@_apply_builtin_layers.register
def _apply_pointwise_conv(layer: PointwiseConv, x: Tensor, options: ForwardOptions) -> Tensor:
    return _apply_conv(x, layer.kernel, layer.offset)


@_apply_builtin_layers.register
def _apply_biased_conv(layer: BiasedConv, x: Tensor) -> Tensor:
    return _apply_conv(x, layer.kernel, layer.bias)


@_apply_builtin_layers.register
def _apply_scaled_dense(layer: Dense, x: Tensor, gain: Tensor = 1.0) -> Tensor:
    return _apply_dense(x, layer.kernel * gain, layer.bias * gain)


@_apply_builtin_layers.register
def _apply_linear(layer: Linear, x: Tensor, output_range: range | None = None) -> Tensor:
    return _apply_dense(x, *layer.select_weights(output_range))


@_apply_builtin_layers.register
def _apply_embedding_head(layer: EmbeddingHead, x: Tensor, options: ForwardOptions) -> Tensor:
    return layer.apply_neck(x if layer.projection is None else _apply_dense(x, layer.projection), options)


@_apply_builtin_layers.register
def _apply_gem_pooling(layer: GeneralizedMeanPooling, x: Tensor) -> Tensor:
    return apply_generalized_mean_pooling(x, layer.exponent.numpy().item())


@_apply_builtin_layers.register
def _apply_token_embedding(layer: TokenEmbedding, x: Tensor, grid_shape: Shape) -> Tensor:
    rows, columns = grid_shape
    channels = layer.bias.shape[0]
    resized = keras.layers.Resizing(rows * PATCH_SIZE, columns * PATCH_SIZE)(x)
    conv = keras.layers.Conv2D(channels, PATCH_SIZE, strides=PATCH_SIZE, use_bias=False)
    patch_tokens = keras.layers.Reshape((rows * columns, channels))(_apply_with_weights(conv, resized, layer.kernel))
    return keras.layers.ZeroPadding1D((1, 0))(patch_tokens) + ops.convert_to_numpy(layer.compute_offsets(grid_shape))
