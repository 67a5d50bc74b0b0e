"""DETR (Carion et al. 2020) with COCO weights, as a person detector that needs no training. Inference only."""

import math
from pathlib import Path

import keras
import numpy as np
from keras import ops
from numpy.typing import NDArray

from modelpack_reid.models.backbones.base import create_backbone
from modelpack_reid.models.config import Architecture
from modelpack_reid.models.network import InferenceNetwork
from modelpack_reid.models.normalization import NORM_EPSILON
from modelpack_reid.models.types import ForwardOptions, Tensor
from modelpack_reid.models.weights import assign_variables, read_safetensors

HIDDEN_DIM = 256
HEAD_COUNT = 8
HEAD_DIM = HIDDEN_DIM // HEAD_COUNT
LAYER_COUNT = 6
POSITION_TEMPERATURE = 10_000
COCO_PERSON_INDEX = 1
TRANSFORMER_TENSOR_PREFIXES = (
    "model.input_projection",
    "model.query_position",
    "model.encoder",
    "model.decoder",
    "class_labels",
    "bbox",
)


class Detr(InferenceNetwork):
    """DETR-ResNet50, loaded from a checkpoint with the tensor names of Hugging Face Transformers."""

    def __init__(self, architecture: Architecture, weights_path: Path) -> None:
        super().__init__("detr", architecture)
        arrays = read_safetensors(weights_path)

        self.backbone = create_backbone("resnet50")
        assign_variables(self.backbone.get_named_variables(), self.backbone.spec.weight_converter(arrays), weights_path)
        self.transformer_weights = {
            name: keras.Variable(_convert_layout(name, array), trainable=False)
            for name, array in arrays.items()
            if name.startswith(TRANSFORMER_TENSOR_PREFIXES)
        }

    def infer(self, signature: str, images: Tensor, options: ForwardOptions) -> dict[str, Tensor]:
        """Return the outputs of the `detect` signature, with DETR's 100 object queries as the cells."""
        feature_map = self.backbone(images, options=options)[-1]
        _, row_count, column_count, channels = feature_map.shape
        tokens = ops.reshape(feature_map, (-1, row_count * column_count, channels))
        tokens = self._apply_linear(tokens, "model.input_projection")
        positions = ops.convert_to_tensor(_compute_position_encodings(row_count, column_count), "float32")

        memory = self._run_encoder(ops.cast(tokens, "float32"), positions)
        query_features = self._run_decoder(memory, positions)

        probabilities = ops.softmax(self._apply_linear(query_features, "class_labels_classifier"))
        scores = probabilities[..., COCO_PERSON_INDEX]
        _, height, width, _ = images.shape
        boxes = self._predict_boxes(query_features) * np.array([width, height, width, height], np.float32)
        return {"boxes": boxes, "scores": scores, "classes": ops.zeros_like(scores, "int32")}

    def _run_encoder(self, x: Tensor, positions: Tensor) -> Tensor:
        for layer_index in range(LAYER_COUNT):
            name = f"model.encoder.layers.{layer_index}"
            x = self._apply_attention(x, f"{name}.self_attn", queries=x + positions, keys=x + positions, values=x)
            x = self._apply_feed_forward(x, name)
        return x

    def _run_decoder(self, memory: Tensor, memory_positions: Tensor) -> Tensor:
        positions = ops.convert_to_tensor(self.transformer_weights["model.query_position_embeddings.weight"])
        query_count = positions.shape[0]
        x = ops.tile(ops.zeros_like(memory[:, :1]), (1, query_count, 1))
        for layer_index in range(LAYER_COUNT):
            name = f"model.decoder.layers.{layer_index}"
            x = self._apply_attention(x, f"{name}.self_attn", queries=x + positions, keys=x + positions, values=x)
            x = self._apply_attention(
                x, f"{name}.encoder_attn", queries=x + positions, keys=memory + memory_positions, values=memory
            )
            x = self._apply_feed_forward(x, name)
        return self._apply_layer_norm(x, "model.decoder.layernorm")

    def _predict_boxes(self, x: Tensor) -> Tensor:
        """Return xyxy boxes as fractions of the image size, `[batch, queries, 4]`."""
        x = ops.relu(self._apply_linear(x, "bbox_predictor.layers.0"))
        x = ops.relu(self._apply_linear(x, "bbox_predictor.layers.1"))
        x = ops.sigmoid(self._apply_linear(x, "bbox_predictor.layers.2"))
        centers, sizes = ops.split(x, 2, axis=-1)
        return ops.concatenate([centers - sizes / 2, centers + sizes / 2], axis=-1)

    def _apply_attention(self, x: Tensor, name: str, *, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """Add multi-head attention to `x`, and apply layer norm."""
        query_heads = self._project_to_heads(queries, f"{name}.q_proj") / math.sqrt(HEAD_DIM)
        key_heads = self._project_to_heads(keys, f"{name}.k_proj")
        attention = ops.softmax(ops.matmul(query_heads, ops.swapaxes(key_heads, 2, 3)))
        value_heads = self._project_to_heads(values, f"{name}.v_proj")

        output = ops.transpose(ops.matmul(attention, value_heads), (0, 2, 1, 3))
        output = ops.reshape(output, (-1, x.shape[1], HIDDEN_DIM))
        return self._apply_layer_norm(x + self._apply_linear(output, f"{name}.out_proj"), f"{name}_layer_norm")

    def _project_to_heads(self, x: Tensor, name: str) -> Tensor:
        """Map `[batch, tokens, HIDDEN_DIM]` to `[batch, HEAD_COUNT, tokens, HEAD_DIM]`."""
        heads = ops.reshape(self._apply_linear(x, name), (-1, x.shape[1], HEAD_COUNT, HEAD_DIM))
        return ops.transpose(heads, (0, 2, 1, 3))

    def _apply_feed_forward(self, x: Tensor, name: str) -> Tensor:
        hidden = ops.relu(self._apply_linear(x, f"{name}.fc1"))
        return self._apply_layer_norm(x + self._apply_linear(hidden, f"{name}.fc2"), f"{name}.final_layer_norm")

    def _apply_linear(self, x: Tensor, name: str) -> Tensor:
        kernel = ops.cast(self.transformer_weights[f"{name}.weight"], x.dtype)
        bias = ops.cast(self.transformer_weights[f"{name}.bias"], x.dtype)
        return ops.matmul(x, kernel) + bias

    def _apply_layer_norm(self, x: Tensor, name: str) -> Tensor:
        centered = x - ops.mean(x, axis=[-1], keepdims=True)
        variance = ops.mean(ops.square(centered), axis=[-1], keepdims=True)
        normalized = centered / ops.sqrt(variance + NORM_EPSILON)
        return normalized * self.transformer_weights[f"{name}.weight"] + self.transformer_weights[f"{name}.bias"]


def _convert_layout(name: str, array: NDArray[np.float32]) -> NDArray[np.float32]:
    """Transpose a linear or 1x1 kernel from PyTorch's `[out, in, ...]` to `[in, out]`. Other tensors are unchanged."""
    if array.ndim == 1 or "embeddings" in name:
        return array
    return array.reshape(array.shape[:2]).T


def _compute_position_encodings(row_count: int, column_count: int) -> NDArray[np.float64]:
    """Return the sine encodings of each cell's normalised y and then x coordinate, `[cells, HIDDEN_DIM]`."""
    cell_indices = np.indices((row_count, column_count)).reshape(2, -1).T
    coordinates = (cell_indices + 1) / (row_count, column_count)
    wavelengths = POSITION_TEMPERATURE ** np.linspace(0, 1, HIDDEN_DIM // 4, endpoint=False)
    angles = 2 * np.pi * coordinates[..., None] / wavelengths
    return np.stack([np.sin(angles), np.cos(angles)], axis=-1).reshape(-1, HIDDEN_DIM)
