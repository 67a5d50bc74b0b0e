"""The table of runtimes for exported models. A runtime's library is imported only when a model is opened with it."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from modelpack_reid.dependencies import require_extra
from modelpack_reid.devices import Device
from modelpack_reid.inference.runtimes.protocol import ExportRuntime
from modelpack_reid.io.pytorch_file import is_pytorch_file

SAVED_MODEL_FILE = "saved_model.pb"
LITERT_FILE_IDENTIFIER = b"TFL3"
LITERT_IDENTIFIER_OFFSET = 4


@dataclass(frozen=True, kw_only=True)
class RuntimeSpec:
    """How to recognise and open the models of one format.

    Attributes:
        name: The `--format` value, and the name of the package extra that installs the runtime.
        description: The format in a message, with its article.
        runtime_class: `module:class` of its `ExportRuntime`.
        matches_path: Returns whether a path is a model of this format.
        required_modules: The optional modules that the runtime imports.
        file_suffix: The suffix of a single-file model. It is empty if the model is a directory.
        uses_keras: Whether it runs in Keras or in its backend, and so can use a GPU.
    """

    name: str
    description: str
    runtime_class: str
    matches_path: Callable[[Path], bool]
    required_modules: tuple[str, ...] = ()
    file_suffix: str = ""
    uses_keras: bool = False

    def open_runtime(self, path: Path, device: Device, precision: str) -> ExportRuntime:
        """Open the model at `path`, or raise `UserError` if the runtime's extra is not installed."""
        require_extra(self.name, self.required_modules, f"Running {self.description}")
        runtime: ExportRuntime = pkgutil.resolve_name(self.runtime_class)(path, device, precision)
        return runtime


def _is_saved_model(path: Path) -> bool:
    return (path / SAVED_MODEL_FILE).is_file()


def _is_litert_model(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        header = file.read(LITERT_IDENTIFIER_OFFSET + len(LITERT_FILE_IDENTIFIER))
    return path.suffix.lower() == ".tflite" or header[LITERT_IDENTIFIER_OFFSET:] == LITERT_FILE_IDENTIFIER


def _is_onnx_model(path: Path) -> bool:
    return path.is_file() and not is_pytorch_file(path)  # ONNX files have no magic number.


def _is_openvino_model(path: Path) -> bool:
    return any(path.glob("*.xml"))


_RUNTIME_SPECS = (
    RuntimeSpec(
        name="savedmodel",
        description="a SavedModel",
        runtime_class="modelpack_reid.inference.runtimes.savedmodel:SavedModelRuntime",
        matches_path=_is_saved_model,
        uses_keras=True,
    ),
    RuntimeSpec(
        name="litert",
        description="a LiteRT model",
        runtime_class="modelpack_reid.inference.runtimes.litert:LiteRtRuntime",
        matches_path=_is_litert_model,
        required_modules=("ai_edge_litert",),
        file_suffix=".tflite",
    ),
    RuntimeSpec(
        name="keras",
        description="a Keras model",
        runtime_class="modelpack_reid.inference.runtimes.keras_file:KerasFileRuntime",
        matches_path=lambda path: path.suffix == ".keras" and path.is_file(),
        file_suffix=".keras",
        uses_keras=True,
    ),
    RuntimeSpec(
        name="onnx",
        description="an ONNX model",
        runtime_class="modelpack_reid.inference.runtimes.onnx:OnnxRuntime",
        matches_path=_is_onnx_model,
        required_modules=("onnxruntime",),
        file_suffix=".onnx",
    ),
    RuntimeSpec(
        name="openvino",
        description="an OpenVINO model",
        runtime_class="modelpack_reid.inference.runtimes.openvino:OpenVinoRuntime",
        matches_path=_is_openvino_model,
        required_modules=("openvino",),
    ),
)
RUNTIMES = {spec.name: spec for spec in _RUNTIME_SPECS}
"""The runtimes by format name, in the order in which a path is tested against them."""
