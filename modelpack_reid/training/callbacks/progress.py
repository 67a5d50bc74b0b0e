"""The callback that reports progress after each step."""

from collections.abc import Callable
from contextlib import ExitStack

from modelpack_reid.progress import track_progress
from modelpack_reid.training.callbacks.base import Callback, StepResult
from modelpack_reid.training.state import TrainState


class ProgressCallback(Callback):
    """Reports the step count and a status line to the active progress handler.

    Args:
        format_status: Returns the status line for a state. By default the line lists the last step's metrics.
    """

    def __init__(self, format_status: Callable[[TrainState], str] | None = None) -> None:
        self._format_status = format_status
        self._exit_stack = ExitStack()

    def on_train_begin(self, state: TrainState, end_step: int) -> None:
        """Start the progress task."""
        self._update_progress = self._exit_stack.enter_context(track_progress("Training", end_step))

    def on_step_end(self, state: TrainState, result: StepResult) -> None:
        """Advance the progress task."""
        if self._format_status:
            status = self._format_status(state)
        else:
            status = "  ".join(f"{name} {value:.3f}" for name, value in result.metrics.items())
        self._update_progress(state.step, status)

    def on_train_end(self) -> None:
        """End the progress task."""
        self._exit_stack.close()
