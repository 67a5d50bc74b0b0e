"""The callback that records the metrics of a run in history.csv and steps.csv."""

import logging
from collections.abc import Callable
from pathlib import Path
from statistics import fmean

from modelpack_reid.training.callbacks.base import Callback, StepResult
from modelpack_reid.training.diagnostics import diagnose_training
from modelpack_reid.training.history import HISTORY_FILE, STEPS_FILE, format_history_row, write_rows
from modelpack_reid.training.state import TrainState

logger = logging.getLogger(__name__)

TARGET_STEP_ROW_COUNT = 500
"""The approximate number of rows in steps.csv."""

# The keys of the timing counters in `TrainState.epoch_sums`. They are part of the checkpoint format.
_STEP_COUNT_KEY = "steps"
_IMAGE_COUNT_KEY = "images"
_SECONDS_KEY = "seconds"
_INPUT_WAIT_SECONDS_KEY = "waiting"
_COUNTER_KEYS = (_STEP_COUNT_KEY, _IMAGE_COUNT_KEY, _SECONDS_KEY, _INPUT_WAIT_SECONDS_KEY)


class HistoryCallback(Callback):
    """Averages the step metrics, writes both CSV files after each epoch, and logs the epoch's results and problems.

    List it after `ValidationCallback`, whose metrics become columns of history.csv.

    Args:
        run_directory: Where the CSV files are written.
        schedule: Returns the learning rate for a 0-based step index.
        epoch_count: Epochs in the whole run.
        steps_per_epoch: Steps in each epoch.
    """

    def __init__(
        self, run_directory: Path, schedule: Callable[[int], float], *, epoch_count: int, steps_per_epoch: int
    ) -> None:
        self._run_directory = run_directory
        self._schedule = schedule
        self._epoch_count = epoch_count
        self._steps_per_row = epoch_count * steps_per_epoch / TARGET_STEP_ROW_COUNT
        self._reported_problems: set[str] = set()

    def on_step_end(self, state: TrainState, result: StepResult) -> None:
        """Add the step to the epoch's sums and to the next row of steps.csv."""
        counters = {
            _STEP_COUNT_KEY: 1,
            _IMAGE_COUNT_KEY: result.image_count,
            _SECONDS_KEY: result.seconds,
            _INPUT_WAIT_SECONDS_KEY: result.input_wait_seconds,
        }
        for name, value in (result.metrics | counters).items():
            state.epoch_sums[name] = state.epoch_sums.get(name, 0) + value

        state.pending_metrics.append(result.metrics)
        if len(state.pending_metrics) >= self._steps_per_row:
            self._append_step_row(state)

    def on_epoch_end(self, state: TrainState, epoch: int, metrics: dict[str, float]) -> None:
        """Add `learning_rate` to `metrics`, and record the epoch."""
        if state.pending_metrics:
            self._append_step_row(state)

        learning_rate = self._get_learning_rate(state)
        epoch_means = dict(sorted(compute_epoch_means(state).items()))
        row = {"epoch": epoch, "step": state.step, **epoch_means, "learning_rate": learning_rate, **metrics}
        state.epoch_rows.append(row)
        state.epoch_sums = {}
        metrics["learning_rate"] = learning_rate

        logger.info("Epoch %d/%d  %s", epoch, self._epoch_count, format_history_row(row))
        write_rows(self._run_directory / HISTORY_FILE, state.epoch_rows)
        write_rows(self._run_directory / STEPS_FILE, state.step_rows)
        self._warn_about_new_problems(state)

    def _append_step_row(self, state: TrainState) -> None:
        names = sorted(state.pending_metrics[-1])
        means = {name: fmean(metrics[name] for metrics in state.pending_metrics) for name in names}
        state.step_rows.append({"step": state.step, **means, "learning_rate": self._get_learning_rate(state)})
        state.pending_metrics = []

    def _get_learning_rate(self, state: TrainState) -> float:
        """Return the learning rate of the last completed step."""
        return self._schedule(state.step - 1)

    def _warn_about_new_problems(self, state: TrainState) -> None:
        for problem, message in diagnose_training(state.epoch_rows).items():
            if problem not in self._reported_problems:
                self._reported_problems.add(problem)
                logger.warning(message)


class EpochMeansCallback(Callback):
    """Passes the epoch's row of history.csv to later callbacks. TensorBoard has those metrics per step instead."""

    def on_epoch_end(self, state: TrainState, epoch: int, metrics: dict[str, float]) -> None:
        """Add the mean losses and the throughput to `metrics`."""
        metrics.update({name: value for name, value in state.epoch_rows[-1].items() if name not in ("epoch", "step")})


def compute_epoch_means(state: TrainState) -> dict[str, float]:
    """Return the current epoch's mean metrics, throughput and input wait fraction, by their history.csv columns."""
    sums = state.epoch_sums
    means = {name: total / sums[_STEP_COUNT_KEY] for name, total in sums.items() if name not in _COUNTER_KEYS}
    means["images_a_second"] = sums[_IMAGE_COUNT_KEY] / sums[_SECONDS_KEY]
    means["input_wait"] = sums[_INPUT_WAIT_SECONDS_KEY] / sums[_SECONDS_KEY]
    return means


def format_epoch_status(state: TrainState) -> str:
    """Format the current epoch's means as the status line of a `ProgressCallback`."""
    return format_history_row(compute_epoch_means(state))
