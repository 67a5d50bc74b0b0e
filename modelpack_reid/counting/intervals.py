"""The division of an input's timeline into the fixed intervals of its statistics."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property

from modelpack_reid.counting.camera import InputClock
from modelpack_reid.video.coverage import Coverage
from modelpack_reid.video.frame import TIME_EPSILON

INTERVAL_CHOICES_SECONDS = (1, 2, 5, 10, 30, 60, 300, 900, 3600, 86400)
MAX_INTERVAL_COUNT = 48
LIVE_INTERVAL_SECONDS = 900
MAX_EMPTY_INTERVALS = 1000
"""A longer run of intervals with no frames, as after a corrupt timestamp, is merged into one row."""
MIN_SPAN_SECONDS = 1e-3
"""The resolution of the times in the results."""


def select_interval_seconds(duration_seconds: float) -> float:
    """Return the shortest standard interval that gives at most `MAX_INTERVAL_COUNT` rows; a fixed one if unbounded."""
    if math.isinf(duration_seconds):
        return LIVE_INTERVAL_SECONDS
    for interval_seconds in INTERVAL_CHOICES_SECONDS:
        if duration_seconds <= MAX_INTERVAL_COUNT * interval_seconds:
            return interval_seconds
    return INTERVAL_CHOICES_SECONDS[-1]


class IntervalGrid:
    """Intervals of `interval_seconds`, aligned to midnight if `clock` has a start time, and else to timestamp 0."""

    def __init__(self, interval_seconds: float, clock: InputClock) -> None:
        self._interval_seconds = interval_seconds
        self._clock = clock

    def get_index(self, timestamp: float) -> int:
        """Return the index of the interval that contains `timestamp`."""
        return int((timestamp + self._offset_seconds + TIME_EPSILON) // self._interval_seconds)

    def get_start_time(self, index: int) -> float:
        """Return the timestamp at which interval `index` starts. It may be negative for the first interval."""
        return index * self._interval_seconds - self._offset_seconds

    def iterate_rows(self, coverage: Coverage) -> Iterator[range]:
        """Yield the interval indices of each row of the statistics: one index, or a long run with no frames."""
        if not self._clock.has_timestamps or coverage.end_time <= coverage.start_time:
            return

        index = self.get_index(coverage.start_time)
        stop_index = self.get_index(coverage.end_time - MIN_SPAN_SECONDS) + 1
        nonempty_indices = [*sorted(coverage.interval_counts), stop_index]
        while index < stop_index:
            next_nonempty_index = nonempty_indices[bisect_left(nonempty_indices, index)]
            next_index = next_nonempty_index if next_nonempty_index - index > MAX_EMPTY_INTERVALS else index + 1
            yield range(index, next_index)
            index = next_index

    @cached_property
    def _offset_seconds(self) -> float:
        """Seconds from midnight to timestamp 0. Lazy, as a live input has no start time before its first frame."""
        start_time = self._clock.get_start_time()
        if start_time is None:
            return 0.0
        return 3600 * start_time.hour + 60 * start_time.minute + start_time.second + start_time.microsecond / 1e6
