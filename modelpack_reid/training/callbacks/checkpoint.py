"""The callback that saves the checkpoint from which a run resumes."""

import time

from modelpack_reid.training.callbacks.base import Callback
from modelpack_reid.training.callbacks.time_budget import TimeBudgetLimiter
from modelpack_reid.training.checkpoints import CheckpointStore
from modelpack_reid.training.state import TrainState

MAX_SAVE_INTERVAL_SECONDS = 600


class CheckpointCallback(Callback):
    """Saves the last checkpoint. List it after the callbacks that update the state.

    It saves after the final step, at least every `MAX_SAVE_INTERVAL_SECONDS`, and after each epoch for which the time
    budget allows it.

    Args:
        checkpoints: The run's checkpoint files.
        start_time: The `time.monotonic()` value from which this process adds to `TrainState.elapsed_seconds`.
    """

    def __init__(self, checkpoints: CheckpointStore, start_time: float) -> None:
        self._checkpoints = checkpoints
        self._limiter = TimeBudgetLimiter()
        self._counted_until = start_time
        self._last_save_time = start_time

    def on_train_begin(self, state: TrainState, end_step: int) -> None:
        """Start the save interval."""
        self._last_save_time = time.monotonic()

    def needs_sync(self) -> bool:
        """Return whether the maximum save interval has passed."""
        return time.monotonic() - self._last_save_time > MAX_SAVE_INTERVAL_SECONDS

    def on_sync(self, state: TrainState, *, is_final: bool) -> None:
        """Save the checkpoint if it is required or within the time budget."""
        if not (is_final or self.needs_sync() or self._limiter.is_due()):
            return

        now = time.monotonic()
        state.elapsed_seconds += now - self._counted_until
        self._counted_until = now
        self._last_save_time = now
        with self._limiter.measure_task():
            self._checkpoints.save_last(state)
