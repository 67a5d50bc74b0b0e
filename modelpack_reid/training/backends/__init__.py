"""The parts of training that depend on the Keras backend, in one module per backend."""

import importlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, Protocol, cast

import keras

from modelpack_reid.data.batches import Batch
from modelpack_reid.training.objective import Objective, StepFunction
from modelpack_reid.training.optimizer import AdamWFactory


class TrainingBackend(Protocol):
    """The functions that each backend module defines."""

    create_adamw: AdamWFactory

    def compile_step(self, objective: Objective, optimizer: keras.Optimizer) -> StepFunction:
        """Compile the forward pass, the backward pass and the update into one function."""

    def prefetch_inputs(
        self, build_batch: Callable[[int], Batch], steps: range
    ) -> AbstractContextManager[Iterator[Mapping[str, Any]]]:
        """Build the batches of `steps` in the background, as the array type that the step function takes."""


def load_backend() -> TrainingBackend:
    """Import the module for the active Keras backend."""
    return cast(TrainingBackend, importlib.import_module(f"{__name__}.{keras.backend.backend()}_backend"))
