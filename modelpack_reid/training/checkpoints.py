"""The checkpoint files of a run: the best weights, and the last state, from which it resumes exactly."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np

from modelpack_reid.errors import UserError
from modelpack_reid.inference.model_card import BEST_WEIGHTS_FILE
from modelpack_reid.models.base_layer import BaseLayer
from modelpack_reid.models.weights import (
    assign_variables,
    get_variable_values,
    read_safetensors,
    read_safetensors_metadata,
    write_safetensors,
)
from modelpack_reid.training.state import TrainState

LAST_CHECKPOINT_FILE = BEST_WEIGHTS_FILE.with_name("last.safetensors")
RECORD_KEY = "record"
"""The safetensors metadata entry that holds a checkpoint's JSON record."""


@dataclass(frozen=True)
class BestEpoch:
    """The epoch with the highest validation score, and the thresholds calibrated for it, by their model card fields."""

    epoch: int
    score: float
    thresholds: dict[str, float]

    def to_record(self) -> dict[str, Any]:
        """Return the JSON object that the checkpoint stores. Its keys are part of the file format."""
        return {"epoch": self.epoch, "score": self.score, "thresholds": self.thresholds}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        """Create an instance from a checkpoint's JSON object."""
        return cls(epoch=record["epoch"], score=record["score"], thresholds=record["thresholds"])


class CheckpointStore:
    """Saves and restores the variables of a network and its built optimizer.

    Each file is replaced atomically and contains its own record, so both stay usable if the process is killed. With
    an `averaged_network`, the best weights are those of that network, and the last checkpoint has both.
    """

    def __init__(
        self,
        run_directory: Path,
        network: BaseLayer,
        optimizer: keras.Optimizer,
        averaged_network: BaseLayer | None = None,
    ) -> None:
        self._best_path = run_directory / BEST_WEIGHTS_FILE
        self._last_path = run_directory / LAST_CHECKPOINT_FILE
        self._network_variables = network.get_named_variables()
        self._best_variables = (averaged_network or network).get_named_variables()
        if averaged_network is not None:
            self._network_variables |= {f"average/{name}": variable for name, variable in self._best_variables.items()}

        # A LossScaleOptimizer lists its own variables together with those of the optimizer that it wraps.
        inner_variables = getattr(optimizer, "inner_optimizer", optimizer).variables
        inner_ids = {id(variable) for variable in inner_variables}
        self._optimizer_variables = {f"optimizer/{index}": variable for index, variable in enumerate(inner_variables)}
        self._loss_scale_variables = {
            f"loss_scale/{variable.name}": variable for variable in optimizer.variables if id(variable) not in inner_ids
        }

    @property
    def variables(self) -> dict[str, keras.Variable]:
        """All variables that training changes, by tensor name."""
        return self._network_variables | self._optimizer_variables | self._loss_scale_variables

    def reset_average(self) -> None:
        """Copy the trained network's weights to the averaged network, if there is one."""
        for name, variable in self._best_variables.items():
            if variable is not self._network_variables[name]:
                variable.assign(self._network_variables[name].numpy())

    def read_best_epoch(self) -> BestEpoch | None:
        """Return the record of the best weights, or None if none have been saved."""
        if not self._best_path.exists():
            return None
        return BestEpoch.from_record(_read_record(self._best_path))

    def save_best(self, best_epoch: BestEpoch) -> None:
        """Save the network's current weights as the best."""
        _write_checkpoint(self._best_path, self._best_variables, best_epoch.to_record())

    def restore_best(self) -> None:
        """Assign the best weights to the network."""
        assign_variables(self._best_variables, read_safetensors(self._best_path), self._best_path)

    def save_last(self, state: TrainState) -> None:
        """Save all variables and `state`."""
        _write_checkpoint(self._last_path, self.variables, state.to_record())

    def restore_last(self, data_fingerprint: str, mismatch_hint: str) -> TrainState:
        """Assign all variables from the last checkpoint, and return its state.

        Raises:
            UserError: If the checkpoint has another `data_fingerprint`. The message ends with `mismatch_hint`.
        """
        state = TrainState.from_record(_read_record(self._last_path))
        if state.data_fingerprint != data_fingerprint:
            raise UserError(f"The training images or their labels have changed since this run began. {mismatch_hint}")

        # A checkpoint from a run in another precision has no loss scale.
        arrays = read_safetensors(self._last_path)
        loss_scale_variables = {
            name: variable for name, variable in self._loss_scale_variables.items() if name in arrays
        }
        variables = self._network_variables | self._optimizer_variables | loss_scale_variables
        assign_variables(variables, arrays, self._last_path)
        return state


def _read_record(path: Path) -> Any:
    return json.loads(read_safetensors_metadata(path)[RECORD_KEY])


def _write_checkpoint(path: Path, variables: dict[str, keras.Variable], record: Mapping[str, Any]) -> None:
    arrays = get_variable_values(variables)
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise UserError("The weights have become NaN. Existing checkpoints are unchanged. Lower --learning-rate.")
    write_safetensors(path, arrays, {RECORD_KEY: json.dumps(record)})
