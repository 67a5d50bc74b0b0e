"""The typed events that a `CameraPipeline` emits, and their counts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from modelpack_reid.counting.geometry import Point
from modelpack_reid.tracking.types import AppearanceSample


@dataclass(frozen=True)
class VisitEvent:
    """The base class of all events.

    Attributes:
        visit_id: The visit, which is one person's continuous stay in the view.
        frame_number: 1-based number of the frame in which the event occurred.
        timestamp: Seconds from the start of the input. A crossing is confirmed some frames after it occurred, so the
            timestamps of consecutive events may decrease.
    """

    visit_id: int
    frame_number: int
    timestamp: float


@dataclass(frozen=True)
class VisitStarted(VisitEvent):
    """A person appeared."""


@dataclass(frozen=True)
class VisitEnded(VisitEvent):
    """A person disappeared. `frame_number` and `timestamp` are those of the last box.

    Attributes:
        start_frame_number: The frame of the first box.
        start_timestamp: The time of the first box.
        cooccurring_visit_ids: The earlier visits that were in view when this one started.
        path: Evenly subsampled positions of the anchor, in frame pixels.
        crops: The best crops of the person, in time order.
    """

    start_frame_number: int
    start_timestamp: float
    cooccurring_visit_ids: Sequence[int]
    path: Sequence[Point] = field(repr=False)
    crops: Sequence[AppearanceSample] = field(repr=False)

    @property
    def dwell_seconds(self) -> float:
        """The duration of the visit."""
        return self.timestamp - self.start_timestamp


@dataclass(frozen=True)
class LineCrossed(VisitEvent):
    """A person crossed a line."""

    line_name: str
    is_inward: bool


@dataclass(frozen=True)
class ZoneEntered(VisitEvent):
    """A person entered a zone, or appeared inside it."""

    zone_name: str


@dataclass(frozen=True)
class ZoneExited(VisitEvent):
    """A person left a zone, or disappeared inside it."""

    zone_name: str
    entry_timestamp: float

    @property
    def dwell_seconds(self) -> float:
        """The time spent in the zone."""
        return self.timestamp - self.entry_timestamp


@dataclass
class EventCounts:
    """The number of visits, and of inward and outward crossings by the name of the line or zone."""

    visit_count: int = 0
    in_counts: Counter[str] = field(default_factory=Counter)
    out_counts: Counter[str] = field(default_factory=Counter)

    def add_event(self, event: VisitEvent) -> None:
        """Increment the count that `event` belongs to, if any."""
        match event:
            case VisitStarted():
                self.visit_count += 1
            case LineCrossed(line_name=name, is_inward=True) | ZoneEntered(zone_name=name):
                self.in_counts[name] += 1
            case LineCrossed(line_name=name) | ZoneExited(zone_name=name):
                self.out_counts[name] += 1
