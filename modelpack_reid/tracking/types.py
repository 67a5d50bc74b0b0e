"""The tracker's data types: its input observations and crops, and its output boxes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from modelpack_reid.vision.types import Box, ImageArray

type Array = NDArray[Any]
type CropFunction = Callable[[Array], ImageArray]
"""Returns the RGB crop of an xyxy box in the current frame."""

get_timestamp = attrgetter("timestamp")
"""The sort key of observations, for `bisect`."""


class Observation(NamedTuple):
    """One detection that has been assigned to a tracklet. Coordinates are in frame pixels."""

    timestamp: float
    center_x: float
    center_y: float
    width: float
    height: float
    score: float
    duration: float
    """Seconds of video that the frame represents: the time since the previous analysed frame."""
    containment_ratio: float
    """Maximum fraction of this box inside a higher-scoring box, or of such a box inside this one."""
    is_static: bool = False
    """Whether motion analysis found no change in the box."""

    @property
    def evidence(self) -> float:
        """The duration, discounted for a low score and for containment. It is independent of the frame rate in sum."""
        return self.duration * self.score**2 * (1 - self.containment_ratio)


class ObservationArrays:
    """A non-empty sequence of observations as one float64 array per field.

    `centers` and `sizes` have shape `[observations, 2]`, x first; the other arrays have shape `[observations]`.
    """

    def __init__(self, observations: Sequence[Observation]) -> None:
        self._rows = np.fromiter(chain.from_iterable(observations), float).reshape(len(observations), -1)
        self.timestamps, _, _, _, self.heights, self.scores, self.durations, self.containment_ratios, _ = self._rows.T
        self.centers = self._rows[:, _CENTER_COLUMNS]
        self.sizes = self._rows[:, _SIZE_COLUMNS]

    def compute_mean(self) -> Observation:
        """Return the mean of each field."""
        return Observation(*self._rows.mean(axis=0))


_CENTER_COLUMNS = slice(Observation._fields.index("center_x"), Observation._fields.index("center_y") + 1)
_SIZE_COLUMNS = slice(Observation._fields.index("width"), Observation._fields.index("height") + 1)


@dataclass(eq=False)
class AppearanceSample:
    """One crop of a tracked person, with its cached appearance features."""

    timestamp: float
    quality: float
    """From 0 to 1: the detection score, discounted for occlusion."""
    image: ImageArray
    features: dict[str, NDArray[np.float32]] = field(default_factory=dict)
    """Unit vectors, by the name of the `AppearanceEncoder` that computed them."""


@dataclass(frozen=True)
class TrackedBox:
    """The box of one visit in one frame: xyxy, in frame pixels."""

    visit_id: int
    box: Box
    score: float
    """The detection score, or 0 where the box is interpolated across missed detections."""
    is_after_gap: bool = False
    """Whether the path from the visit's previous box is unknown: frames are missing, or the visit was resumed."""


@dataclass
class FrameTracks:
    """The final tracking result of one frame."""

    frame_number: int
    timestamp: float
    tracked_boxes: list[TrackedBox] = field(default_factory=list)
    ended_visits: dict[int, list[AppearanceSample]] = field(default_factory=dict)
    """The best crops of each visit that ended before this frame, by visit ID."""
