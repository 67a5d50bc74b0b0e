"""The runtime of a `.keras` export, a zip archive that also holds `model.json`."""

from pathlib import Path

import keras
import numpy as np

from modelpack_reid.devices import Device
from modelpack_reid.errors import UserError
from modelpack_reid.inference.batching import BatchOutputs, ImageBatch
from modelpack_reid.inference.model_card import ModelCard
from modelpack_reid.inference.runtimes.protocol import VECTOR_OUTPUT_NAMES


class KerasFileRuntime:
    """Runs a functional model on a CPU or a GPU. It is float32, so the requested precision has no effect."""

    precision = "float32"

    def __init__(self, path: Path, device: Device, precision: str) -> None:
        self.library: str = keras.backend.backend()
        self.device = device
        self._path = path
        try:
            with device.activate():
                self._model = keras.saving.load_model(path, compile=False, safe_mode=True)
        except (OSError, ValueError, TypeError, KeyError) as error:
            raise UserError(f"{path} is a damaged Keras model. Export the run again.") from error

    def read_card(self) -> ModelCard:
        """Return the card in the archive."""
        return ModelCard.read_from_archive(self._path)

    def run(self, signature: str, images: ImageBatch) -> BatchOutputs:
        """Return the decoded outputs of `signature`. Those of `detect` are before NMS."""
        model = self._model if self._model.name == signature else self._model.get_layer(signature)
        with self.device.activate():
            outputs = model.predict_on_batch(images.astype(np.float32))
        return outputs if isinstance(outputs, dict) else {VECTOR_OUTPUT_NAMES[signature]: outputs}
