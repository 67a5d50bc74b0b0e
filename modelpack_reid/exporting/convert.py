"""Conversion of a network to an export format, verified against the network's own outputs."""

from dataclasses import dataclass
from pathlib import Path

import keras

from modelpack_reid.dependencies import suppress_output
from modelpack_reid.devices import CPU, hide_unused_gpus
from modelpack_reid.errors import UserError
from modelpack_reid.exporting.formats import CalibrationImages, ExportFormat
from modelpack_reid.exporting.verification import compute_reference_batches, verify_export
from modelpack_reid.inference.loading import NetworkBuilder
from modelpack_reid.inference.model import Model
from modelpack_reid.inference.model_card import ModelCard
from modelpack_reid.inference.runtimes.keras_network import KerasRuntime


@dataclass(frozen=True)
class ConversionResult:
    """The trained network and its export, both on the CPU, and the difference between their outputs."""

    trained_model: Model
    exported_model: Model
    difference: float


def convert_network(
    build_network: NetworkBuilder,
    card: ModelCard,
    export_format: ExportFormat,
    path: Path,
    calibration_images: CalibrationImages,
) -> ConversionResult:
    """Write the network that `build_network` returns to `path`, without its card, and verify the export.

    Everything runs on the CPU: Ampere and later GPUs compute float32 products in TF32, which can fail the verification.

    Raises:
        UserError: If the Keras backend is not TensorFlow, or the export's outputs differ by more than the tolerance.
    """
    if keras.backend.backend() != "tensorflow":
        raise UserError("Exporting needs TensorFlow. Run this command with KERAS_BACKEND=tensorflow.")

    hide_unused_gpus([])
    with CPU.activate():
        network = build_network()
        trained_model = Model(card, KerasRuntime(network, CPU))
        reference_batches = compute_reference_batches(trained_model, calibration_images)
        network.fold_batch_norms()
        with suppress_output():
            export_format.import_writer().write_model(network, card, path, calibration_images)

    runtime_spec = export_format.runtime_spec
    exported_model = Model(card, runtime_spec.open_runtime(path, CPU, "float32"))
    difference = verify_export(exported_model, reference_batches, card.quantization or "float32")

    if export_format.supports_bfloat16:
        default_runtime = runtime_spec.open_runtime(path, CPU, "auto")
        if default_runtime.precision == "bfloat16":
            lowest_precision = "int8" if card.quantization == "int8" else "bfloat16"
            verify_export(Model(card, default_runtime), reference_batches, lowest_precision)
    return ConversionResult(trained_model, exported_model, difference)
