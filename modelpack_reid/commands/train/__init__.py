"""The `train` command: train a network, evaluate it and export it."""

from collections.abc import Sequence
from typing import Any

from modelpack_reid import IMPORT_TIME
from modelpack_reid.commands.train import run_directory
from modelpack_reid.commands.train.settings import TrainSettings
from modelpack_reid.dependencies import import_keras
from modelpack_reid.hosts import get_current_host
from modelpack_reid.io.outputs import generate_output_path, require_empty_directory
from modelpack_reid.training.callbacks.base import Callback

SETTINGS = TrainSettings


def run(
    values: dict[str, Any],
    start_time: float = IMPORT_TIME,
    evaluate_and_export: bool = True,
    callbacks: Sequence[Callback] = (),
) -> dict[str, Any]:
    """Run the command, and return the content of metrics.json with the run directory as `output`.

    Args:
        values: Parsed option values by flag name.
        start_time: The `time.monotonic()` value from which `train_seconds` is counted.
        evaluate_and_export: If false, stop after the last epoch, without the final evaluation and the export.
        callbacks: Invoked after the built-in ones.
    """
    settings = _resolve_settings(values)
    import_keras()
    from modelpack_reid.commands.train.job import run_training

    metrics = run_training(settings, start_time, evaluate_and_export=evaluate_and_export, callbacks=callbacks)
    return metrics | {"output": str(settings.output)}


def _resolve_settings(values: dict[str, Any]) -> TrainSettings:
    """Return the stored settings of a resumed run, or the given ones with an unused output directory."""
    settings = TrainSettings.from_values(values)
    is_chief = get_current_host().is_chief

    # Another host may have no access to the chief's directory. It then uses the given flags, and receives the
    # variables and the step from the chief.
    if settings.resume and settings.output and (is_chief or run_directory.has_flags(settings.output)):
        return run_directory.merge_resume_values(
            run_directory.read_train_settings(settings.output),
            values,
            changeable_flags=run_directory.CHANGEABLE_FLAGS,
            hint=f"start a new run from its weights with --weights={settings.output}",
        )

    settings = TrainSettings.from_values({"output": generate_output_path("train"), **values})
    assert settings.output
    if is_chief:
        require_empty_directory(settings.output, "Choose another --output, or add --resume to continue that run.")
    return settings
