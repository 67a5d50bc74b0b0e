"""Conversion of one camera's final tracks to visit, line and zone events."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from modelpack_reid.counting.camera import CameraConfig
from modelpack_reid.counting.crossings import Crossing, CrossingState
from modelpack_reid.counting.events import LineCrossed, VisitEnded, VisitEvent, VisitStarted, ZoneEntered, ZoneExited
from modelpack_reid.counting.geometry import Boundary, Line, Point, get_anchor_point
from modelpack_reid.tracking.appearance import subsample_crops
from modelpack_reid.tracking.types import AppearanceSample, FrameTracks, TrackedBox

MAX_PATH_POINTS = 100
MAX_CROPS_PER_VISIT = 8


class SubsampledPath:
    """At most `MAX_PATH_POINTS` evenly spaced points of a path of any length."""

    def __init__(self) -> None:
        self.points: list[Point] = []
        self._stride = 1
        self._added_count = 0

    def add_point(self, point: Point) -> None:
        """Add the next position. When the limit is exceeded, every second point is dropped and the stride doubles."""
        if self._added_count % self._stride == 0:
            self.points.append(point)
        if len(self.points) > MAX_PATH_POINTS:
            self.points = self.points[::2]
            self._stride *= 2
        self._added_count += 1


@dataclass
class _ActiveVisit:
    """The state of a visit that has not ended. The dictionaries are keyed by boundary name."""

    start: VisitStarted
    last_frame_number: int
    last_timestamp: float
    cooccurring_visit_ids: list[int]
    crossing_states: dict[str, CrossingState]
    zone_entry_times: dict[str, float] = field(default_factory=dict)
    path: SubsampledPath = field(default_factory=SubsampledPath)


class VisitMonitor:
    """Holds the state of the visits in one camera's view, and emits their events.

    Attributes:
        visit_count: The number of visits that have started.
    """

    def __init__(self, camera: CameraConfig) -> None:
        self.visit_count = 0
        self._camera = camera
        self._active_visits: dict[int, _ActiveVisit] = {}

    def update(self, tracks: FrameTracks) -> list[VisitEvent]:
        """Add the next frame, and return its events: first those of the visits that ended before it."""
        events: list[VisitEvent] = []
        for visit_id, crops in tracks.ended_visits.items():
            events += self._end_visit(self._active_visits.pop(visit_id), crops)

        for tracked_box in tracks.tracked_boxes:
            if tracked_box.visit_id not in self._active_visits:
                events.append(self._start_visit(tracked_box.visit_id, tracks))
            events += self._update_visit(tracked_box, tracks)
        return events

    def _start_visit(self, visit_id: int, tracks: FrameTracks) -> VisitStarted:
        event = VisitStarted(visit_id, tracks.frame_number, tracks.timestamp)
        visible_ids = {tracked_box.visit_id for tracked_box in tracks.tracked_boxes}
        self._active_visits[visit_id] = _ActiveVisit(
            start=event,
            last_frame_number=tracks.frame_number,
            last_timestamp=tracks.timestamp,
            cooccurring_visit_ids=[other_id for other_id in self._active_visits if other_id in visible_ids],
            crossing_states={boundary.name: CrossingState(boundary) for boundary in self._camera.boundaries},
        )
        self.visit_count += 1
        return event

    def _update_visit(self, tracked_box: TrackedBox, tracks: FrameTracks) -> Iterator[VisitEvent]:
        visit = self._active_visits[tracked_box.visit_id]
        visit.last_frame_number = tracks.frame_number
        visit.last_timestamp = tracks.timestamp

        _, top, _, bottom = tracked_box.box
        position = get_anchor_point(tracked_box.box, self._camera.view, self._camera.anchor)
        visit.path.add_point(position)

        for boundary in self._camera.boundaries:
            crossing = visit.crossing_states[boundary.name].update(
                tracks.frame_number, tracks.timestamp, position, bottom - top, is_after_gap=tracked_box.is_after_gap
            )
            if crossing:
                yield _record_crossing(visit, boundary, crossing)

    def _end_visit(self, visit: _ActiveVisit, crops: Sequence[AppearanceSample]) -> Iterator[VisitEvent]:
        for boundary in self._camera.boundaries:
            if crossing := visit.crossing_states[boundary.name].finish():
                yield _record_crossing(visit, boundary, crossing)

            # A person who disappears inside a zone leaves it at the end of their last frame.
            if boundary.name in visit.zone_entry_times:
                exit_timestamp = visit.last_timestamp + 1 / self._camera.frame_rate
                zone_exit = Crossing(visit.last_frame_number, exit_timestamp, is_inward=False)
                yield _record_crossing(visit, boundary, zone_exit)

        yield VisitEnded(
            visit_id=visit.start.visit_id,
            frame_number=visit.last_frame_number,
            timestamp=visit.last_timestamp,
            start_frame_number=visit.start.frame_number,
            start_timestamp=visit.start.timestamp,
            cooccurring_visit_ids=visit.cooccurring_visit_ids,
            path=visit.path.points,
            crops=subsample_crops(crops, MAX_CROPS_PER_VISIT),
        )


def _record_crossing(visit: _ActiveVisit, boundary: Boundary, crossing: Crossing) -> VisitEvent:
    """Return the event of `crossing`, and update the zones that `visit` is in."""
    visit_id = visit.start.visit_id
    if isinstance(boundary, Line):
        return LineCrossed(visit_id, crossing.frame_number, crossing.timestamp, boundary.name, crossing.is_inward)

    if crossing.is_inward:
        visit.zone_entry_times[boundary.name] = crossing.timestamp
        return ZoneEntered(visit_id, crossing.frame_number, crossing.timestamp, boundary.name)

    entry_timestamp = visit.zone_entry_times.pop(boundary.name)
    return ZoneExited(visit_id, crossing.frame_number, crossing.timestamp, boundary.name, entry_timestamp)
