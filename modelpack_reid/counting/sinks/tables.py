"""The CSV outputs of a count: events.csv and visits.csv."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from modelpack_reid.counting.camera import InputClock
from modelpack_reid.counting.events import LineCrossed, VisitEnded, VisitEvent, VisitStarted, ZoneEntered, ZoneExited
from modelpack_reid.counting.results import FrameResult
from modelpack_reid.counting.visit_log import VisitRecord
from modelpack_reid.io.outputs import write_atomically
from modelpack_reid.io.writers import open_csv_writer

EVENT_COLUMNS = ("input", "frame", "seconds", "clock", "event", "visit", "place", "direction", "dwell_seconds")
VISIT_COLUMNS = ("visit", "person", "input", "first_frame", "last_frame", "from_seconds", "to_seconds", "clock")


class _EventDetails(NamedTuple):
    """The columns of events.csv that depend on the type of the event."""

    event_type: str
    boundary_name: str = ""
    direction: str = ""
    dwell_seconds: float | None = None


class EventCsvWriter:
    """A sink that passes one row of `EVENT_COLUMNS` per event to `write_row`. `clocks` is keyed by input name."""

    def __init__(self, write_row: Callable[[Any], None], clocks: Mapping[str, InputClock]) -> None:
        self._write_row = write_row
        self._clocks = clocks

    def write(self, result: FrameResult) -> None:
        """Write the events of one frame."""
        clock = self._clocks[result.input_name]
        for event in result.events:
            details = _get_event_details(event)
            row = (
                result.input_name,
                event.frame_number,
                clock.round_seconds(event.timestamp),
                clock.format_wall_time(event.timestamp),
                details.event_type,
                event.visit_id,
                details.boundary_name,
                details.direction,
                clock.round_seconds(details.dwell_seconds),
            )
            self._write_row(row)


@contextmanager
def open_event_writer(path: Path, clocks: Mapping[str, InputClock]) -> Iterator[EventCsvWriter]:
    """Create events.csv at `path`. Rows are written as they occur, so they survive a killed process."""
    with open_csv_writer(path, EVENT_COLUMNS) as write_row:
        yield EventCsvWriter(write_row, clocks)


def write_visits_csv(
    path: Path, records: Sequence[VisitRecord], person_ids: Sequence[int | None], clocks: Mapping[str, InputClock]
) -> None:
    """Atomically write one row per record, with its entry of `person_ids`. `clocks` is keyed by input name."""
    with write_atomically(path) as temporary_path, open_csv_writer(temporary_path, VISIT_COLUMNS) as write_row:
        for record, person_id in zip(records, person_ids, strict=True):
            clock = clocks[record.input_name]
            row = (
                record.visit_id,
                person_id,
                record.input_name,
                record.first_frame,
                record.last_frame,
                clock.round_seconds(record.start_time),
                clock.round_seconds(record.end_time),
                clock.format_wall_time(record.start_time),
            )
            write_row(row)


def _get_event_details(event: VisitEvent) -> _EventDetails:
    match event:
        case VisitStarted():
            return _EventDetails("appear")
        case VisitEnded():
            return _EventDetails("disappear", dwell_seconds=event.dwell_seconds)
        case LineCrossed():
            return _EventDetails("line", event.line_name, "in" if event.is_inward else "out")
        case ZoneEntered():
            return _EventDetails("zone", event.zone_name, "in")
        case ZoneExited():
            return _EventDetails("zone", event.zone_name, "out", event.dwell_seconds)
    raise TypeError(f"events.csv has no row format for {type(event).__name__}.")
