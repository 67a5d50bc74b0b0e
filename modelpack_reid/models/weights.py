"""Reading, writing and assigning weights. They are stored as safetensors files, which cannot contain code."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import keras
import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from modelpack_reid.errors import UserError
from modelpack_reid.io.outputs import write_atomically
from modelpack_reid.models.types import NamedArrays


def get_variable_values(variables: Mapping[str, keras.Variable]) -> NamedArrays:
    """Return the value of each variable as a C-contiguous array."""
    return {name: np.asarray(variable.numpy(), order="C") for name, variable in variables.items()}


def assign_variables(variables: Mapping[str, keras.Variable], arrays: NamedArrays, source: Path) -> None:
    """Assign to each variable the array of the same name, which was read from `source`. Other arrays are ignored.

    Raises:
        UserError: If an array is missing or has another shape than its variable.
    """
    for name, variable in variables.items():
        expected_shape = tuple(variable.shape)
        if name not in arrays:
            raise UserError(f"{source} does not match the network: the tensor {name} is missing.")
        if arrays[name].shape != expected_shape:
            raise UserError(
                f"{source} does not match the network: expected the shape {expected_shape} for {name}, "
                f"got {arrays[name].shape}."
            )
        variable.assign(arrays[name])


def write_safetensors(path: Path, arrays: NamedArrays, metadata: dict[str, str]) -> None:
    """Write `arrays` and `metadata` to `path` atomically."""
    with write_atomically(path) as temporary_path:
        try:
            save_file(arrays, temporary_path, metadata)
        except SafetensorError as error:
            raise OSError(f"{path} cannot be written: {error}") from error


def read_safetensors(path: Path) -> NamedArrays:
    """Return all tensors of a safetensors file."""
    with _open_safetensors(path) as file:
        names = file.keys()
        return {name: file.get_tensor(name) for name in names}


def read_safetensors_metadata(path: Path) -> dict[str, str]:
    """Return the metadata of a safetensors file without reading its tensors."""
    with _open_safetensors(path) as file:
        return file.metadata() or {}


@contextmanager
def _open_safetensors(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, framework="np") as file:
            yield file
    except (OSError, SafetensorError) as error:
        raise UserError(f"{path} is not a readable safetensors file: {error}.") from error
