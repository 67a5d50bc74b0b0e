"""The runtime of a TensorFlow SavedModel."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import tensorflow as tf

from modelpack_reid.devices import Device
from modelpack_reid.errors import UserError
from modelpack_reid.inference.batching import BatchFunction, BatchOutputs, ImageBatch, fix_batch_sizes
from modelpack_reid.inference.model_card import ModelCard
from modelpack_reid.io.hashing import compute_file_hash

DETECT_CELLS_SIGNATURE = "detect_cells"
"""The signature that returns the box of every cell, to which any score threshold can be applied."""


class SavedModelRuntime:
    """Runs a SavedModel on a CPU or a GPU. Its graph is float32, so the requested precision has no effect."""

    library = "tensorflow"
    precision = "float32"

    def __init__(self, path: Path, device: Device, precision: str) -> None:
        self.device = device
        self._path = path
        self._functions: dict[str, BatchFunction] = {}
        try:
            with device.activate():
                self._saved_model = tf.saved_model.load(str(path))
        except (OSError, ValueError, IndexError, tf.errors.OpError) as error:
            raise UserError(f"{path} is a damaged SavedModel. Export the run again.") from error

    def read_card(self) -> ModelCard:
        """Return the card in the SavedModel's directory."""
        card = ModelCard.read(self._path)
        if card.weights_digest:
            return card

        # Format version 1 stores no digest. The variable index contains a checksum of each weight.
        return replace(card, weights_digest=compute_file_hash(self._path / "variables" / "variables.index"))

    def run(self, signature: str, images: ImageBatch) -> BatchOutputs:
        """Return the decoded outputs of `signature`. Those of `detect` are before NMS."""
        if signature not in self._functions:
            function: BatchFunction = partial(
                self.call_signature, DETECT_CELLS_SIGNATURE if signature == "detect" else signature
            )
            if self.device.is_gpu:
                function = fix_batch_sizes(function, images.shape[1:3])
            self._functions[signature] = function
        return self._functions[signature](images)

    def call_signature(self, signature: str, images: ImageBatch) -> BatchOutputs:
        """Call a signature of the SavedModel by its own name, with images of any size."""
        with self.device.activate():
            outputs = self._saved_model.signatures[signature](images=tf.constant(images))
        return {name: tensor.numpy() for name, tensor in outputs.items()}
