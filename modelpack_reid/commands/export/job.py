"""The work of the `export` command."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from modelpack_reid.commands.export.settings import ExportSettings
from modelpack_reid.commands.flags import read_flag_file
from modelpack_reid.commands.train.run_directory import FLAGS_FILE
from modelpack_reid.commands.train.settings import TrainSettings
from modelpack_reid.data.datasets import DEMO_DATASET
from modelpack_reid.dependencies import import_keras
from modelpack_reid.devices import CPU
from modelpack_reid.errors import UserError
from modelpack_reid.exporting.quantization import QuantizationPlan, create_quantization_plan
from modelpack_reid.inference.loading import open_network_source
from modelpack_reid.inference.model_card import ModelCard

logger = logging.getLogger(__name__)


def run_export(settings: ExportSettings) -> dict[str, Any]:
    """Write the export, and return the command's result."""
    output_path = settings.get_output_path()

    # The run and the data are validated before the slow import of Keras.
    source = open_network_source(settings.get_model_path(), settings.crop_shape)
    if settings.layout == "nchw":
        source = replace(source, card=_create_nchw_card(source.card))
    quantization_plan = _plan_quantization(settings, source.card)
    import_keras()
    from modelpack_reid.exporting.writer import write_export

    logger.info(f"Converting and verifying on {CPU}.")
    result = write_export(source, settings.export_format, output_path, quantization_plan)
    return {
        "output": str(output_path),
        "quantization": result.card.quantization,
        "difference": result.difference,
        "accuracy": result.card.accuracy,
        "threshold": result.card.threshold,
        "score_threshold": result.card.score_threshold,
    }


def _create_nchw_card(card: ModelCard) -> ModelCard:
    """Return the card of the embedder alone, since a tracker's re-ID file has one input and one output."""
    architecture = card.architecture
    if "embed" not in architecture.signatures:
        raise UserError(f"--layout=nchw is for embedders, but this model was trained to {architecture.signatures[0]}.")
    if architecture.frame_shape:
        logger.info("With --layout=nchw, the export contains the embedder without the detector.")
    embedder = replace(architecture, frame_shape=None, classes=())
    return replace(card, architecture=embedder, layout="nchw", score_threshold=None, merged_classes=())


def _plan_quantization(settings: ExportSettings, card: ModelCard) -> QuantizationPlan | None:
    """Return the plan for `--quantize`, on `--dataset` or else on the run's training data; None without the flag."""
    if not settings.quantize:
        return None

    dataset_names = settings.dataset
    name_patterns = settings.name_pattern
    if not dataset_names:
        dataset_names, name_patterns = _read_training_data_flags(settings.get_model_path())
    return create_quantization_plan(
        card, dataset_names, quantization=settings.quantize, max_loss=settings.max_loss, name_patterns=name_patterns
    )


def _read_training_data_flags(run_directory: Path) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the run's `--dataset` and `--name-pattern` values, or raise `UserError` if a dataset no longer exists."""
    flags_path = run_directory / FLAGS_FILE
    values = read_flag_file(TrainSettings, flags_path) if flags_path.exists() else {}
    dataset_names = values.get("dataset", ())
    if not dataset_names or not all(name == DEMO_DATASET or Path(name).exists() for name in dataset_names):
        raise UserError(
            f"--quantize needs labelled data, but the training data of {run_directory} was not found. "
            "Give --dataset=PATH."
        )
    return dataset_names, values.get("name-pattern", ())
