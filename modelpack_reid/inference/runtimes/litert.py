"""The runtime of a LiteRT flatbuffer, which has `model.json` in a zip archive at its end."""

from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from numpy.typing import NDArray

from modelpack_reid.data.parallel import CPU_COUNT
from modelpack_reid.dependencies import suppress_output
from modelpack_reid.devices import Device
from modelpack_reid.errors import UserError
from modelpack_reid.inference.batching import BatchOutputs, ImageBatch, run_in_batches
from modelpack_reid.inference.model_card import ModelCard

FLOAT_BATCH_SIZE = 4
"""Images per interpreter call for a float model. An int8 model has a fixed batch size of 1."""


class LiteRtRuntime:
    """Runs a LiteRT model on the CPU. The file determines its arithmetic, so the requested precision has no effect."""

    library = "litert"
    precision = "float32"

    def __init__(self, path: Path, device: Device, precision: str) -> None:
        self.device = device
        self._path = path
        try:
            with suppress_output():
                interpreter = Interpreter(str(path), num_threads=CPU_COUNT)
                interpreter.allocate_tensors()
                self._runners = {
                    signature: interpreter.get_signature_runner(signature)
                    for signature in interpreter.get_signature_list()
                }
        except (ValueError, RuntimeError) as error:
            raise UserError(f"{path} is a damaged LiteRT model. Export the run again.") from error

    def read_card(self) -> ModelCard:
        """Return the card in the appended zip archive."""
        return ModelCard.read_from_archive(self._path)

    def run(self, signature: str, images: ImageBatch) -> BatchOutputs:
        """Return the outputs of `signature`. Those of an int8 model are dequantised but not decoded."""
        runner = self._runners[signature]
        output_details = runner.get_output_details()

        def run_batch(batch: ImageBatch) -> BatchOutputs:
            return {
                name: _dequantize_output(values, *output_details[name]["quantization"])
                for name, values in runner(images=batch).items()
            }

        declared_batch_size = runner.get_input_details()["images"]["shape_signature"][0]
        return run_in_batches(run_batch, images, 1 if declared_batch_size == 1 else FLOAT_BATCH_SIZE)


def _dequantize_output(values: NDArray[Any], scale: float, zero_point: int) -> NDArray[Any]:
    if not scale:  # LiteRT reports a scale of 0 for an output that is not quantised.
        return values
    return (values.astype(np.float32) - zero_point) * np.float32(scale)
