"""The callback that writes TensorBoard scalars."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from modelpack_reid.training.callbacks.base import Callback, StepResult
from modelpack_reid.training.state import TrainState

STEPS_PER_FLUSH = 20


class TensorBoardCallback(Callback):
    """Writes the metrics of every step and epoch to a new event file in `log_directory`.

    It writes records directly: `tf.summary` needs TensorFlow, and a full disk kills TensorBoard's own writer thread.
    """

    def __init__(self, log_directory: Path) -> None:
        self._log_directory = log_directory

    def on_train_begin(self, state: TrainState, end_step: int) -> None:
        """Open the event file."""
        self._log_directory.mkdir(exist_ok=True)
        path = self._log_directory / f"events.out.tfevents.{time.time():.6f}"
        self._writer = RecordWriter(path.open("wb"))
        self._write_event(file_version="brain.Event:2")

    def on_step_end(self, state: TrainState, result: StepResult) -> None:
        """Write the step's metrics."""
        self._write_scalars(state.step, result.metrics)
        if state.step % STEPS_PER_FLUSH == 0:
            self._writer.flush()

    def on_epoch_end(self, state: TrainState, epoch: int, metrics: dict[str, float]) -> None:
        """Write the metrics that earlier callbacks have added."""
        self._write_scalars(state.step, metrics)
        self._writer.flush()

    def on_train_end(self) -> None:
        """Close the event file."""
        self._writer.close()

    def _write_scalars(self, step: int, scalars: Mapping[str, float]) -> None:
        values = [Summary.Value(tag=name, simple_value=value) for name, value in scalars.items()]
        self._write_event(step=step, summary=Summary(value=values))

    def _write_event(self, **fields: Any) -> None:
        self._writer.write(Event(wall_time=time.time(), **fields).SerializeToString())
