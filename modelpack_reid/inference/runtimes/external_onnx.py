"""The runtime of a third-party ONNX embedder, which has no model card."""

from pathlib import Path
from typing import Any

import numpy as np

from modelpack_reid.errors import UserError
from modelpack_reid.inference.batching import BatchOutputs, ImageBatch, run_in_batches, run_in_padded_batches
from modelpack_reid.inference.model_card import ModelCard
from modelpack_reid.inference.preprocessing import CHANNEL_COUNT, Normalization
from modelpack_reid.inference.runtimes.onnx import SESSION_BATCH_SIZE, OnnxRuntime
from modelpack_reid.io.hashing import compute_file_hash, compute_hash
from modelpack_reid.models.config import Architecture
from modelpack_reid.vision.embeddings import COSINE
from modelpack_reid.vision.types import Shape

INPUT_DTYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(uint8)": np.uint8}
UNKNOWN_BACKBONE = "unknown"


class ExternalOnnxRuntime:
    """Runs an embedder that takes one normalised NCHW or NHWC batch, and whose first output is the features.

    Args:
        path: The ONNX file, for messages and for the weights digest.
        runtime: The runtime that has opened it.
        crop_shape: The input height and width. It is required if the file does not fix them.
        normalization: The pixel normalisation that the model was trained with. It is required.

    Raises:
        UserError: If the file is not an image embedder, or an argument is missing or contradicts it.
    """

    def __init__(
        self, path: Path, runtime: OnnxRuntime, crop_shape: Shape | None, normalization: Normalization | None
    ) -> None:
        self.library = runtime.library
        self.device = runtime.device
        self.precision = runtime.precision
        self._path = path
        self._session = runtime.session
        self._input = _get_image_input(path, self._session.get_inputs())
        self._output_name = self._session.get_outputs()[0].name

        self._is_channels_first = self._input.shape[1] == CHANNEL_COUNT
        height, width = self._input.shape[2:] if self._is_channels_first else self._input.shape[1:3]
        if isinstance(height, int) and isinstance(width, int):
            if crop_shape not in (None, (height, width)):
                raise UserError(f"{path} takes images of {height}x{width}. Give that --crop-shape, or omit the flag.")
            crop_shape = (height, width)

        if crop_shape is None or normalization is None:
            shape_flag = "--crop-shape=HxW and " if crop_shape is None else ""
            raise UserError(
                f"{path} was not written by `export`, so its input must be specified. Give {shape_flag}"
                "--normalization=imagenet, unit (0 to 1), none (0 to 255) or MEAN/STD."
            )
        self._crop_shape = crop_shape
        self._normalization = normalization

    def create_card(self) -> ModelCard:
        """Return a card for the model, running it once to measure its embedding length."""
        height, width = self._crop_shape
        try:
            features = self.run("embed", np.zeros((2, height, width, CHANNEL_COUNT), np.uint8))["features"]
        except Exception as error:  # ONNX Runtime's exceptions have no narrower base class.
            raise UserError(f"{self._path} cannot embed images of {height}x{width}: {error}") from error
        architecture = Architecture(UNKNOWN_BACKBONE, self._crop_shape, embedding_dim=features.shape[1])

        # Embeddings are comparable only if the preprocessing is also the same. Stored galleries contain this digest.
        digest_input = repr((compute_file_hash(self._path), self._crop_shape, str(self._normalization)))
        return ModelCard(architecture, COSINE, weights_digest=f"{compute_hash(digest_input.encode()):016x}")

    def run(self, signature: str, images: ImageBatch) -> BatchOutputs:
        """Return `features`, `[batch, embedding_dim]`, before L2 normalisation."""
        declared_batch_size = self._input.shape[0]
        if isinstance(declared_batch_size, int) and declared_batch_size:
            return run_in_padded_batches(self._embed_batch, images, declared_batch_size)
        return run_in_batches(self._embed_batch, images, SESSION_BATCH_SIZE)

    def _embed_batch(self, images: ImageBatch) -> BatchOutputs:
        inputs = self._normalization.apply(images)
        if self._is_channels_first:
            inputs = inputs.transpose(0, 3, 1, 2)
        feeds = {self._input.name: np.ascontiguousarray(inputs, INPUT_DTYPES[self._input.type])}

        [features] = self._session.run([self._output_name], feeds)
        return {"features": features.reshape(len(images), -1).astype(np.float32)}


def _get_image_input(path: Path, inputs: list[Any]) -> Any:
    """Return the session's only input, or raise `UserError` if that is not a batch of three-channel images."""
    if len(inputs) == 1 and inputs[0].type in INPUT_DTYPES:
        shape = inputs[0].shape
        if len(shape) == 4 and CHANNEL_COUNT in (shape[1], shape[3]):
            return inputs[0]

    description = ", ".join(f"{model_input.type} {model_input.shape}" for model_input in inputs)
    raise UserError(
        f"{path} takes {description}. Expected an embedder with one batch of three-channel images as input."
    )
