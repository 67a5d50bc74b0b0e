"""The runtime of an OpenVINO IR directory, which has an .xml and a .bin file per signature."""

from functools import cache, partial
from pathlib import Path
from typing import Any

import openvino as ov

from modelpack_reid.data.parallel import CPU_COUNT
from modelpack_reid.devices import Device
from modelpack_reid.errors import UserError
from modelpack_reid.inference.batching import BatchOutputs, ImageBatch, concatenate_outputs
from modelpack_reid.inference.model_card import ModelCard
from modelpack_reid.vision.types import Shape

MAX_REQUEST_PIXELS = 2**15
"""Small images are batched up to this many pixels per inference request, so that the weights are read less often."""

STREAM_COUNT = min(CPU_COUNT, 8)


@cache
def get_openvino_core() -> ov.Core:
    """Return the process's only `Core`.

    Each `Core` replaces the alternate signal stack. If two are freed in the wrong order, Ctrl-C crashes the process.
    """
    return ov.Core()


def select_cpu_precision(precision: str) -> str:
    """Return "bfloat16" if the CPU supports it and `precision` is that or "auto", and otherwise "float32"."""
    has_bfloat16 = "BF16" in get_openvino_core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    return "bfloat16" if has_bfloat16 and precision in ("auto", "bfloat16") else "float32"


def create_cpu_config(precision: str) -> dict[str, Any]:
    """Return the settings for one stream per core, which has a higher throughput than splitting each image."""
    return {
        "PERFORMANCE_HINT": "THROUGHPUT",
        "NUM_STREAMS": STREAM_COUNT,
        "INFERENCE_PRECISION_HINT": "bf16" if precision == "bfloat16" else "f32",
        "ENABLE_CPU_PINNING": False,
    }


class OpenVinoRuntime:
    """Runs an OpenVINO model on the CPU."""

    library = "openvino"

    def __init__(self, path: Path, device: Device, precision: str) -> None:
        self.device = device
        self._path = path
        self._queues: dict[str, ov.AsyncInferQueue] = {}
        self.precision = select_cpu_precision(precision)

    def read_card(self) -> ModelCard:
        """Return the card in the model's directory."""
        return ModelCard.read(self._path)

    def run(self, signature: str, images: ImageBatch) -> BatchOutputs:
        """Return the outputs of `signature`, which is compiled on its first call."""
        image_count, height, width, _ = images.shape
        if signature not in self._queues:
            self._queues[signature] = self._compile_signature(signature, (height, width))
        queue = self._queues[signature]

        request_size = max(1, min(MAX_REQUEST_PIXELS // (height * width), image_count // len(queue)))
        request_outputs: list[BatchOutputs] = []
        for start in range(0, image_count, request_size):
            outputs: BatchOutputs = {}
            queue.start_async(images[start : start + request_size], outputs)
            request_outputs.append(outputs)
        queue.wait_all()
        return concatenate_outputs(request_outputs)

    def _compile_signature(self, signature: str, input_shape: Shape) -> ov.AsyncInferQueue:
        height, width = input_shape
        is_batched = 2 * height * width <= MAX_REQUEST_PIXELS
        core = get_openvino_core()
        try:
            model = core.read_model(self._path / f"{signature}.xml")
            output_names = [output.any_name for output in model.outputs]  # Compilation adds aliases to these.
            model.reshape([-1 if is_batched else 1, height, width, 3])
            queue = ov.AsyncInferQueue(core.compile_model(model, "CPU", create_cpu_config(self.precision)))
        except RuntimeError as error:
            raise UserError(f"{self._path} is a damaged OpenVINO model. Export the run again.") from error

        queue.set_callback(partial(_copy_outputs, output_names))
        return queue


def _copy_outputs(output_names: list[str], request: ov.InferRequest, outputs: BatchOutputs) -> None:
    """Copy the results of a completed request into `outputs`, before the queue reuses its buffers."""
    for name, tensor in zip(output_names, request.output_tensors, strict=True):
        outputs[name] = tensor.data.copy()
