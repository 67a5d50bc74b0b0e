"""The loop over the trials of a sweep."""

import logging
from typing import Any

from modelpack_reid.commands.sweep.report import write_sweep_report
from modelpack_reid.commands.sweep.results import TrialRecord, rank_trials, write_results_csv
from modelpack_reid.commands.sweep.settings import SweepSettings
from modelpack_reid.commands.sweep.trials import format_trial_name, read_trial_result, run_trial
from modelpack_reid.commands.train.run_directory import UNSTORED_FLAGS, format_arguments, write_flags
from modelpack_reid.errors import UserError
from modelpack_reid.io.outputs import lock_output_directory
from modelpack_reid.signals import defer_stop_signals

logger = logging.getLogger(__name__)

VALIDATION_DATA_FLAGS = frozenset({"dataset", "classes", "task"})
"""The flags that change the validation data."""


def run_sweep(settings: SweepSettings) -> dict[str, Any]:
    """Run each unfinished trial, and write results.csv and report.html.

    Returns:
        `trials`, a `TrialRecord` per trial with the best first; `partial`, whether any failed; and `output`.

    Raises:
        UserError: If every trial fails.
    """
    output_directory = settings.output
    assert output_directory
    grid = settings.expand_grid()
    trial_directories = [output_directory / format_trial_name(swept_values) for swept_values in grid]
    swept_flags = {axis.flag_name for axis in settings.over}
    shared_arguments = format_arguments(settings, exclude={"over", *UNSTORED_FLAGS, *swept_flags})
    if swept_flags & VALIDATION_DATA_FLAGS:
        logger.warning("The trials may be validated on different data, in which case their scores are not comparable.")

    trials: list[TrialRecord] = []
    with lock_output_directory(output_directory, require_empty=False), defer_stop_signals() as stop_event:
        write_flags(settings)
        for index, (swept_values, trial_directory) in enumerate(zip(grid, trial_directories, strict=True)):
            result = read_trial_result(trial_directory)
            if result is None:
                swept_arguments = [f"--{name}={value}" for name, value in swept_values.items()]
                logger.info("\nTrial %d of %d: %s", index + 1, len(grid), " ".join(swept_arguments))
                result = run_trial(trial_directory, [*shared_arguments, *swept_arguments], stop_event)
            if stop_event.is_set():
                raise KeyboardInterrupt(
                    f"Stopped in trial {index + 1}. Continue with --resume --output={output_directory}"
                )

            trials.append({"flags": swept_values, "run": str(trial_directory), **result})
            if "error" in result:
                logger.warning("The trial failed: %s", result["error"])

            # When resuming, write the results once after a series of finished trials, and not after each.
            is_last = index + 1 == len(grid)
            if is_last or read_trial_result(trial_directories[index + 1]) is None:
                write_results_csv(output_directory, rank_trials(trials))
                write_sweep_report(output_directory, trials, is_live=not is_last)

    errors = [trial["error"] for trial in trials if "error" in trial]
    if len(errors) == len(trials):
        raise UserError(f"Every trial failed. {errors[0]}")
    return {"trials": rank_trials(trials), "partial": bool(errors), "output": str(output_directory)}
