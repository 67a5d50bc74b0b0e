"""The metrics of a step as one tensor, so that they reach the host in one transfer."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np
from keras import ops

from modelpack_reid.models.types import Tensor


def stack_metrics(metrics: Mapping[str, Tensor], names: list[str]) -> Tensor:
    """Return the scalars of `metrics` as a vector, and store their order in `names`. Call this while tracing a step."""
    names[:] = metrics
    return ops.stack(list(metrics.values()))


class MetricVector(Mapping[str, float]):
    """The result of `stack_metrics` by name. Reading the first value blocks until the device has finished the step."""

    def __init__(self, names: Sequence[str], vector: Tensor) -> None:
        self._names = names
        self._vector = vector

    @cached_property
    def _values_by_name(self) -> dict[str, float]:
        return dict(zip(self._names, np.asarray(self._vector).tolist(), strict=True))

    def __getitem__(self, name: str) -> float:
        return self._values_by_name[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
