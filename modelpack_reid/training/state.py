"""The progress of a training run, and its JSON form in a checkpoint."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

_RECORD_KEYS = {
    "data_fingerprint": "data_fingerprint",
    "step": "step",
    "elapsed_seconds": "seconds",
    "epoch_rows": "history",
    "epoch_sums": "sums",
    "step_rows": "trace",
    "pending_metrics": "recent",
}
"""The key in a checkpoint's record for each field of `TrainState`. The keys are part of the file format."""


@dataclass
class TrainState:
    """Everything that resuming needs, apart from the variables.

    Attributes:
        data_fingerprint: Hash of the training images and labels.
        step: Number of completed steps.
        elapsed_seconds: Wall-clock training time at the last checkpoint, summed over all resumed parts of the run.
        epoch_rows: The rows of history.csv.
        epoch_sums: Sum of each metric and each timing counter over the current epoch.
        step_rows: The rows of steps.csv, each the mean of several steps.
        pending_metrics: The metrics of each step since the last of `step_rows`.
    """

    data_fingerprint: str
    step: int = 0
    elapsed_seconds: float = 0.0
    epoch_rows: list[dict[str, float]] = field(default_factory=list)
    epoch_sums: dict[str, float] = field(default_factory=dict)
    step_rows: list[dict[str, float]] = field(default_factory=list)
    pending_metrics: list[dict[str, float]] = field(default_factory=list)

    def to_record(self) -> dict[str, Any]:
        """Return the JSON object that a checkpoint stores."""
        return {key: getattr(self, field_name) for field_name, key in _RECORD_KEYS.items()}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        """Create a state from a checkpoint's JSON object. Fields that an earlier release lacked keep their defaults."""
        return cls(**{field_name: record[key] for field_name, key in _RECORD_KEYS.items() if key in record})
