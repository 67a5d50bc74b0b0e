"""The statistics of one input: visits, crossings, occupancy and dwell time, in total and per interval."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean, median
from typing import Any, NamedTuple

from modelpack_reid.counting.camera import SECONDS_DECIMALS, CameraConfig, InputClock
from modelpack_reid.counting.events import EventCounts, ZoneExited
from modelpack_reid.counting.geometry import Boundary, Line, Zone
from modelpack_reid.counting.intervals import MIN_SPAN_SECONDS, IntervalGrid
from modelpack_reid.counting.results import FrameResult
from modelpack_reid.video.coverage import Coverage
from modelpack_reid.video.frame import TIME_EPSILON

ZONE_KEYS = ("entries", "mean_occupancy", "peak_occupancy", "mean_dwell_seconds", "median_dwell_seconds")
OCCUPANCY_DECIMALS = 3


class TimeSpan(NamedTuple):
    """A half-open span, in seconds from the start of the input."""

    start: float
    end: float


StaysByZone = Mapping[str, Sequence[TimeSpan]]
"""By zone name, the span from each entry to its exit."""


def make_null_counts(boundaries: Sequence[Boundary]) -> dict[str, Any]:
    """Return the counts of a span with no frames, which are unknown rather than zero."""
    return {
        "visits": None,
        "lines": {line.name: {"in": None, "out": None} for line in boundaries if isinstance(line, Line)},
        "net_occupancy": {line.name: None for line in boundaries if isinstance(line, Line)},
        "zones": {zone.name: dict.fromkeys(ZONE_KEYS) for zone in boundaries if isinstance(zone, Zone)},
    }


class CountStatistics:
    """A sink that aggregates the events of one camera.

    Attributes:
        total_counts: The counts so far.
    """

    def __init__(self, camera: CameraConfig, clock: InputClock, intervals: IntervalGrid) -> None:
        self.total_counts = EventCounts()
        self._camera = camera
        self._clock = clock
        self._intervals = intervals
        self._interval_counts: dict[int, EventCounts] = defaultdict(EventCounts)
        self._stays: dict[str, list[TimeSpan]] = {zone.name: [] for zone in camera.zones}

    def write(self, result: FrameResult) -> None:
        """Add the events of one frame."""
        for event in result.events:
            self.total_counts.add_event(event)
            self._interval_counts[self._intervals.get_index(event.timestamp)].add_event(event)
            if isinstance(event, ZoneExited):
                self._stays[event.zone_name].append(TimeSpan(event.entry_timestamp, event.timestamp))

    def summarize(self, coverage: Coverage) -> dict[str, Any]:
        """Return the totals and the `intervals` of the input, with the keys of summary.json."""
        stays_by_interval = self._group_stays_by_interval()
        rows = []
        net_counts: Counter[str] = Counter()
        for indices in self._intervals.iterate_rows(coverage):
            index = indices.start
            start_time = self._intervals.get_start_time(index)
            end_time = self._intervals.get_start_time(indices.stop)
            span = TimeSpan(max(start_time, coverage.start_time), min(end_time, coverage.end_time))
            row = {
                "from": round(span.start, SECONDS_DECIMALS),
                "to": round(span.end, SECONDS_DECIMALS),
                "clock": self._clock.format_wall_time(start_time),
                **self._summarize_span(span, self._interval_counts[index], stays_by_interval[index], coverage, index),
            }
            net_counts.update(self._interval_counts[index].in_counts)
            net_counts.subtract(self._interval_counts[index].out_counts)
            if row["visits"] is not None:
                row["net_occupancy"] = {line.name: net_counts[line.name] for line in self._camera.lines}
            rows.append(row)

        whole_span = TimeSpan(coverage.start_time, coverage.end_time)
        totals = self._summarize_span(whole_span, self.total_counts, self._stays, coverage, interval_index=None)
        return {**totals, "intervals": rows}

    def _group_stays_by_interval(self) -> dict[int, dict[str, list[TimeSpan]]]:
        """Return, by interval index and zone name, the stays that overlap the interval."""
        stays_by_interval: dict[int, dict[str, list[TimeSpan]]] = defaultdict(lambda: defaultdict(list))
        for zone_name, stays in self._stays.items():
            for stay in stays:
                for index in range(self._intervals.get_index(stay.start), self._intervals.get_index(stay.end) + 1):
                    stays_by_interval[index][zone_name].append(stay)
        return stays_by_interval

    def _summarize_span(
        self, span: TimeSpan, counts: EventCounts, stays: StaysByZone, coverage: Coverage, interval_index: int | None
    ) -> dict[str, Any]:
        """Return the coverage and the counts of one interval, or of the whole input if `interval_index` is None."""
        frame_counts = coverage.get_frame_counts(interval_index)
        covered_seconds = coverage.measure_covered_seconds(span.start, span.end)
        missing_seconds = round(span.end - span.start - covered_seconds, SECONDS_DECIMALS)
        summary = {
            "seconds": self._clock.round_seconds(covered_seconds),
            "missing_seconds": self._clock.round_seconds(abs(missing_seconds)),  # Rounding may have given -0.0.
            "partial": missing_seconds > 0,
            **frame_counts,
        }

        # At a low frame rate, an interval may lie between two frames with nothing missing; its counts are then 0.
        has_readable_frames = frame_counts["frames"] > frame_counts["unreadable_frames"]
        is_between_frames = interval_index is not None and not missing_seconds
        if not (has_readable_frames or is_between_frames or counts.visit_count):
            return summary | make_null_counts(self._camera.boundaries)

        lines = {
            line.name: {"in": counts.in_counts[line.name], "out": counts.out_counts[line.name]}
            for line in self._camera.lines
        }
        zones = {
            zone.name: self._summarize_zone(span, counts.in_counts[zone.name], stays[zone.name], coverage)
            for zone in self._camera.zones
        }
        net_occupancy = {name: line["in"] - line["out"] for name, line in lines.items()}
        return summary | {"visits": counts.visit_count, "lines": lines, "net_occupancy": net_occupancy, "zones": zones}

    def _summarize_zone(
        self, span: TimeSpan, entry_count: int, stays: Sequence[TimeSpan], coverage: Coverage
    ) -> dict[str, Any]:
        """Return a zone's entries, occupancy and dwell time within `span`.

        Occupancy is averaged over the covered seconds. A stay's dwell time belongs to the interval of its entry.
        """
        clipped_stays = [
            TimeSpan(max(stay.start, span.start), min(stay.end, span.end))
            for stay in stays
            if stay.start < span.end and stay.end > span.start
        ]
        person_seconds = sum(coverage.measure_covered_seconds(stay.start, stay.end) for stay in clipped_stays)
        covered_seconds = max(coverage.measure_covered_seconds(span.start, span.end), MIN_SPAN_SECONDS)

        dwell_times = [
            stay.end - stay.start for stay in stays if span.start - TIME_EPSILON <= stay.start < span.end - TIME_EPSILON
        ]
        return {
            "entries": entry_count,
            "mean_occupancy": round(person_seconds / covered_seconds, OCCUPANCY_DECIMALS),
            "peak_occupancy": _compute_peak_occupancy(clipped_stays),
            "mean_dwell_seconds": self._clock.round_seconds(fmean(dwell_times)) if dwell_times else None,
            "median_dwell_seconds": self._clock.round_seconds(median(dwell_times)) if dwell_times else None,
        }


def _compute_peak_occupancy(stays: Sequence[TimeSpan]) -> int:
    """Return the maximum number of simultaneous `stays`. At equal times, exits precede entries."""
    entries = [(stay.start, 1) for stay in stays]
    exits = [(stay.end, -1) for stay in stays]

    occupancy = 0
    peak_occupancy = 0
    for _, change in sorted(entries + exits):
        occupancy += change
        peak_occupancy = max(peak_occupancy, occupancy)
    return peak_occupancy
