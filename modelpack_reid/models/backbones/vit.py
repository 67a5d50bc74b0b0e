"""The vision transformer of DINOv2 (Oquab et al. 2023), for any input shape."""

from dataclasses import replace

import cv2
import numpy as np
from keras import ops
from numpy.typing import NDArray

from modelpack_reid.models.backbones.base import Backbone, Pooling
from modelpack_reid.models.backbones.registry import BackboneSpec
from modelpack_reid.models.base_layer import BaseLayer
from modelpack_reid.models.fusion import apply_fused
from modelpack_reid.models.layers import Dense
from modelpack_reid.models.normalization import LayerNorm
from modelpack_reid.models.types import ForwardOptions, Tensor
from modelpack_reid.vision.types import Shape

PATCH_SIZE = 14
PRETRAINING_GRID_SIZE = 37
"""The rows and columns of the stored position embeddings."""
HEAD_DIM = 64
MLP_EXPANSION = 4
INITIAL_STD = 0.02
FRAME_PATCH_STRIDE = 16
"""The frame pixels per patch in detection. Frames are resized to make this the stride of the patch grid."""


class TokenEmbedding(BaseLayer):
    """Converts images to a class token followed by one token per patch, each with its position embedding."""

    def __init__(self, channels: int) -> None:
        super().__init__("tokens")
        self.kernel = self.create_weight("kernel", (PATCH_SIZE, PATCH_SIZE, 3, channels), std=INITIAL_STD)
        self.bias = self.create_weight("bias", (channels,))
        self.class_token = self.create_weight("class_token", (channels,), std=INITIAL_STD)
        # This is flat because weight decay applies to each variable with two or more axes.
        self.positions = self.create_weight("positions", (PRETRAINING_GRID_SIZE**2 * channels,), std=INITIAL_STD)

    def call(self, x: Tensor, grid_shape: Shape) -> Tensor:
        """Resize normalised images to `grid_shape` patches, and return `[batch, 1 + rows * columns, channels]`."""
        rows, columns = grid_shape
        channels = self.bias.shape[0]
        image_shape = (rows * PATCH_SIZE, columns * PATCH_SIZE)
        if tuple(x.shape[1:3]) != image_shape:
            x = ops.cast(ops.image.resize(x, image_shape), x.dtype)

        patch_rows = ops.reshape(x, (-1, PATCH_SIZE, columns, PATCH_SIZE * 3))
        patches = ops.reshape(ops.transpose(patch_rows, (0, 2, 1, 3)), (-1, PATCH_SIZE**2 * 3))
        projected = ops.matmul(patches, ops.cast(ops.reshape(self.kernel, (-1, channels)), x.dtype))
        patch_tokens = ops.reshape(ops.cast(projected, "float32"), (-1, rows * columns, channels))
        return ops.pad(patch_tokens, [(0, 0), (1, 0), (0, 0)]) + self.compute_offsets(grid_shape)

    def compute_offsets(self, grid_shape: Shape) -> Tensor:
        """Return the part of each token that does not depend on the image, `[1 + rows * columns, channels]`."""
        return ops.concatenate([self.class_token[None], self._interpolate_positions(grid_shape) + self.bias])

    def _interpolate_positions(self, grid_shape: Shape) -> Tensor:
        """Return `[rows * columns, channels]`. Every export format folds these matrix products into a constant."""
        rows, columns = grid_shape
        by_row = ops.matmul(_compute_bicubic_matrix(rows), ops.reshape(self.positions, (PRETRAINING_GRID_SIZE, -1)))
        column_matrix = np.kron(np.eye(rows, dtype=np.float32), _compute_bicubic_matrix(columns))
        return ops.matmul(column_matrix, ops.reshape(by_row, (rows * PRETRAINING_GRID_SIZE, -1)))


class TransformerBlock(BaseLayer):
    """Self-attention and an MLP, each after layer norm and with a LayerScale. The residual stream is float32."""

    def __init__(self, name: str, channels: int) -> None:
        super().__init__(name)
        self.head_count = max(1, channels // HEAD_DIM)
        self.norm1 = LayerNorm(f"{name}.norm1", channels)
        self.query = Dense(f"{name}.query", channels, channels, std=INITIAL_STD)
        self.key = Dense(f"{name}.key", channels, channels, std=INITIAL_STD)
        self.value = Dense(f"{name}.value", channels, channels, std=INITIAL_STD)
        self.projection = Dense(f"{name}.projection", channels, channels, std=INITIAL_STD)
        self.attention_scale = self.create_weight("attention_scale", (channels,), mean=1)
        self.norm2 = LayerNorm(f"{name}.norm2", channels)
        self.fc1 = Dense(f"{name}.fc1", channels, MLP_EXPANSION * channels, std=INITIAL_STD)
        self.fc2 = Dense(f"{name}.fc2", MLP_EXPANSION * channels, channels, std=INITIAL_STD)
        self.mlp_scale = self.create_weight("mlp_scale", (channels,), mean=1)

    def call(self, tokens: Tensor, options: ForwardOptions) -> Tensor:
        """Transform `[batch, tokens, channels]`. `options.branch_scales`, if set, is this block's `[batch, 2]`."""
        _, token_count, channels = tokens.shape

        def add_branch(residual: Tensor, branch: Tensor, branch_index: int) -> Tensor:
            branch = ops.reshape(ops.cast(branch, "float32"), (-1, token_count, channels))
            if options.branch_scales is not None:
                branch *= options.branch_scales[:, branch_index, None, None]
            return residual + branch

        x = ops.cast(self.norm1(ops.reshape(tokens, (-1, channels)), options=options), options.precision)
        attended = self._apply_attention(x, token_count)
        tokens = add_branch(tokens, self.projection(attended, gain=self.attention_scale), branch_index=0)

        x = ops.cast(self.norm2(ops.reshape(tokens, (-1, channels)), options=options), options.precision)
        hidden = apply_fused(_apply_gelu, [self.fc1(x)], options)
        return add_branch(tokens, self.fc2(hidden, gain=self.mlp_scale), branch_index=1)

    def _apply_attention(self, x: Tensor, token_count: int) -> Tensor:
        """Apply multi-head self-attention to `[batch * token_count, channels]`."""
        channels = x.shape[-1]
        head_dim = channels // self.head_count

        def split_heads(features: Tensor) -> Tensor:
            return ops.transpose(ops.reshape(features, (-1, token_count, self.head_count, head_dim)), (0, 2, 1, 3))

        queries = split_heads(self.query(x, gain=head_dim**-0.5))
        logits = ops.matmul(queries, ops.swapaxes(split_heads(self.key(x)), 2, 3))
        attention = ops.cast(ops.softmax(ops.cast(logits, "float32")), x.dtype)
        attended = ops.matmul(attention, split_heads(self.value(x)))
        return ops.reshape(ops.transpose(attended, (0, 2, 1, 3)), (-1, channels))


class VisionTransformer(Backbone):
    """A plain vision transformer. The features of a crop are its class token and the mean of its patch tokens."""

    def __init__(self, spec: BackboneSpec, channels: int) -> None:
        super().__init__(spec, feature_channels=[channels] * len(spec.feature_strides))
        self.tokens = TokenEmbedding(channels)
        self.blocks = [TransformerBlock(f"blocks.{index}", channels) for index in range(spec.transformer_block_count)]
        self.norm = LayerNorm("norm", channels)

    def compute_pooled_features(
        self, images: Tensor, options: ForwardOptions, last_stride: int, pool: Pooling
    ) -> Tensor:
        """Return `[batch, 2 * channels]`. The crop is resized to the nearest whole number of patches."""
        rows, columns = (max(1, round(length / PATCH_SIZE)) for length in images.shape[1:3])
        tokens = self._encode_tokens(self.normalize_images(images, options), (rows, columns), options)
        return ops.concatenate([tokens[:, 0], pool(tokens[:, None, 1:])], axis=-1)

    def compute_feature_maps(self, x: Tensor, options: ForwardOptions, last_stride: int) -> list[Tensor]:
        """Return the last patch tokens at strides 8, 16 and 32, as in ViTDet (Li et al. 2022)."""
        rows, columns = (length // FRAME_PATCH_STRIDE for length in x.shape[1:3])
        tokens = self._encode_tokens(x, (rows, columns), replace(options, branch_scales=None))
        grid = ops.reshape(tokens[:, 1:], (-1, rows, columns, tokens.shape[-1]))
        feature_maps = [ops.image.resize(grid, (2 * rows, 2 * columns)), grid, ops.max_pool(grid, 2, 2)]
        return [ops.cast(feature_map, options.precision) for feature_map in feature_maps]

    def list_depth_levels(self) -> list[list[BaseLayer]]:
        """Return one level for the token embedding and one per block, so that a layer decay applies per block."""
        return [[self.tokens], *([block] for block in self.blocks)]

    def _encode_tokens(self, x: Tensor, grid_shape: Shape, options: ForwardOptions) -> Tensor:
        tokens = self.tokens(x, grid_shape=grid_shape)
        for index, block in enumerate(self.blocks):
            block_scales = None if options.branch_scales is None else options.branch_scales[:, index]
            tokens = block(tokens, options=replace(options, branch_scales=block_scales))
        normalized = self.norm(ops.reshape(tokens, (-1, tokens.shape[-1])), options=options)
        return ops.reshape(normalized, (-1, *tokens.shape[1:]))


def build_vision_transformer(spec: BackboneSpec) -> VisionTransformer:
    """Build a transformer with the width and depth of `spec`."""
    return VisionTransformer(spec, channels=spec.pooled_channels // 2)


def _apply_gelu(x: Tensor) -> Tensor:
    """Apply the exact GELU. `ops.gelu` uses erfc, which ONNX lacks."""
    return x * 0.5 * (1 + ops.erf(x * 0.5**0.5))


def _compute_bicubic_matrix(length: int) -> NDArray[np.float32]:
    """Return the `[length, PRETRAINING_GRID_SIZE]` matrix that resamples an axis as PyTorch's bicubic mode does."""
    identity = np.eye(PRETRAINING_GRID_SIZE, dtype=np.float32)
    return np.asarray(cv2.resize(identity, (PRETRAINING_GRID_SIZE, length), interpolation=cv2.INTER_CUBIC), np.float32)
