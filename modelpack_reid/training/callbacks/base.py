"""The hooks through which `Trainer` invokes validation, checkpoints, logs and reports."""

from dataclasses import dataclass

from modelpack_reid.training.state import TrainState


@dataclass(frozen=True)
class StepResult:
    """The outcome of one training step.

    Attributes:
        metrics: `loss` and the objective's other scalars, sorted by name.
        image_count: Images in the batch, summed over all hosts.
        input_wait_seconds: Time spent waiting for the batch.
        seconds: Duration of the step, including `input_wait_seconds`.
    """

    metrics: dict[str, float]
    image_count: int
    input_wait_seconds: float
    seconds: float


class Callback:
    """Base class of trainer callbacks. Every hook does nothing by default.

    The trainer dispatches a step before it reads the metrics of the previous one, so the weights can be one step ahead
    of `state` in `on_step_end`. They match `state` in `on_epoch_end` and `on_sync`.
    """

    def on_train_begin(self, state: TrainState, end_step: int) -> None:
        """Prepare for the steps from `state.step` to `end_step`."""

    def on_step_end(self, state: TrainState, result: StepResult) -> None:
        """Handle the result of step `state.step`, counted from 1."""

    def on_epoch_end(self, state: TrainState, epoch: int, metrics: dict[str, float]) -> None:
        """Handle the end of `epoch`, counted from 1. Entries added to `metrics` are passed to later callbacks."""

    def needs_sync(self) -> bool:
        """Return whether to call `on_sync` after the current step, even in the middle of an epoch."""
        return False

    def on_sync(self, state: TrainState, *, is_final: bool) -> None:
        """Handle a point at which no step is pending, so that the weights and `state` can be saved together.

        This follows each `on_epoch_end`, each request through `needs_sync`, and the last step before `fit` returns,
        for which `is_final` is true.
        """

    def on_train_end(self) -> None:
        """Release resources. This is also called after an exception."""
