"""Accounting of the frames of an input that were read, dropped, unreadable or missing."""

import logging
import math
import time
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from modelpack_reid.video.frame import Frame

logger = logging.getLogger(__name__)

MIN_GAP_SECONDS = 1.0
MIN_GAP_PERIODS = 3
GAP_TOLERANCE_SECONDS = 1e-3

MAX_DROPPED_SECONDS = 0.4
"""Counts agree from 30 down to 3 frames per second, so dropped frames form a gap only below that rate."""

MAX_DROPPED_ANALYSIS_PERIODS = 1.5
"""At a low analysis rate, dropped frames form a gap only if they also span this many analysis intervals."""

# A result is partial when the number of unreadable and damaged frames exceeds both limits.
MAX_DAMAGED_FRACTION = 0.05
MAX_DAMAGED_COUNT = 3

WARNING_INTERVAL_SECONDS = 30.0

FRAME_COUNTERS = ("frames", "analysed_frames", "dropped_frames", "unreadable_frames", "damaged_frames")
"""The names of the frame counts, which are keys of summary.json."""

GAP_CAUSES = {
    "missing": "no frames were recorded or received",
    "unreadable": "the frames cannot be read",
    "dropped": "counting is slower than the stream, so frames were dropped; use a faster --detector or fewer inputs",
}
"""The description of each `cause` in summary.json."""


def get_gap_threshold(period: float) -> float:
    """Return the longest interval between two frames that is not a gap, in seconds, at `period` seconds per frame."""
    return max(MIN_GAP_SECONDS, MIN_GAP_PERIODS * period) + GAP_TOLERANCE_SECONDS


@dataclass
class Gap:
    """A time range without usable frames, in seconds from the start of the input. `cause` is a key of `GAP_CAUSES`."""

    start_time: float
    end_time: float
    cause: str


class Coverage:
    """Counts the frames of one input, in total and per reporting interval, and detects the gaps between them.

    Args:
        input_name: Identifies the input in warnings.
        start_time: The timestamp from which frames are expected, in seconds.
        fps: The requested number of analysed frames per second.
        get_interval_index: Maps a timestamp to the index of its reporting interval.

    Attributes:
        start_time: Start of the time range that the result describes.
        end_time: End of that range, which includes gaps.
        gaps: In time order.
        total_counts: The value of each of `FRAME_COUNTERS`.
        interval_counts: The same per interval index, for the intervals that contain a frame.
    """

    def __init__(
        self, input_name: str, start_time: float, fps: float, get_interval_index: Callable[[float], int]
    ) -> None:
        self.start_time = start_time
        self.end_time = start_time
        self.gaps: list[Gap] = []
        self.total_counts = Counter[str]()
        self.interval_counts: dict[int, Counter[str]] = defaultdict(Counter)

        self._input_name = input_name
        self._get_interval_index = get_interval_index
        self._max_dropped_seconds = max(MAX_DROPPED_SECONDS, MAX_DROPPED_ANALYSIS_PERIODS / fps)
        self._last_warning_time = -math.inf

        # The period of the last readable frame, and what has been lost since that frame.
        self._last_period = 0.0
        self._has_dropped_frames = False
        self._has_unreadable_frames = False

    def add_frame(self, frame: Frame, is_analyzed: bool) -> None:
        """Count the next frame, and record any gap before it. `is_analyzed` is whether the detector ran on it."""
        is_unreadable = frame.error is not None
        interval_index = self._get_interval_index(frame.timestamp)
        for counts in (self.total_counts, self.interval_counts[interval_index]):
            counts["frames"] += 1
            counts["analysed_frames"] += is_analyzed
            counts["dropped_frames"] += frame.dropped_count
            counts["unreadable_frames"] += is_unreadable
            counts["damaged_frames"] += frame.is_damaged

        if frame.dropped_count:
            self._has_dropped_frames = True
        if is_unreadable:
            self._has_unreadable_frames = True
            return

        self.extend_to(frame.timestamp, frame.period)
        self.end_time = frame.timestamp + frame.period
        self._last_period = frame.period
        self._has_dropped_frames = False
        self._has_unreadable_frames = False

    def extend_to(self, end_time: float, period: float = 0.0, has_dropped_frames: bool = False) -> None:
        """Record a gap from the last readable frame to `end_time`, if that interval exceeds the gap threshold.

        Args:
            end_time: Seconds from the start of the input.
            period: Seconds per frame at `end_time`; by default, that of the last readable frame.
            has_dropped_frames: Whether the caller discarded frames in the interval.
        """
        has_dropped_frames = has_dropped_frames or self._has_dropped_frames
        period = period or self._last_period
        max_seconds = get_gap_threshold(period)
        if has_dropped_frames:
            max_seconds = min(max_seconds, max(self._max_dropped_seconds, MIN_GAP_PERIODS * period))

        seconds_since_last_frame = end_time - self.end_time + self._last_period
        if seconds_since_last_frame <= max(max_seconds, self._last_period):
            return

        if has_dropped_frames:
            self._add_gap(end_time, "dropped")
        elif self._has_unreadable_frames:
            self._add_gap(end_time, "unreadable")
        else:
            self._add_gap(end_time, "missing")

    def describe_loss(self) -> str | None:
        """Return a description of the lost footage, or None if too little was lost to change the counts."""
        if self.gaps:
            missing_seconds = sum(gap.end_time - gap.start_time for gap in self.gaps)
            total_seconds = self.end_time - self.start_time
            causes = "; ".join(dict.fromkeys(GAP_CAUSES[gap.cause] for gap in self.gaps))
            return f"{missing_seconds:,.1f} s of {total_seconds:,.1f} are missing: {causes}"

        frame_count = self.total_counts["frames"]
        damaged_count = self.total_counts["unreadable_frames"] + self.total_counts["damaged_frames"]
        if damaged_count > max(MAX_DAMAGED_COUNT, MAX_DAMAGED_FRACTION * frame_count):
            return f"{damaged_count:,} of its {frame_count:,} frames are unreadable or damaged"
        return None

    def get_frame_counts(self, interval_index: int | None = None) -> dict[str, int]:
        """Return each of `FRAME_COUNTERS` for one interval, or for the whole input if `interval_index` is None."""
        counts = self.total_counts if interval_index is None else self.interval_counts.get(interval_index, Counter())
        return {name: counts[name] for name in FRAME_COUNTERS}

    def measure_covered_seconds(self, start_time: float, end_time: float) -> float:
        """Return the number of seconds from `start_time` to `end_time` that lie outside every gap."""
        first_index = bisect_right(self.gaps, start_time, key=lambda gap: gap.end_time)
        stop_index = bisect_left(self.gaps, end_time, key=lambda gap: gap.start_time)
        missing_seconds = sum(
            min(gap.end_time, end_time) - max(gap.start_time, start_time) for gap in self.gaps[first_index:stop_index]
        )
        return max(end_time - start_time - missing_seconds, 0.0)

    def _add_gap(self, end_time: float, cause: str) -> None:
        # One or two frames between gaps are too few to track in, so such gaps are merged.
        if self._continues_last_gap(cause):
            self.gaps[-1].end_time = end_time
        else:
            self.gaps.append(Gap(self.end_time, end_time, cause))

        if time.monotonic() - self._last_warning_time >= WARNING_INTERVAL_SECONDS:
            self._last_warning_time = time.monotonic()
            logger.warning(
                "%s has a gap from %.1f to %.1f s: %s.", self._input_name, self.end_time, end_time, GAP_CAUSES[cause]
            )
        self.end_time = end_time

    def _continues_last_gap(self, cause: str) -> bool:
        if not self.gaps:
            return False
        last_gap = self.gaps[-1]
        return last_gap.cause == cause and self.end_time - last_gap.end_time < MIN_GAP_PERIODS * self._last_period
