"""The callback that validates after each epoch and keeps the best weights."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from modelpack_reid.evaluation.suite import EvaluationSuite
from modelpack_reid.inference.model import Model
from modelpack_reid.inference.model_card import ModelCard
from modelpack_reid.training.callbacks.base import Callback
from modelpack_reid.training.callbacks.time_budget import TimeBudgetLimiter
from modelpack_reid.training.checkpoints import BestEpoch, CheckpointStore
from modelpack_reid.training.history import select_validation_columns
from modelpack_reid.training.state import TrainState


class ValidationCallback(Callback):
    """Scores the model after each epoch. For the best epoch so far, it saves the weights and the model card.

    Ties go to the later epoch. With an empty suite the last weights are kept, so they are saved after the last epoch,
    and after the others only within a time budget.

    Args:
        model: Runs the network that is being trained.
        suite: The evaluators of the validation split.
        checkpoints: Stores the best weights and their score.
        run_directory: Where model.json is written.
        epoch_count: Epochs in the whole run.
    """

    def __init__(
        self,
        model: Model,
        suite: EvaluationSuite,
        checkpoints: CheckpointStore,
        run_directory: Path,
        *,
        epoch_count: int,
    ) -> None:
        self._model = model
        self._suite = suite
        self._checkpoints = checkpoints
        self._run_directory = run_directory
        self._epoch_count = epoch_count
        self._limiter = TimeBudgetLimiter()

    def on_epoch_end(self, state: TrainState, epoch: int, metrics: dict[str, float]) -> None:
        """Validate, and add the validation columns of history.csv to `metrics`."""
        if not (self._suite.evaluators or epoch == self._epoch_count or self._limiter.is_due()):
            return

        calibration = self._suite.calibrate(self._model)
        metrics.update(select_validation_columns(calibration.metrics))

        score = self._suite.compute_overall_score(calibration.metrics)
        best_epoch = self._checkpoints.read_best_epoch()
        if best_epoch is None or score >= best_epoch.score:
            with self._limiter.measure_task():
                self._checkpoints.save_best(BestEpoch(epoch, score, dict(calibration.thresholds)))
                apply_thresholds(self._model.card, calibration.thresholds).write(self._run_directory)


def apply_thresholds(card: ModelCard, thresholds: Mapping[str, float]) -> ModelCard:
    """Return a copy of `card` with the calibrated `thresholds`."""
    return replace(card, threshold=thresholds.get("threshold"), score_threshold=thresholds.get("score_threshold"))
