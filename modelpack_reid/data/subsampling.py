"""Deterministic subsampling, for report figures and calibration images."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


def sample_evenly(items: Sequence[Any] | NDArray[Any], max_count: int) -> list[Any]:
    """Return at most `max_count` evenly spaced `items`, from the first to the last."""
    indices = np.linspace(0, len(items) - 1, min(max_count, len(items))).astype(int)
    return [items[index] for index in indices]
