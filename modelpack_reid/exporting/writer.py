"""Exporting a network: conversion, verification and the model card, written atomically."""

from dataclasses import dataclass, replace
from pathlib import Path

from modelpack_reid.exporting.convert import convert_network
from modelpack_reid.exporting.formats import ExportFormat
from modelpack_reid.exporting.quantization import QuantizationPlan
from modelpack_reid.inference.loading import NetworkSource
from modelpack_reid.inference.model_card import ModelCard
from modelpack_reid.io.outputs import write_atomically


@dataclass(frozen=True)
class ExportResult:
    """The card of a written export, and the difference between its outputs and the trained network's."""

    card: ModelCard
    difference: float


def write_export(
    source: NetworkSource,
    export_format: ExportFormat,
    output_path: Path,
    quantization_plan: QuantizationPlan | None = None,
) -> ExportResult:
    """Export `source` to `output_path`, in float32 unless there is a `quantization_plan`.

    Raises:
        UserError: If the export fails its verification or loses too much accuracy. Nothing is written then.
    """
    card = replace(source.card, quantization=quantization_plan.quantization if quantization_plan else None)
    calibration_images = quantization_plan.calibration_images if quantization_plan else {}

    with write_atomically(output_path) as temporary_path:
        conversion = convert_network(source.build_network, card, export_format, temporary_path, calibration_images)
        if quantization_plan:
            card = quantization_plan.evaluate_export(conversion.trained_model, conversion.exported_model)
        export_format.import_writer().write_card(temporary_path, card)
    return ExportResult(card, conversion.difference)
