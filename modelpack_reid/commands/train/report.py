"""The report.html of a run, and the callback that refreshes it during training."""

from modelpack_reid.commands.train.settings import TrainSettings
from modelpack_reid.evaluation.suite import EvaluationResults
from modelpack_reid.reports.run import write_run_report
from modelpack_reid.training.callbacks.base import Callback
from modelpack_reid.training.callbacks.time_budget import TimeBudgetLimiter
from modelpack_reid.training.state import TrainState


def write_training_report(
    settings: TrainSettings, results: EvaluationResults | None = None, *, is_live: bool = False
) -> None:
    """Write report.html to `settings.output`, from the history files there and the final `results`, if any."""
    assert settings.output
    subtitle = f"{settings.output}: {settings.backbone} on {', '.join(settings.dataset)}"
    write_run_report(settings.output, subtitle, run_directory=settings.output, results=results, is_live=is_live)


class LiveReportCallback(Callback):
    """Refreshes report.html after each epoch but the last, within a time budget. List it after `HistoryCallback`."""

    def __init__(self, settings: TrainSettings) -> None:
        self._settings = settings
        self._limiter = TimeBudgetLimiter()

    def on_epoch_end(self, state: TrainState, epoch: int, metrics: dict[str, float]) -> None:
        """Write the report with the curves so far."""
        if epoch != self._settings.epochs and self._limiter.is_due():
            with self._limiter.measure_task():
                write_training_report(self._settings, is_live=True)
