"""The interfaces between `Model` and the library that runs a network."""

from typing import Protocol

from modelpack_reid.devices import Device
from modelpack_reid.inference.batching import BatchOutputs, ImageBatch
from modelpack_reid.inference.model_card import ModelCard

VECTOR_OUTPUT_NAMES = {"embed": "embeddings", "classify": "probabilities"}
"""The only output of each signature that returns one vector per image."""


class Runtime(Protocol):
    """Runs the signatures of one network.

    Attributes:
        library: The name of the library, for log messages.
        device: The device that it runs on.
        precision: The dtype that it computes in.
    """

    library: str
    device: Device
    precision: str

    def run(self, signature: str, images: ImageBatch) -> BatchOutputs:
        """Return the outputs of `InferenceNetwork.infer` or `infer_raw`, for images at the model's input shape."""


class ExportRuntime(Runtime, Protocol):
    """A runtime that is constructed from `(path, device, precision)`. It raises `UserError` for a damaged export."""

    def read_card(self) -> ModelCard | None:
        """Return the export's card, or None for a third-party ONNX file."""
