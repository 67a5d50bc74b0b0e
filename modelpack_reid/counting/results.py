"""The per-frame output of a `CameraPipeline`, and the protocol of its consumers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from modelpack_reid.counting.events import VisitEnded, VisitEvent
from modelpack_reid.tracking.types import FrameTracks
from modelpack_reid.vision.detections import Detections

JPEG_QUALITY = 92


@dataclass(frozen=True)
class FrameSnapshot:
    """An analysed frame and its raw detections. It is held as JPEG, because tracks are final about 15 s later."""

    jpeg: bytes = field(repr=False)
    detections: Detections


@dataclass(frozen=True)
class FrameResult:
    """The final result of one frame.

    Attributes:
        input_name: The name of the camera, so that one sink can serve several pipelines.
        tracks: The frame's number and timestamp, and the box of each visit in it.
        events: The events that this frame confirmed.
        snapshot: Present if the frame was analysed and the pipeline keeps snapshots.
    """

    input_name: str
    tracks: FrameTracks
    events: Sequence[VisitEvent]
    snapshot: FrameSnapshot | None = None

    @property
    def ended_visits(self) -> list[VisitEnded]:
        """The `VisitEnded` events."""
        return [event for event in self.events if isinstance(event, VisitEnded)]


class Sink(Protocol):
    """A consumer of pipeline results, such as a file writer or an in-memory aggregate."""

    def write(self, result: FrameResult) -> None:
        """Consume the result of the next frame."""
