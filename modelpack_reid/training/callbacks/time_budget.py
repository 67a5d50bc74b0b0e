"""Rate limiting for work that blocks training. On a GPU, a checkpoint or a report can take as long as an epoch."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

MAX_TIME_FRACTION = 0.02
"""The fraction of wall-clock time that each limited task may take."""


class TimeBudgetLimiter:
    """Limits a recurring task to `MAX_TIME_FRACTION` of the elapsed time. The first execution is always allowed."""

    def __init__(self) -> None:
        self._next_allowed_time = -math.inf

    def is_due(self) -> bool:
        """Return whether the budget allows the task to run now."""
        return time.monotonic() >= self._next_allowed_time

    @contextmanager
    def measure_task(self) -> Iterator[None]:
        """Time one execution of the task, and delay the next in proportion to its duration."""
        start_time = time.monotonic()
        yield
        duration = time.monotonic() - start_time
        self._next_allowed_time = start_time + duration / MAX_TIME_FRACTION
