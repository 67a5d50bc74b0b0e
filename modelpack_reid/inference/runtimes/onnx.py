"""The runtime of an ONNX file, which has `model.json` in its metadata.

ONNX has no signatures. A joint model has two inputs instead: frames as `images`, and then `crops`.
"""

from pathlib import Path

import numpy as np
import onnxruntime

from modelpack_reid.data.parallel import CPU_COUNT
from modelpack_reid.devices import Device
from modelpack_reid.errors import UserError
from modelpack_reid.inference.batching import BatchOutputs, ImageBatch, run_in_batches
from modelpack_reid.inference.model_card import MODEL_CARD_FILE, ModelCard
from modelpack_reid.inference.preprocessing import convert_to_nchw

SESSION_BATCH_SIZE = 8
"""Images per session call. The activations of a larger batch exceed the CPU cache."""

EMBEDDING_OUTPUT_NAMES = ("embeddings", "features")
FATAL_LOG_SEVERITY = 4


class OnnxRuntime:
    """Runs an ONNX model on the CPU. The file determines its arithmetic, so the requested precision has no effect."""

    library = "onnxruntime"
    precision = "float32"

    def __init__(self, path: Path, device: Device, precision: str) -> None:
        self.device = device
        self._path = path

        options = onnxruntime.SessionOptions()
        options.log_severity_level = FATAL_LOG_SEVERITY
        options.intra_op_num_threads = CPU_COUNT
        # Threads that spin between calls would take CPU time from image and video decoding.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        try:
            self.session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's exceptions have no narrower base class.
            raise UserError(f"{path} is not a model that ONNX Runtime can load: {error}") from error

    def read_card(self) -> ModelCard | None:
        """Return the card in the metadata, or None for a third-party model."""
        text = self.session.get_modelmeta().custom_metadata_map.get(MODEL_CARD_FILE)
        return None if text is None else ModelCard.from_json(text, self._path)

    def run(self, signature: str, images: ImageBatch) -> BatchOutputs:
        """Return the outputs of `signature`. The other input of a joint model receives an empty batch."""
        # In joint exports of release 0.3 and earlier, `crops` is an initializer.
        inputs = [*self.session.get_inputs(), *self.session.get_overridable_initializers()]
        is_embedding = signature == "embed"
        image_input = inputs[-1] if is_embedding else inputs[0]
        empty_feeds = {
            other_input.name: np.zeros((0, *other_input.shape[1:]), np.uint8)
            for other_input in inputs
            if other_input is not image_input
        }
        output_names = [
            output.name
            for output in self.session.get_outputs()
            if (output.name in EMBEDDING_OUTPUT_NAMES) == is_embedding
        ]

        def run_batch(batch: ImageBatch) -> BatchOutputs:
            model_input = convert_to_nchw(batch) if image_input.type == "tensor(float)" else batch
            outputs = self.session.run(output_names, {image_input.name: model_input, **empty_feeds})
            return dict(zip(output_names, outputs, strict=True))

        declared_batch_size = image_input.shape[0]
        return run_in_batches(run_batch, images, 1 if declared_batch_size == 1 else SESSION_BATCH_SIZE)
