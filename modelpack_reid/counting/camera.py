"""The fixed properties of one camera or recording: its geometry and its clock."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

from modelpack_reid.counting.geometry import DEFAULT_ANCHOR, Boundary, Line, Zone
from modelpack_reid.vision.types import Box, Shape

SECONDS_DECIMALS = 3


@dataclass(frozen=True)
class CameraConfig:
    """What is counted in the frames of one input.

    Attributes:
        name: The input's name in the results.
        frame_shape: Height and width of the displayed frames, in pixels.
        frame_rate: Frames per second.
        roi: The xyxy region of interest, or None for the whole frame.
        boundaries: Lines and zones with distinct names, in frame pixels.
        anchor: The point of a box that is counted: a key of `ANCHORS`.
    """

    name: str
    frame_shape: Shape
    frame_rate: float
    roi: Box | None = None
    boundaries: tuple[Boundary, ...] = ()
    anchor: str = DEFAULT_ANCHOR

    @property
    def frame_box(self) -> Box:
        """The whole frame as an xyxy box."""
        height, width = self.frame_shape
        return 0, 0, width, height

    @cached_property
    def view(self) -> Box:
        """The xyxy box that is analysed: the region of interest, or else the whole frame."""
        return self.roi or self.frame_box

    @property
    def crop_region(self) -> Box | None:
        """The view if it is smaller than the frame, and otherwise None."""
        return None if self.view == self.frame_box else self.view

    @property
    def lines(self) -> list[Line]:
        """The boundaries that are lines."""
        return [boundary for boundary in self.boundaries if isinstance(boundary, Line)]

    @property
    def zones(self) -> list[Zone]:
        """The boundaries that are zones."""
        return [boundary for boundary in self.boundaries if isinstance(boundary, Zone)]


@dataclass(frozen=True)
class InputClock:
    """Converts timestamps, in seconds from the start of an input, to the times in the results.

    Attributes:
        has_timestamps: Whether the timestamps are real seconds. They are not for images with no known frame rate.
        get_start_time: Returns the wall-clock time of timestamp 0, or None if it is unknown. It is a function because
            a live stream has its start time only from its first frame on.
    """

    has_timestamps: bool = True
    get_start_time: Callable[[], datetime | None] = lambda: None

    def round_seconds(self, seconds: float | None) -> float | None:
        """Return `seconds` rounded to milliseconds, or None if the input has no timestamps."""
        if seconds is None or not self.has_timestamps:
            return None
        return round(seconds, SECONDS_DECIMALS)

    def format_wall_time(self, timestamp: float) -> str | None:
        """Return the wall-clock time of `timestamp` in ISO 8601, or None if the start time is unknown."""
        start_time = self.get_start_time()
        if start_time is None:
            return None
        wall_time = start_time + timedelta(seconds=timestamp)
        return wall_time.isoformat(timespec="milliseconds").replace(".000", "")

    def convert_to_unix_time(self, timestamp: float) -> float | None:
        """Return `timestamp` in seconds since the Unix epoch, or None if the start time is unknown."""
        start_time = self.get_start_time()
        return None if start_time is None else start_time.timestamp() + timestamp
