"""The tracker, which turns per-frame detections into visits."""

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator
from itertools import pairwise
from statistics import median_low

import numpy as np

from modelpack_reid.tracking.appearance import AppearanceEncoder, create_color_encoder, subsample_crops
from modelpack_reid.tracking.association import FrameAssociator
from modelpack_reid.tracking.config import TrackerConfig
from modelpack_reid.tracking.confirmation import MIN_OBSERVATION_COUNT, is_confirmed_track
from modelpack_reid.tracking.linking import TrackletLinker
from modelpack_reid.tracking.smoothing import interpolate_boxes
from modelpack_reid.tracking.stationary import LostVisitPool
from modelpack_reid.tracking.track import Track, find_last_index_before
from modelpack_reid.tracking.tracklets import ENDPOINT_FIT_SECONDS, TrackCandidate, Tracklet
from modelpack_reid.tracking.types import Array, CropFunction, FrameTracks, Observation, TrackedBox, get_timestamp
from modelpack_reid.vision.detections import Detections
from modelpack_reid.vision.types import Box

LINK_DELAY_SECONDS = 4.0
"""Time from the start of a tracklet until it is finally linked to a track, or starts one."""
LINK_INTERVAL_SECONDS = 2.0
"""Time between two rounds of linking and finalising."""
RETAINED_CONTEXT_SECONDS = 2 * ENDPOINT_FIT_SECONDS
"""Observations are kept this long after their frame is final, for smoothing and velocity estimates."""
INITIAL_FRAME_DURATION_SECONDS = 0.1
"""The time that the first analysed frame is assumed to represent."""

MIN_VIDEO_GAP_SECONDS = 2.0
MIN_VIDEO_GAP_INTERVALS = 3
"""Frames are missing where an interval exceeds both `MIN_VIDEO_GAP_SECONDS` and this multiple of the median one."""
MEDIAN_INTERVAL_COUNT = 9
"""Number of recent frame intervals in that median."""


class Tracker:
    """A multi-person tracker for a fixed camera, whose memory and time per frame do not grow with the video's length.

    `FrameAssociator` joins detections into tracklets, and `TrackletLinker` joins those into tracks after a delay. A
    track with enough evidence becomes a visit, and its boxes are smoothed and interpolated. The tracker does no I/O.

    Args:
        view: The xyxy region of the frame in which people are detected.
        visit_ids: Yields the ID of each new visit. Trackers that share one iterator have distinct IDs.
        embedding_encoder: Re-ID embeddings, which are used in addition to colour histograms.
        config: The tracker's parameters; `TrackerConfig()` by default.

    Example:
        >>> tracker = Tracker((0, 0, 1920, 1080), itertools.count(1))
        >>> for frame_number, timestamp, detections, crop_box in frames:
        ...     results += tracker.update(frame_number, timestamp, detections, crop_box)
        >>> results += tracker.finish()
    """

    def __init__(
        self,
        view: Box,
        visit_ids: Iterator[int],
        embedding_encoder: AppearanceEncoder | None = None,
        config: TrackerConfig | None = None,
    ) -> None:
        self._config = config or TrackerConfig()
        self._visit_ids = visit_ids

        color_encoder = create_color_encoder()
        self._associator = FrameAssociator(self._config, color_encoder)
        self._linker = TrackletLinker(view, self._config, color_encoder, embedding_encoder)
        self._lost_visits = LostVisitPool(self._config, color_encoder, embedding_encoder)

        self._unlinked_tracklets: list[Tracklet] = []
        self._tracks: list[Track] = []
        self._pending_frames: deque[FrameTracks] = deque()
        self._next_link_time = -math.inf

        self._first_analyzed_time = math.inf
        self._last_analyzed_time = -math.inf
        self._frame_duration = INITIAL_FRAME_DURATION_SECONDS
        self._recent_timestamps: deque[float] = deque(maxlen=MEDIAN_INTERVAL_COUNT + 1)
        self._gap_end_times: list[float] = []
        """Timestamps of the frames that follow a recent gap in the video."""

    def update(
        self, frame_number: int, timestamp: float, detections: Detections | None, crop_box: CropFunction
    ) -> list[FrameTracks]:
        """Add one frame, and return the tracks of the earlier frames that are now final.

        Args:
            frame_number: 1-based number of the frame.
            timestamp: Seconds from the start of the input; must increase with each call.
            detections: xyxy boxes in frame pixels, or None if the detector skipped this frame. The scores must be
                scaled so that the detector's threshold is at `CONFIDENT_SCORE`.
            crop_box: Returns the RGB crop of an xyxy box in this frame.

        Returns:
            One `FrameTracks` for each finalised frame, 13 to 15 seconds behind `timestamp` by default; usually empty.
        """
        self._pending_frames.append(FrameTracks(frame_number, timestamp))
        if self._is_after_gap(timestamp):
            self._gap_end_times.append(timestamp)
            self._associator.close_all_tracklets()
        self._recent_timestamps.append(timestamp)

        if detections is not None:
            self._add_detections(timestamp, detections, crop_box)

        if timestamp < self._next_link_time:
            return []
        self._next_link_time = timestamp + LINK_INTERVAL_SECONDS

        link_time = timestamp - LINK_DELAY_SECONDS
        self._link_tracklets(max_start_time=link_time)
        return self._finalize_frames(max_timestamp=link_time - self._config.max_gap_seconds - ENDPOINT_FIT_SECONDS)

    def finish(self) -> list[FrameTracks]:
        """End all tracks, and return the tracks of the remaining frames.

        Returns:
            One `FrameTracks` per remaining frame, and then a sentinel with frame number 0 and an infinite timestamp,
            whose `ended_visits` holds the visits that were still open in the last frame.
        """
        self._associator.close_all_tracklets()
        self._link_tracklets(max_start_time=math.inf)
        self._pending_frames.append(FrameTracks(frame_number=0, timestamp=math.inf))
        return self._finalize_frames(max_timestamp=math.inf)

    def _is_after_gap(self, timestamp: float) -> bool:
        """Return whether frames are missing between the previous frame and the one at `timestamp`."""
        if len(self._recent_timestamps) < 2:
            return False
        interval = timestamp - self._recent_timestamps[-1]
        if interval <= MIN_VIDEO_GAP_SECONDS:
            return False
        median_interval = median_low(later - earlier for earlier, later in pairwise(self._recent_timestamps))
        return interval > MIN_VIDEO_GAP_INTERVALS * median_interval

    def _add_detections(self, timestamp: float, detections: Detections, crop_box: CropFunction) -> None:
        # A gap must not count as evidence, so the first analysed frame after it keeps the previous duration.
        segment_start_time = max(self._gap_end_times, default=self._first_analyzed_time)
        if self._last_analyzed_time >= segment_start_time:
            self._frame_duration = min(timestamp - self._last_analyzed_time, LINK_INTERVAL_SECONDS)

        self._unlinked_tracklets += self._associator.update(timestamp, self._frame_duration, detections, crop_box)
        self._lost_visits.extend_deadlines(timestamp, detections, crop_box)
        self._first_analyzed_time = min(self._first_analyzed_time, timestamp)
        self._last_analyzed_time = timestamp

    def _link_tracklets(self, max_start_time: float) -> None:
        """Link all tracklets, and commit the links of those that start by `max_start_time`.

        Later tracklets take part as context, and are linked again in the next round.
        """
        unlinked = [tracklet for tracklet in self._unlinked_tracklets if tracklet.observations]
        due_tracklets = {tracklet for tracklet in unlinked if tracklet.start_time <= max_start_time}
        self._unlinked_tracklets = [tracklet for tracklet in unlinked if tracklet not in due_tracklets]
        if not due_tracklets:
            return

        tracks_by_first_tracklet = {track.tracklets[0]: track for track in self._tracks}
        candidates = self._linker.link_candidates(
            tracks=[TrackCandidate(track.tracklets) for track in self._tracks],
            unlinked=[TrackCandidate((tracklet,)) for tracklet in unlinked],
        )
        for candidate in candidates:
            track = tracks_by_first_tracklet.get(candidate.tracklets[0])
            for tracklet in candidate.tracklets:
                if tracklet not in due_tracklets:
                    continue
                if track is None:
                    track = Track((tracklet,))
                    self._tracks.append(track)
                else:
                    track.append_tracklet(tracklet)

    def _finalize_frames(self, max_timestamp: float) -> list[FrameTracks]:
        """Fill in and return the pending frames up to `max_timestamp`, and free the state that only they needed."""
        frames = []
        while self._pending_frames and self._pending_frames[0].timestamp <= max_timestamp:
            frames.append(self._pending_frames.popleft())
        if not frames:
            return []

        timestamps = np.array([frame.timestamp for frame in frames])
        first_time = timestamps[0]
        last_time = timestamps[-1]

        def get_frame_after(timestamp: float) -> FrameTracks:
            return frames[np.searchsorted(timestamps, timestamp, side="right")]

        open_tracks = []
        for track in sorted(self._tracks, key=lambda track: track.start_time):
            observations = track.collect_observations()
            end_time = observations[-1].timestamp
            if track.visit_id is None and track.start_time <= last_time:
                self._assign_visit_id(track, observations, first_time)
            if track.visit_id is not None:
                self._add_tracked_boxes(frames, timestamps, track, observations)

            if track.is_active or end_time >= last_time:
                track.drop_observations_before(last_time - RETAINED_CONTEXT_SECONDS)
                open_tracks.append(track)
            elif track.visit_id is not None:
                crops = subsample_crops(track.collect_crops())
                is_kept = self._lost_visits.add_if_stationary(track.visit_id, observations, crops, track.resumed_from)
                if not is_kept:
                    get_frame_after(end_time).ended_visits[track.visit_id] = crops
        self._tracks = open_tracks

        for lost_visit in self._lost_visits.pop_expired(last_time):
            get_frame_after(lost_visit.deadline).ended_visits[lost_visit.visit_id] = lost_visit.crops

        min_gap_end_time = first_time - self._config.max_gap_seconds
        self._gap_end_times = [gap_end for gap_end in self._gap_end_times if gap_end > min_gap_end_time]
        return frames

    def _assign_visit_id(self, track: Track, observations: list[Observation], first_output_time: float) -> None:
        """Resume a lost visit with `track`, or else start a new visit if the track is confirmed."""
        first_index = find_last_index_before(observations, first_output_time - RETAINED_CONTEXT_SECONDS)
        recent = observations[first_index:]
        evidence = sum(observation.evidence for observation in recent)
        if len(recent) < MIN_OBSERVATION_COUNT or evidence < self._config.min_truncated_evidence:
            return

        lost_visit = self._lost_visits.pop_match(recent, track.collect_crops())
        if lost_visit is not None:
            track.resume_visit(lost_visit)
        elif is_confirmed_track(recent, self._config, (self._first_analyzed_time, self._last_analyzed_time)):
            track.visit_id = next(self._visit_ids)

    def _add_tracked_boxes(
        self, frames: list[FrameTracks], timestamps: Array, track: Track, observations: list[Observation]
    ) -> None:
        """Add the boxes of `track` to the `frames` at `timestamps`, without interpolating across a gap in the video."""
        assert track.visit_id is not None
        gap_indices = {bisect_left(observations, gap_end, key=get_timestamp) for gap_end in self._gap_end_times}
        for start, stop in pairwise(sorted({0, len(observations), *gap_indices})):
            segment = observations[start:stop]
            for frame_index, box, score in interpolate_boxes(timestamps, segment, self._config):
                frame = frames[frame_index]
                is_after_gap = track.last_output_time < segment[0].timestamp
                frame.tracked_boxes.append(TrackedBox(track.visit_id, box, score, is_after_gap))
                track.last_output_time = frame.timestamp
