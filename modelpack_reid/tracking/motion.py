"""The motion model of tracklet linking: which endpoints may belong together, and the log-odds that they do."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from modelpack_reid.tracking.config import TrackerConfig
from modelpack_reid.tracking.kalman import MAX_WALKING_SPEED
from modelpack_reid.tracking.tracklets import ENDPOINT_DTYPE, TrackCandidate
from modelpack_reid.tracking.types import Array
from modelpack_reid.vision.types import Box

MAX_OVERLAP_SECONDS = 0.35
"""A detector may briefly report one person twice, so a successor can start before its predecessor has ended."""
MAX_LINKS_PER_ENDPOINT = 8
"""Keeps the work per tracklet constant in a crowd."""
TIME_BUCKET_SECONDS = 0.5
NEIGHBORS_PER_BUCKET = 4

DEGREES_OF_FREEDOM = 4
"""The parameter of Student's t distribution, whose heavy tails tolerate the boxes of partly occluded people."""
WALKING_VELOCITY_VARIANCE = 0.05
"""Variance of the velocity of a person who walks straight. The same amount is added per second of gap."""
SIZE_VARIANCE_DOUBLING_SECONDS = 2
"""The gap over which the variance of the height ratio doubles."""

BORDER_MARGIN = 0.05
"""A box within this many heights of the edge of the view is at the border."""
MIN_EXIT_SPEED = 0.1
"""Outward speed, in heights per second, from which a box at the border is leaving the view."""
MAX_EXIT_COST_SECONDS = 2
"""The exit cost grows with the gap up to this time."""
EVIDENCE_OFFSET = 0.01
"""Bounds the low-evidence cost of a tracklet with no evidence."""
MIN_LOW_EVIDENCE_WEIGHT = 0.2
"""Weight of the low-evidence cost with no gap. It rises by 1 per second of gap, up to 1."""

MAX_STATIONARY_SPEED = 0.15
"""An endpoint is stationary if its speed plus one standard deviation is below this many heights per second."""
MAX_STATIONARY_DISPLACEMENT = 0.5
"""Maximum distance, in heights, between two stationary endpoints of one person."""


class MotionModel:
    """Scores links between the track candidates of one linking round, which are identified by their index.

    A link joins the tail of a predecessor to the head of a successor.

    Args:
        candidates: The existing tracks, followed by the unlinked tracklets.
        track_count: Number of existing tracks. They cannot be successors.
        view: The xyxy region of the frame in which people are detected.
        config: The linking parameters.
    """

    def __init__(
        self, candidates: Sequence[TrackCandidate], track_count: int, view: Box, config: TrackerConfig
    ) -> None:
        self._track_count = track_count
        self._view = view
        self._config = config

        self._heads = np.zeros(len(candidates), ENDPOINT_DTYPE)
        self._tails = np.zeros(len(candidates), ENDPOINT_DTYPE)
        self._start_times = np.zeros(len(candidates))
        self._end_times = np.zeros(len(candidates))
        self._evidence = np.zeros(len(candidates))
        self._has_ended = np.zeros(len(candidates), bool)
        for index, candidate in enumerate(candidates):
            self.set_candidate(index, candidate)

    def set_candidate(self, index: int, candidate: TrackCandidate) -> None:
        """Store `candidate` at `index`. Only the endpoints at which it can be linked are fitted."""
        has_ended = not candidate.tracklets[-1].is_active
        can_be_successor = index >= self._track_count

        self._start_times[index] = candidate.start_time
        self._end_times[index] = candidate.end_time
        self._has_ended[index] = has_ended
        if has_ended:
            self._tails[index] = candidate.tail
        if can_be_successor:
            self._heads[index] = candidate.head
        if has_ended or can_be_successor:
            self._evidence[index] = candidate.evidence

    def propose_links(self) -> tuple[Array, Array]:
        """Return the predecessor and successor indices of the `MAX_LINKS_PER_ENDPOINT` best links of each endpoint."""
        candidate_count = len(self._heads)
        max_gap = self._config.max_gap_seconds
        ended = np.flatnonzero(self._has_ended)
        unlinked = np.arange(self._track_count, candidate_count)
        tails = self._tails[ended]
        heads = self._heads[unlinked]

        # Search forwards from each tail and backwards from each head, and merge the duplicate pairs.
        forward_tails, forward_heads = _find_neighbors(tails, heads, -MAX_OVERLAP_SECONDS, max_gap)
        backward_heads, backward_tails = _find_neighbors(heads, tails, -max_gap, MAX_OVERLAP_SECONDS)
        predecessors = ended[np.concatenate([forward_tails, backward_tails])]
        successors = unlinked[np.concatenate([forward_heads, backward_heads])]
        pair_codes = np.unique(predecessors * candidate_count + successors)
        predecessors, successors = np.divmod(pair_codes, candidate_count)

        gaps = self._heads["timestamp"][successors] - self._tails["timestamp"][predecessors]
        is_valid = (gaps > -MAX_OVERLAP_SECONDS) & (gaps <= max_gap) & (predecessors != successors)
        predecessors = predecessors[is_valid]
        successors = successors[is_valid]

        log_odds = self._score_endpoints(predecessors, successors)
        ranks = np.minimum(_rank_within_groups(predecessors, log_odds), _rank_within_groups(successors, log_odds))
        is_kept = ranks < MAX_LINKS_PER_ENDPOINT
        return predecessors[is_kept], successors[is_kept]

    def compute_log_odds(self, predecessors: Array, successors: Array) -> Array:
        """Return the log-odds that each pair is one person; -inf unless the successor both starts and ends later."""
        starts_later = self._start_times[predecessors] < self._start_times[successors]
        ends_later = self._end_times[predecessors] < self._end_times[successors]
        return np.where(starts_later & ends_later, self._score_endpoints(predecessors, successors), -np.inf)

    def _score_endpoints(self, predecessors: Array, successors: Array) -> Array:
        """Return the log-odds of each link from position, velocity and size. Lengths are in box heights."""
        config = self._config
        tails = self._tails[predecessors]
        heads = self._heads[successors]
        signed_gap = heads["timestamp"] - tails["timestamp"]
        gap = np.maximum(signed_gap, 0)

        height = np.sqrt(tails["height"] * heads["height"])[:, None]
        displacement = (heads["position"] - tails["position"]) / height
        tail_velocity = tails["velocity"] / height
        head_velocity = heads["velocity"] / height
        tail_speed = np.hypot(*tail_velocity.T)
        head_speed = np.hypot(*head_velocity.T)
        tail_variance = tails["velocity_variance"]
        head_variance = heads["velocity_variance"]
        variance_sum = tail_variance + head_variance

        # Squared errors. The gap is crossed at the inverse-variance weighted mean of the two velocities.
        tail_weight = (head_variance + WALKING_VELOCITY_VARIANCE) / (variance_sum + 2 * WALKING_VELOCITY_VARIANCE)
        mean_velocity = tail_weight[:, None] * tail_velocity + (1 - tail_weight[:, None]) * head_velocity
        position_error = np.square(displacement - mean_velocity * signed_gap[:, None]).sum(axis=1)
        velocity_error = np.square(head_velocity - tail_velocity).sum(axis=1)
        size_error = np.log(heads["height"] / tails["height"]) ** 2

        # Their variances. A runner's velocity varies in proportion to their speed.
        speed_factor = np.maximum(np.minimum(tail_speed, head_speed) / MAX_WALKING_SPEED, 1) ** 2
        drift_variance = speed_factor * config.position_drift**2 + tail_variance * head_variance / variance_sum
        position_variance = config.position_noise**2 + drift_variance * gap**2
        velocity_variance = variance_sum + speed_factor * WALKING_VELOCITY_VARIANCE * (1 + gap)
        size_variance = config.size_noise**2 * (1 + gap / SIZE_VARIANCE_DOUBLING_SECONDS)

        is_leaving = self._is_moving_out_of_view(tails, time_direction=1)
        is_entering = self._is_moving_out_of_view(heads, time_direction=-1)
        border_crossing_count = is_leaving.astype(float) + is_entering
        evidence = np.stack([self._evidence[predecessors], self._evidence[successors]])
        low_evidence_penalty = np.log1p(config.low_evidence_scale / (evidence + EVIDENCE_OFFSET)).sum(axis=0)

        log_odds = (
            config.link_bias
            - config.position_variance_cost * np.log(position_variance / config.position_noise**2)
            - _compute_student_t_cost(position_error / position_variance, dimensions=2)
            - _compute_student_t_cost(size_error / size_variance, dimensions=1)
            - config.velocity_change_cost * _compute_student_t_cost(velocity_error / velocity_variance, dimensions=2)
            - config.exit_cost * border_crossing_count * np.minimum(gap, MAX_EXIT_COST_SECONDS)
            - config.low_evidence_cost * low_evidence_penalty * np.minimum(gap + MIN_LOW_EVIDENCE_WEIGHT, 1)
        )

        # Neighbours who stand still and are occluded in turn must not exchange their tracks.
        max_speed = np.maximum(tail_speed + np.sqrt(tail_variance), head_speed + np.sqrt(head_variance))
        is_displaced = np.hypot(*displacement.T) > MAX_STATIONARY_DISPLACEMENT
        return np.where((max_speed < MAX_STATIONARY_SPEED) & is_displaced, -np.inf, log_odds)

    def _is_moving_out_of_view(self, endpoints: Array, time_direction: int) -> Array:
        """Return a mask of the endpoints at the border that move outwards, forwards (1) or backwards (-1) in time."""
        height = endpoints["height"][:, None]
        half_extent = np.column_stack([endpoints["width"], endpoints["height"]]) / 2 + BORDER_MARGIN * height
        velocity = time_direction * endpoints["velocity"] / height

        exits_left_or_top = (endpoints["position"] - half_extent < self._view[:2]) & (velocity < -MIN_EXIT_SPEED)
        exits_right_or_bottom = (endpoints["position"] + half_extent > self._view[2:]) & (velocity > MIN_EXIT_SPEED)
        return np.asarray((exits_left_or_top | exits_right_or_bottom).any(axis=-1))


def _find_neighbors(sources: Array, targets: Array, min_offset: float, max_offset: float) -> Array:
    """Return `[2, pairs]` indices of `sources`, and of the `targets` nearest to their extrapolated paths.

    Both are arrays of endpoints. Targets are searched in buckets of time, from `min_offset` to `max_offset` seconds
    after each source.
    """
    pairs = [np.zeros((2, 0), int)]
    buckets = np.floor(targets["timestamp"] / TIME_BUCKET_SECONDS)
    for bucket in np.unique(buckets):
        members = np.flatnonzero(buckets == bucket)
        offsets = targets["timestamp"][members].mean() - sources["timestamp"]
        is_in_range = (offsets > min_offset - TIME_BUCKET_SECONDS) & (offsets < max_offset + TIME_BUCKET_SECONDS)
        in_range = np.flatnonzero(is_in_range)

        if len(members) <= NEIGHBORS_PER_BUCKET:
            target_indices = np.tile(members, len(in_range))
        else:
            positions = sources["position"][in_range] + sources["velocity"][in_range] * offsets[in_range, None]
            _, neighbors = KDTree(targets["position"][members]).query(positions, NEIGHBORS_PER_BUCKET)
            target_indices = members[neighbors.ravel()]

        source_indices = in_range.repeat(min(len(members), NEIGHBORS_PER_BUCKET))
        pairs.append(np.stack([source_indices, target_indices]))
    return np.hstack(pairs)


def _rank_within_groups(groups: Array, values: Array) -> Array:
    """Return the rank of each value among those of its group, from 0 for the highest."""
    order = np.lexsort((-values, groups))
    group_starts = np.searchsorted(groups[order], groups[order])
    ranks = np.zeros(len(groups), int)
    ranks[order] = np.arange(len(groups)) - group_starts
    return ranks


def _compute_student_t_cost(squared_distance: Array, dimensions: int) -> Array:
    """Return the negative log-density of Student's t at a squared Mahalanobis distance, relative to its mode."""
    return np.asarray((DEGREES_OF_FREEDOM + dimensions) / 2 * np.log1p(squared_distance / DEGREES_OF_FREEDOM))
