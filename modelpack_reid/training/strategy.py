"""The interface to the devices and hosts that share each batch, and its implementation for a single device."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

import keras

from modelpack_reid.devices import Device
from modelpack_reid.hosts import SINGLE_HOST, Host
from modelpack_reid.training.backends import TrainingBackend, load_backend
from modelpack_reid.training.objective import Objective, StepFunction


class TrainingStrategy(Protocol):
    """Runs a training step on one or more devices. `str()` describes the devices."""

    device: Device
    host: Host
    backend: TrainingBackend

    def replicate_variables(self) -> AbstractContextManager[Any]:
        """Return a context in which each new variable gets a copy on every device."""

    def translate_host_errors(self) -> AbstractContextManager[Any]:
        """Return a context that raises `UserError` if a collective operation fails because a host is lost."""

    def compile_step(self, objective: Objective, optimizer: keras.Optimizer) -> StepFunction:
        """Compile the training step, which takes this host's part of a batch."""

    def gather_from_hosts(self, value: int) -> list[int]:
        """Return the 64-bit signed `value` of each host, in rank order. The chief has rank 0."""

    def broadcast_from_chief(self, variables: Sequence[keras.Variable]) -> None:
        """Assign the chief's values of `variables` on every host."""


class SingleDeviceStrategy:
    """The `TrainingStrategy` for one device, on any backend."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.host = SINGLE_HOST
        self.backend = load_backend()

    def __str__(self) -> str:
        return str(self.device)

    def replicate_variables(self) -> AbstractContextManager[Any]:
        """Return a context that does nothing."""
        return nullcontext()

    def translate_host_errors(self) -> AbstractContextManager[Any]:
        """Return a context that does nothing."""
        return nullcontext()

    def compile_step(self, objective: Objective, optimizer: keras.Optimizer) -> StepFunction:
        """Compile the backend's training step."""
        return self.backend.compile_step(objective, optimizer)

    def gather_from_hosts(self, value: int) -> list[int]:
        """Return `[value]`."""
        return [value]

    def broadcast_from_chief(self, variables: Sequence[keras.Variable]) -> None:
        """Do nothing, because this host is the chief."""
