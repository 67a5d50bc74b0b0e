"""A track: tracklets whose links are final."""

import math
from bisect import bisect_left
from dataclasses import dataclass

from modelpack_reid.tracking.appearance import subsample_crops
from modelpack_reid.tracking.stationary import STATIONARY_HISTORY_SECONDS, LostVisit
from modelpack_reid.tracking.tracklets import Tracklet
from modelpack_reid.tracking.types import AppearanceSample, Observation, get_timestamp


@dataclass(eq=False)
class Track:
    """The linked tracklets of one person.

    Attributes:
        tracklets: One or two tracklets. The last may be active, and all earlier ones are concatenated into the first.
        visit_id: None until the track is confirmed.
        last_output_time: Time of the visit's last box in a finalised frame; infinite before the first.
        resumed_from: The lost visit that this track continues, if any.
    """

    tracklets: tuple[Tracklet, ...]
    visit_id: int | None = None
    last_output_time: float = math.inf
    resumed_from: LostVisit | None = None

    @property
    def start_time(self) -> float:
        """Time of the oldest observation that is still stored."""
        return self.tracklets[0].start_time

    @property
    def is_active(self) -> bool:
        """Whether association may still append observations."""
        return self.tracklets[-1].is_active

    def collect_observations(self) -> list[Observation]:
        """Return the stored observations of all tracklets, in time order."""
        return [observation for tracklet in self.tracklets for observation in tracklet.observations]

    def collect_crops(self) -> list[AppearanceSample]:
        """Return the crops of all tracklets."""
        return [crop for tracklet in self.tracklets for crop in tracklet.crops]

    def append_tracklet(self, tracklet: Tracklet) -> None:
        """Link `tracklet` to the end. Where the two overlap in time, its observations replace the track's."""
        start_time = tracklet.start_time
        earlier = [observation for observation in self.collect_observations() if observation.timestamp < start_time]
        history = Tracklet(observations=earlier, crops=subsample_crops(self.collect_crops()), is_active=False)
        self.tracklets = (history, tracklet)

    def resume_visit(self, lost_visit: LostVisit) -> None:
        """Continue `lost_visit`, with its ID and its crops."""
        self.visit_id = lost_visit.visit_id
        self.last_output_time = lost_visit.end_time
        self.resumed_from = lost_visit
        self.tracklets[0].crops = subsample_crops([*lost_visit.crops, *self.tracklets[0].crops])

    def drop_observations_before(self, cutoff_time: float) -> None:
        """Free old observations, except the last one before the cutoff and those that the stationary test needs."""
        cutoff_time = min(cutoff_time, self.tracklets[-1].end_time - STATIONARY_HISTORY_SECONDS)
        for tracklet in self.tracklets:
            del tracklet.observations[: find_last_index_before(tracklet.observations, cutoff_time)]


def find_last_index_before(observations: list[Observation], timestamp: float) -> int:
    """Return the index of the last of the time-ordered `observations` before `timestamp`, or 0 if there is none."""
    return max(bisect_left(observations, timestamp, key=get_timestamp) - 1, 0)
