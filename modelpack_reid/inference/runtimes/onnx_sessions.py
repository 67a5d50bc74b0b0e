"""Sessions for third-party ONNX graphs: OpenVINO on the CPU, and ONNX Runtime on a GPU. Both are thread-safe."""

import threading
from collections.abc import Mapping
from typing import Any, Protocol

import onnx
from numpy.typing import NDArray

from modelpack_reid.dependencies import find_missing_modules
from modelpack_reid.devices import CPU, Device
from modelpack_reid.errors import UserError
from modelpack_reid.inference.runtimes.openvino import create_cpu_config, get_openvino_core, select_cpu_precision

GPU_PROVIDERS = ("CUDAExecutionProvider", "MIGraphXExecutionProvider", "DmlExecutionProvider")


class Session(Protocol):
    """Runs one graph. The attributes are those of `Runtime`."""

    library: str
    device: Device
    precision: str

    def run(self, inputs: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
        """Return the graph's outputs, in order."""


def open_session(model: onnx.ModelProto, device: str, precision: str) -> Session:
    """Open `model` on a GPU if `device` allows it and ONNX Runtime has a provider for one, and otherwise on the CPU.

    Raises:
        UserError: If `device` names a GPU that cannot be used.
    """
    if device != "cpu" and (provider := find_gpu_provider()):
        _, _, index_text = device.partition(":")
        session = GpuSession(model, provider, int(index_text or 0))
        if session.device.is_gpu:
            return session
    if device.startswith("gpu"):
        raise UserError(
            f"--device={device}: ONNX Runtime has no working GPU provider. Install onnxruntime-gpu in place of "
            "onnxruntime, or use --device=cpu."
        )
    return OpenVinoSession(model, precision)


def find_gpu_provider() -> str | None:
    """Return the first of `GPU_PROVIDERS` that the installed ONNX Runtime has, if any."""
    if find_missing_modules(["onnxruntime"]):
        return None
    import onnxruntime

    return next((name for name in GPU_PROVIDERS if name in onnxruntime.get_available_providers()), None)


class OpenVinoSession:
    """Runs each calling thread's request on a stream of its own."""

    library = "openvino"
    device = CPU

    def __init__(self, model: onnx.ModelProto, precision: str) -> None:
        self.precision = select_cpu_precision(precision)
        core = get_openvino_core()
        config = create_cpu_config(self.precision)
        self._compiled_model = core.compile_model(core.read_model(model.SerializeToString()), "CPU", config)
        self._thread_state = threading.local()

    def run(self, inputs: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
        """Return copies of the graph's outputs."""
        if not hasattr(self._thread_state, "request"):
            self._thread_state.request = self._compiled_model.create_infer_request()
        return list(self._thread_state.request.infer(dict(inputs)).values())


class GpuSession:
    """Runs in ONNX Runtime. If the provider fails to start, as it does without a driver, `device` is the CPU."""

    library = "onnxruntime"
    precision = "float32"

    def __init__(self, model: onnx.ModelProto, provider: str, device_index: int) -> None:
        import onnxruntime

        from modelpack_reid.inference.runtimes.onnx import FATAL_LOG_SEVERITY

        options = onnxruntime.SessionOptions()
        options.log_severity_level = FATAL_LOG_SEVERITY
        providers = [(provider, {"device_id": device_index})]
        self._session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers)

        is_gpu = provider in self._session.get_providers()
        self.device = Device(is_gpu=True, index=device_index, name=f"GPU {device_index}") if is_gpu else CPU

    def run(self, inputs: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
        """Return the graph's outputs."""
        return list(self._session.run(None, dict(inputs)))
