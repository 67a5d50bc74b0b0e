"""The tracker's parameters."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TrackerConfig:
    """The parameters of association, linking, confirmation and smoothing.

    Lengths are in box heights and times in seconds, so one set of values serves every resolution and frame rate.
    Evidence is in seconds of fully confident detections; see `Observation.evidence`.

    The defaults come from the tracking benchmark's parameter search on MOT16-11 and the first half of PETS09-S2L1. It
    excludes the embedding parameters, `max_gap_seconds`, which bounds the output delay, and `min_evidence`,
    `min_truncated_evidence`, `established_evidence` and `max_color_distance_ratio`, which matter for doorways, short
    clips and long stays that those sequences lack.
    """

    # Frame-to-frame association.
    min_iou: float = 0.46
    """Minimum IoU of a confident detection with a predicted box, after both are buffered."""
    min_low_score_iou: float = 0.7
    """Minimum buffered IoU of a low-score detection."""
    iou_buffer_sigmas: float = 0.5
    """Buffer on each side of both boxes, in standard deviations of the predicted position."""
    process_noise: float = 0.5
    """Standard deviation of the change in velocity over one second, in heights per second."""
    track_timeout_seconds: float = 0.24
    """A tracklet ends this long after its last detection."""
    low_score_timeout_seconds: float = 1.3
    """A tracklet ends this long after its last detection that was confident or matched its appearance."""
    established_evidence: float = 1.5
    """Evidence from which a track is established: low-score detections that match its appearance then sustain it."""
    max_color_distance_ratio: float = 0.45
    """Maximum colour distance for such a match or for resuming a visit, relative to the mean negative distance."""
    ambiguity_margin: float = 0.19
    """A match whose IoU exceeds the second best by less than this starts a new tracklet, so that linking decides."""
    max_containment_ratio: float = 0.65
    """A detection with a higher `Observation.containment_ratio` is a likely duplicate, and starts no tracklet."""

    # Tracklet linking. Biases, costs and weights are terms of the log-odds that two tracklets are one person.
    max_gap_seconds: float = 8.0
    """Maximum time between two linked tracklets."""
    link_bias: float = 6.7
    """Log-odds of a link before any cost is subtracted."""
    position_noise: float = 0.12
    """Standard deviation of the position error across a gap of zero seconds."""
    position_drift: float = 0.12
    """Additional standard deviation of the position error, per second of gap."""
    position_variance_cost: float = 1.7
    """Weight of the logarithm of the position variance, which penalises long gaps."""
    velocity_change_cost: float = 0.32
    """Weight of the velocity difference between the two endpoints."""
    size_noise: float = 0.16
    """Standard deviation of the logarithm of the ratio of the two box heights."""
    exit_cost: float = 4.2
    """Cost per second of gap for each endpoint that leaves or enters the view."""
    low_evidence_cost: float = 1.2
    """Weight of the penalty for linking a tracklet with little evidence."""
    low_evidence_scale: float = 0.18
    """A tracklet with less evidence than this is a likely false positive."""
    color_weight: float = 13.0
    """Weight of the colour histogram distance."""
    color_neutral_ratio: float = 0.45
    """Colour distance that adds nothing to the log-odds, relative to the mean negative distance."""
    embedding_weight: float = 8.0
    """Weight of the embedding distance."""
    embedding_neutral_ratio: float = 0.8
    """Embedding distance that adds nothing to the log-odds, relative to the mean negative distance."""

    # Confirmation of a track as a visit.
    min_evidence: float = 0.5
    """Minimum evidence of a track that moves by its height or more."""
    stationary_extra_evidence: float = 1.0
    """Evidence that a stationary track needs in addition to `min_evidence`."""
    min_truncated_evidence: float = 0.15
    """Minimum evidence of a track that touches the start or the end of the video, or crosses the view quickly."""
    min_stationary_evidence_rate: float = 0.4
    """Minimum evidence per second of duration for a stationary track."""
    min_moving_evidence_rate: float = 0.22
    """Minimum evidence per second of duration for a track that moves by its height or more."""

    # Smoothing of the output boxes: standard deviations of Gaussian kernels.
    position_smoothing_seconds: float = 0.21
    size_smoothing_seconds: float = 0.48
