"""The training loop. Validation, checkpoints, logs and reports are callbacks."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from enum import Enum, auto

import keras

from modelpack_reid.data.batches import Batch
from modelpack_reid.errors import UserError
from modelpack_reid.models.types import Tensor
from modelpack_reid.signals import defer_stop_signals
from modelpack_reid.training.callbacks.base import Callback, StepResult
from modelpack_reid.training.objective import IMAGE_KEYS, Objective
from modelpack_reid.training.state import TrainState
from modelpack_reid.training.strategy import TrainingStrategy


class FitStatus(Enum):
    """Why `Trainer.fit` returned."""

    COMPLETED = auto()
    INTERRUPTED = auto()


@dataclass(frozen=True)
class PendingStep:
    """A dispatched step that the device may still be computing. The fields are those of `StepResult`."""

    metrics: Mapping[str, Tensor]
    image_count: int
    input_wait_seconds: float
    seconds: float


class Trainer:
    """Runs training steps and invokes callbacks.

    Example:
        trainer = Trainer(objective, optimizer, strategy, steps_per_epoch=100)
        trainer.fit(loader.build_batch, state, end_step=1000, callbacks=[ProgressCallback()])

    Args:
        objective: Computes the loss of a batch.
        optimizer: Already built for the trainable variables of the objective's network.
        strategy: The devices and hosts that share each batch. Every host runs the same loop.
        steps_per_epoch: Steps between calls of `Callback.on_epoch_end`.
        divergence_hint: The advice in the error for a non-finite loss.
    """

    def __init__(
        self,
        objective: Objective,
        optimizer: keras.Optimizer,
        strategy: TrainingStrategy,
        *,
        steps_per_epoch: int,
        divergence_hint: str = "Lower --learning-rate, or try --precision=float32.",
    ) -> None:
        self._strategy = strategy
        self._step_function = strategy.compile_step(objective, optimizer)
        self._steps_per_epoch = steps_per_epoch
        self._divergence_hint = divergence_hint

    def fit(
        self,
        build_batch: Callable[[int], Batch],
        state: TrainState,
        *,
        end_step: int,
        callbacks: Sequence[Callback] = (),
    ) -> FitStatus:
        """Train until `state.step` reaches `end_step`, or until any host receives a stop signal.

        A later call continues with the same weights, optimizer state and compiled step. It may take another
        `build_batch`, such as that of a loader rebuilt with new labels.

        Args:
            build_batch: Returns this host's part of the batch for a 0-based step index.
            state: Updated in place.
            end_step: The value of `state.step` at which to stop.
            callbacks: Invoked in this order.

        Raises:
            UserError: If the loss is not finite.
        """
        steps = range(state.step, end_step)
        if not steps:
            return FitStatus.COMPLETED

        with ExitStack() as stack:
            batches = stack.enter_context(self._strategy.backend.prefetch_inputs(build_batch, steps))
            for callback in callbacks:
                callback.on_train_begin(state, end_step)
                stack.callback(callback.on_train_end)
            stop_event = stack.enter_context(defer_stop_signals())

            pending_steps: deque[PendingStep] = deque()
            for step in steps:
                pending_steps.append(self._dispatch_step(batches, is_first=step == steps.start))
                is_interrupted = any(self._strategy.gather_from_hosts(int(stop_event.is_set())))
                is_final = is_interrupted or step == steps[-1]
                is_epoch_end = (step + 1) % self._steps_per_epoch == 0
                should_sync = is_final or is_epoch_end or any(callback.needs_sync() for callback in callbacks)

                # Reading a step's metrics blocks until the device has finished it. Keep the newest step pending, so
                # that the device is not idle meanwhile, unless the callbacks need weights that match `state`.
                max_pending_count = 0 if should_sync else 1
                while len(pending_steps) > max_pending_count:
                    self._complete_step(pending_steps.popleft(), state, callbacks)

                if is_epoch_end:
                    epoch_metrics: dict[str, float] = {}
                    for callback in callbacks:
                        callback.on_epoch_end(state, state.step // self._steps_per_epoch, epoch_metrics)
                if should_sync:
                    for callback in callbacks:
                        callback.on_sync(state, is_final=is_final)
                if is_interrupted:
                    return FitStatus.INTERRUPTED

        return FitStatus.COMPLETED

    def _dispatch_step(self, batches: Iterator[Mapping[str, Tensor]], *, is_first: bool) -> PendingStep:
        """Start a step on the next batch, without waiting for its metrics."""
        start_time = time.perf_counter()
        batch = next(batches)
        # The first batch includes the start-up of the workers, which does not indicate a slow input pipeline.
        input_wait_seconds = 0.0 if is_first else time.perf_counter() - start_time

        local_image_count = sum(len(batch[key]) for key in IMAGE_KEYS if key in batch)
        metrics = self._step_function(batch)
        return PendingStep(
            metrics,
            image_count=local_image_count * self._strategy.host.count,
            input_wait_seconds=input_wait_seconds,
            seconds=time.perf_counter() - start_time,
        )

    def _complete_step(self, pending: PendingStep, state: TrainState, callbacks: Sequence[Callback]) -> None:
        """Wait for a step's metrics, advance `state` and invoke `on_step_end`."""
        start_time = time.perf_counter()
        metrics = {name: float(value) for name, value in sorted(pending.metrics.items())}
        state.step += 1
        if not math.isfinite(metrics["loss"]):
            raise UserError(
                f"The loss became NaN at step {state.step}. Existing checkpoints are unchanged. {self._divergence_hint}"
            )

        result = StepResult(
            metrics,
            image_count=pending.image_count,
            input_wait_seconds=pending.input_wait_seconds,
            seconds=pending.seconds + time.perf_counter() - start_time,
        )
        for callback in callbacks:
            callback.on_step_end(state, result)
