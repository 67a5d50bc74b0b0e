"""Conversion of container timestamps, which may be absent, reordered, repeated or reset, to a monotonic clock."""

import heapq
import math
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice, pairwise, repeat, tee
from statistics import median_low

MAX_REORDER_DEPTH = 16
"""The maximum number of frames by which H.264 and HEVC may reorder."""

MAX_JITTER_SECONDS = 1.0
"""A timestamp that decreases by more than this is a reset, as where two recordings were concatenated."""

MAX_MEASURED_PERIOD_SECONDS = 2.0
PERIOD_SAMPLE_COUNT = 15

type Timestamped[Item] = tuple[float | None, Item]
"""A container timestamp in seconds, or None if there is none, and the frame that it belongs to."""


class FrameClock:
    """Assigns strictly increasing times to frames, in seconds from the first frame.

    A forward jump of the container timestamps is preserved, so that it is reported as a gap.

    Args:
        nominal_period: Seconds per frame according to the stream header.

    Attributes:
        time: The time of the latest frame.
        period: The median of the recent intervals between frames, in seconds.
    """

    def __init__(self, nominal_period: float) -> None:
        self.time = -nominal_period
        self.period = nominal_period

        self._nominal_period = nominal_period
        self._next_time = 0.0
        self._timestamp_offset: float | None = None
        self._previous_timestamp: float | None = None
        self._max_jitter_seconds = MAX_JITTER_SECONDS
        self._recent_intervals: deque[float] = deque(maxlen=PERIOD_SAMPLE_COUNT)

    def advance(self, timestamp: float | None) -> float:
        """Return the time of the next frame in display order, whose container timestamp is `timestamp` seconds."""
        if timestamp is None or timestamp == self._previous_timestamp:
            self.time = self._next_time
        else:
            self.time = self._convert_timestamp(timestamp)

        self._next_time = self.time + self.period
        self._previous_timestamp = timestamp
        self._max_jitter_seconds = MAX_JITTER_SECONDS
        return self.time

    def predict_time(self, timestamp: float | None) -> float:
        """Return an estimate of `advance(timestamp)` without changing the clock."""
        if timestamp is None or self._timestamp_offset is None:
            return self._next_time
        return max(timestamp + self._timestamp_offset, self.time)

    def start_file(self, nominal_period: float) -> None:
        """Start the next file of a recording, whose timestamps may either continue or restart."""
        self.period = nominal_period
        self._nominal_period = nominal_period
        self._max_jitter_seconds = 0  # At a file boundary, any decrease is a reset.
        self._previous_timestamp = None
        self._recent_intervals.clear()

    def resynchronize(self, time: float) -> None:
        """Assign `time` to the next frame regardless of its timestamp, unless the clock is already past `time`."""
        self._next_time = max(time, self._next_time)
        self._timestamp_offset = None
        self._previous_timestamp = None

    def _convert_timestamp(self, timestamp: float) -> float:
        offset = self._timestamp_offset
        if offset is None or timestamp + offset <= self.time - self._max_jitter_seconds:
            # This is the first timestamp, or the first after a reset.
            offset = self._next_time - timestamp
            self._timestamp_offset = offset
        elif self._previous_timestamp is not None and timestamp > self._previous_timestamp:
            self._update_period(timestamp - self._previous_timestamp)

        time = timestamp + offset
        if time <= self.time:
            # Advance by half a period per frame until the timestamps exceed the clock again.
            return self.time + self.period / 2
        return time

    def _update_period(self, interval: float) -> None:
        self._recent_intervals.append(interval)
        max_period = max(self._nominal_period, MAX_MEASURED_PERIOD_SECONDS)
        self.period = min(median_low(self._recent_intervals), max_period)


def repair_timestamps[Item](
    items: Iterable[Timestamped[Item]], period: float, reorder_depth: int
) -> Iterator[Timestamped[Item]]:
    """Replace outlying timestamps with None, and sort the others within a window. The frames keep their order.

    AVI stores no presentation timestamps, and neither does a raw stream that was copied into another container.
    With B-frames, their frames leave the decoder in display order, but with timestamps in decode order.

    Args:
        items: Frames with their timestamps, in display order.
        period: Nominal seconds per frame.
        reorder_depth: The maximum number of frames by which a timestamp may be displaced.
    """
    window: deque[tuple[bool, Item]] = deque()
    timestamp_heap: list[float] = []
    last_output_timestamp = -math.inf

    def flush_window(remaining_count: int) -> Iterator[Timestamped[Item]]:
        nonlocal last_output_timestamp
        while len(window) > remaining_count:
            has_timestamp, item = window.popleft()
            if has_timestamp:
                last_output_timestamp = heapq.heappop(timestamp_heap)
                yield last_output_timestamp, item
            else:
                yield None, item

    max_deviation_seconds = MAX_JITTER_SECONDS + (reorder_depth + 1) * period
    for timestamp, item in _drop_outliers(items, max_deviation_seconds):
        if timestamp is not None:
            is_reset = timestamp <= last_output_timestamp or timestamp in timestamp_heap
            if is_reset:  # Timestamps must not be sorted across a reset.
                yield from flush_window(0)
                last_output_timestamp = -math.inf
            heapq.heappush(timestamp_heap, timestamp)

        window.append((timestamp is not None, item))
        yield from flush_window(reorder_depth)

    yield from flush_window(0)


def remove_decoder_delay[Item](items: Iterable[Timestamped[Item]], delay_frames: int) -> Iterator[Timestamped[Item]]:
    """Give each frame the timestamp of the frame `delay_frames` later, which undoes the lag of decode timestamps."""
    leading_items, trailing_items = tee(items)
    later_timestamps = (timestamp for timestamp, _ in islice(leading_items, delay_frames, None))
    frames = (item for _, item in trailing_items)
    return zip(chain(later_timestamps, repeat(None)), frames, strict=False)


def _drop_outliers[Item](
    items: Iterable[Timestamped[Item]], max_deviation_seconds: float
) -> Iterator[Timestamped[Item]]:
    """Replace with None each timestamp that is far from both its neighbours, if those are close to each other."""
    previous_timestamp = None
    for current, following in pairwise(chain(items, [None])):
        assert current is not None
        timestamp, item = current
        next_timestamp, _ = following or (None, None)

        if timestamp is not None and previous_timestamp is not None and next_timestamp is not None:
            neighbor_distance = abs(next_timestamp - previous_timestamp)
            deviation = min(abs(timestamp - previous_timestamp), abs(timestamp - next_timestamp))
            if neighbor_distance <= max_deviation_seconds < deviation:
                timestamp = None

        previous_timestamp = timestamp
        yield timestamp, item
