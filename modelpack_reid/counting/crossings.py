"""Debounced detection of one track's crossings of one line or zone."""

from typing import NamedTuple

from modelpack_reid.counting.geometry import Boundary, Line, Point, Zone

DEAD_BAND_HEIGHTS = 0.08
"""A position within this many box heights of the boundary is on neither side."""
CONFIRMATION_FRAME_COUNT = 3
DISTANCE_DECIMALS = 6
"""Distances are rounded, so that floating-point error does not decide the side of a point on the boundary."""


class Crossing(NamedTuple):
    """The first frame on the other side of a boundary. `timestamp` is in seconds."""

    frame_number: int
    timestamp: float
    is_inward: bool


class CrossingState:
    """The side of one boundary that one track is on.

    The side changes after `CONFIRMATION_FRAME_COUNT` frames beyond the dead band on the other side. A track that starts
    inside a zone has entered it.
    """

    def __init__(self, boundary: Boundary) -> None:
        self._boundary = boundary
        self._is_zone = isinstance(boundary, Zone)
        self._is_inside: bool | None = False if self._is_zone else None
        """The confirmed side; None until the track has been outside the dead band of a line."""
        self._previous_point: Point | None = None
        self._previous_distance = 0.0
        self._pending_crossing: Crossing | None = None
        """The latest change of side; None if the track passed beyond the ends of a line."""
        self._opposite_frame_count = 0

    def update(
        self, frame_number: int, timestamp: float, point: Point, box_height: float, *, is_after_gap: bool = False
    ) -> Crossing | None:
        """Add the track's next position, and return the crossing that it confirms, if any.

        Args:
            frame_number: 1-based number of the frame.
            timestamp: Seconds from the start of the input.
            point: The anchor of the box, in pixels.
            box_height: In pixels; it scales the dead band.
            is_after_gap: Whether the path from the previous position is unknown. For a line, the track then ends
                there and restarts here, so a change of side in between is not a crossing.
        """
        if is_after_gap and not self._is_zone:
            crossing = self.finish()
            self._is_inside = None
            self._previous_point = None
            self.update(frame_number, timestamp, point, box_height)
            return crossing

        distance = round(self._boundary.compute_signed_distance(point), DISTANCE_DECIMALS)
        is_inside = distance > 0
        if self._previous_point is None or is_inside != (self._previous_distance > 0):
            has_crossed = self._intersects_boundary(point, distance)
            self._pending_crossing = Crossing(frame_number, timestamp, is_inside) if has_crossed else None
            self._opposite_frame_count = 0
        self._previous_point = point
        self._previous_distance = distance

        # A zone may be narrower than the dead band, so the band applies only outside it.
        if abs(distance) < DEAD_BAND_HEIGHTS * box_height and not (self._is_zone and is_inside):
            return None

        if self._is_inside is None:
            self._is_inside = is_inside
        if self._is_inside == is_inside:
            self._opposite_frame_count = 0
            return None

        self._opposite_frame_count += 1
        return self._confirm_crossing() if self._opposite_frame_count >= CONFIRMATION_FRAME_COUNT else None

    def finish(self) -> Crossing | None:
        """End the track, and return its pending crossing. One frame on the other side suffices here."""
        return self._confirm_crossing() if self._opposite_frame_count else None

    def _confirm_crossing(self) -> Crossing | None:
        self._is_inside = not self._is_inside
        self._opposite_frame_count = 0
        return self._pending_crossing

    def _intersects_boundary(self, point: Point, distance: float) -> bool:
        """Return whether the step to `point`, which changes the side, passes through the boundary itself."""
        if not isinstance(self._boundary, Line):
            return True
        if self._previous_point is None:
            return False

        previous_x, previous_y = self._previous_point
        x, y = point
        step_fraction = self._previous_distance / (self._previous_distance - distance)
        intersection_x = previous_x + step_fraction * (x - previous_x)
        intersection_y = previous_y + step_fraction * (y - previous_y)
        return self._boundary.is_within_span((intersection_x, intersection_y))
