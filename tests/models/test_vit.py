"""The vision transformer, against Keras's layers."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from modelpack_reid.models.backbones.base import create_backbone
from modelpack_reid.models.backbones.vit import PRETRAINING_GRID_SIZE, TokenEmbedding, TransformerBlock
from modelpack_reid.models.backbones.weight_conversion import convert_dinov2_weights
from modelpack_reid.models.config import Architecture
from modelpack_reid.models.network import Network
from modelpack_reid.models.types import ForwardOptions

CHANNELS = 128
TOKENS = tf.random.stateless_normal((2, 5, CHANNELS), seed=(0, 0))


@pytest.fixture(scope="module")
def block():
    block = TransformerBlock("block", CHANNELS)
    rng = np.random.default_rng(0)
    for variable in block.variables:
        variable.assign(rng.normal(scale=0.2, size=variable.shape))
    return block


def apply_reference_block(block, tokens):
    def apply_layer_norm(layer, x):
        return keras.ops.layer_normalization(x, layer.scale, layer.offset, epsilon=1e-6)

    def apply_dense(layer, x):
        return x @ layer.kernel.value + layer.bias.value

    x = apply_layer_norm(block.norm1, tokens)
    heads = [tf.reshape(apply_dense(layer, x), (2, 5, 2, 64)) for layer in (block.query, block.key, block.value)]
    attended = tf.reshape(keras.ops.dot_product_attention(*heads), tokens.shape)
    tokens += apply_dense(block.projection, attended) * block.attention_scale.value
    hidden = keras.activations.gelu(apply_dense(block.fc1, apply_layer_norm(block.norm2, tokens)))
    return tokens + apply_dense(block.fc2, hidden) * block.mlp_scale.value


@pytest.mark.parametrize("use_cpu_kernels", [False, True])
def test_block_matches_keras_values_and_gradients(block, use_cpu_kernels):
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(TOKENS)
        actual = block(TOKENS, options=ForwardOptions(use_cpu_kernels=use_cpu_kernels))
        expected = apply_reference_block(block, TOKENS)

    np.testing.assert_allclose(actual, expected, atol=1e-4)
    for source in (TOKENS, block.norm1.scale.value, block.fc1.kernel.value):
        np.testing.assert_allclose(tape.gradient(actual, source), tape.gradient(expected, source), atol=1e-3)


def test_block_skips_the_branches_of_a_dropped_crop(block):
    branch_scales = tf.constant([[0.0, 0.0], [1.0, 1.0]])

    output = block(TOKENS, options=ForwardOptions(branch_scales=branch_scales))

    np.testing.assert_array_equal(output[0], TOKENS[0])
    np.testing.assert_allclose(output[1], block(TOKENS, options=ForwardOptions())[1], atol=1e-6)


def test_position_embeddings_are_resampled_along_both_axes():
    embedding = TokenEmbedding(channels=2)
    embedding.positions.assign(np.indices((PRETRAINING_GRID_SIZE,) * 2).transpose(1, 2, 0).ravel())

    positions = np.asarray(embedding.compute_offsets((9, 4)))[1:].reshape(9, 4, 2)

    patch_centers = (np.indices((9, 4)).transpose(1, 2, 0) + 0.5) / (9, 4) * PRETRAINING_GRID_SIZE - 0.5
    np.testing.assert_allclose(positions, patch_centers, atol=0.06)


@pytest.mark.parametrize("crop_shape", [(42, 28), (64, 33)])
def test_embedding_depends_on_the_last_row_and_column(crop_shape):
    network = Network(Architecture("vit_tiny", crop_shape, embedding_dim=128))
    crops = np.zeros((2, *crop_shape, 3), np.uint8)
    crops[1, -2:, -2:] = 255

    embeddings = np.asarray(network.embed(crops, ForwardOptions()))

    assert np.linalg.norm(embeddings[0] - embeddings[1]) > 1e-3


def test_converter_covers_every_variable():
    width = 64
    shapes = {
        "embeddings.cls_token": (1, 1, width),
        "embeddings.position_embeddings": (1, 1370, width),
        "embeddings.patch_embeddings.projection.weight": (width, 3, 14, 14),
        "embeddings.patch_embeddings.projection.bias": (width,),
        "layernorm.weight": (width,),
        "layernorm.bias": (width,),
    }
    weight_shapes = {"norm1": (width,), "norm2": (width,), "mlp.fc1": (4 * width, width), "mlp.fc2": (width, 4 * width)}
    for name in ("attention.query", "attention.key", "attention.value", "output.dense"):
        weight_shapes[f"attention.{name}"] = (width, width)
    for prefix in ("encoder.layer.0", "encoder.layer.1"):
        shapes |= {f"{prefix}.layer_scale{index}.lambda1": (width,) for index in (1, 2)}
        for name, shape in weight_shapes.items():
            shapes |= {f"{prefix}.{name}.weight": shape, f"{prefix}.{name}.bias": shape[:1]}

    arrays = convert_dinov2_weights({key: np.ones(shape, np.float32) for key, shape in shapes.items()})

    for name, variable in create_backbone("vit_tiny").get_named_variables().items():
        assert arrays[name].shape == variable.shape
    assert (arrays["tokens/class_token"] == 2).all(), "The class token includes its position embedding."
