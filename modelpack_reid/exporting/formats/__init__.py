"""The table of export formats. A format's converter is imported only when a model is written in it.

To add a format, write a module of this package that is named after it and implements `FormatWriter`, and a runtime in
`inference.runtimes`. Then add a row to `RUNTIMES` and a row to `EXPORT_FORMATS`.
"""

import importlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, cast

from modelpack_reid.dependencies import require_extra
from modelpack_reid.inference.batching import ImageBatch
from modelpack_reid.inference.model_card import ModelCard
from modelpack_reid.inference.runtimes.registry import RUNTIMES, RuntimeSpec

if TYPE_CHECKING:
    from modelpack_reid.models.network import InferenceNetwork

QUANTIZATIONS = ("int8", "float16")

CalibrationImages = Mapping[str, ImageBatch]
"""Real images at the input shape of each signature. Only int8 quantisation requires them."""


class FormatWriter(Protocol):
    """The functions of a format's module."""

    def write_model(
        self, network: "InferenceNetwork", card: ModelCard, path: Path, calibration_images: CalibrationImages
    ) -> None:
        """Convert a network whose batch norms are folded, quantised as `card.quantization` says.

        `path` is inside a temporary directory, which can also hold intermediate files.
        """

    def write_card(self, path: Path, card: ModelCard) -> None:
        """Add `card` to the output of `write_model`."""


@dataclass(frozen=True, kw_only=True)
class ExportFormat:
    """One value of `export --format`.

    Attributes:
        runtime_spec: The runtime that opens the export.
        default_stem: The default name of the export in the run directory, without quantisation and suffix.
        converter_modules: The optional modules that writing needs, in addition to those of the runtime.
        quantizations: The supported `--quantize` values.
        supports_bfloat16: Whether the runtime may compute in bfloat16, which is then verified too.
    """

    runtime_spec: RuntimeSpec
    default_stem: str
    converter_modules: tuple[str, ...] = ()
    quantizations: tuple[str, ...] = QUANTIZATIONS
    supports_bfloat16: bool = False

    @property
    def name(self) -> str:
        """The name of the format, of its module and of its package extra."""
        return self.runtime_spec.name

    @property
    def required_modules(self) -> tuple[str, ...]:
        """All optional modules that writing and verifying an export need."""
        return (*self.runtime_spec.required_modules, *self.converter_modules)

    def require_modules(self) -> None:
        """Raise `UserError`, with the install command, if one of `required_modules` is missing."""
        require_extra(self.name, self.required_modules, f"Writing {self.runtime_spec.description}")

    def import_writer(self) -> FormatWriter:
        """Import the format's module, and with it TensorFlow and the converter."""
        return cast(FormatWriter, importlib.import_module(f"{__name__}.{self.name}"))


_FORMATS = (
    ExportFormat(runtime_spec=RUNTIMES["savedmodel"], default_stem="saved_model", quantizations=()),
    ExportFormat(runtime_spec=RUNTIMES["keras"], default_stem="model", quantizations=()),
    ExportFormat(runtime_spec=RUNTIMES["litert"], default_stem="model"),
    ExportFormat(runtime_spec=RUNTIMES["onnx"], default_stem="model", converter_modules=("tf2onnx", "onnx")),
    ExportFormat(
        runtime_spec=RUNTIMES["openvino"], default_stem="openvino", converter_modules=("nncf",), supports_bfloat16=True
    ),
)
EXPORT_FORMATS = {export_format.name: export_format for export_format in _FORMATS}
