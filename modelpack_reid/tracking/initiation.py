"""Three-point track initiation, for people who move too far between frames for their boxes to overlap."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from modelpack_reid.tracking.types import Observation, ObservationArrays

MAX_DISPLACEMENT = 1.25
"""Maximum displacement per frame, in lengths of the longer side of the box."""
MAX_RESIDUAL = 0.25
"""Maximum distance of the first box from its extrapolated position, in the same unit."""
MAX_SIZE_RATIO = 1.25
"""Maximum ratio of the largest to the smallest of the three boxes."""
MAX_SPAN_SECONDS = 2.5
"""Maximum time from the first frame to the third. It is below the link delay, so no box is part of a track yet."""
NEIGHBOR_COUNT = 6
"""Number of boxes of the second frame that are tried for each box of the third."""


def find_constant_velocity_triples(
    first_frame: Sequence[Observation], second_frame: Sequence[Observation], third_frame: Sequence[Observation]
) -> list[tuple[int, int, int]]:
    """Return disjoint index triples into the unmatched detections of three frames that fit a constant velocity.

    Where triples share a detection, as for people in single file, the slower and straighter one is selected.
    """
    if not (first_frame and second_frame and third_frame):
        return []
    first_time = first_frame[0].timestamp
    second_time = second_frame[0].timestamp
    third_time = third_frame[0].timestamp
    if third_time - first_time > MAX_SPAN_SECONDS:
        return []

    first = ObservationArrays(first_frame)
    second = ObservationArrays(second_frame)
    third = ObservationArrays(third_frame)

    # Pair each box of the third frame with its nearest neighbours in the second.
    neighbor_count = min(NEIGHBOR_COUNT, len(second_frame))
    _, neighbors = KDTree(second.centers).query(third.centers, neighbor_count)
    second_indices = neighbors.ravel()
    third_indices = np.repeat(np.arange(len(third_frame)), neighbor_count)
    displacements = third.centers[third_indices] - second.centers[second_indices]

    # Extrapolate each pair back to the first frame, and take the nearest box there.
    interval_ratio = (second_time - first_time) / (third_time - second_time)
    extrapolated_centers = second.centers[second_indices] - interval_ratio * displacements
    residuals, first_indices = KDTree(first.centers).query(extrapolated_centers)

    sizes = np.stack([first.sizes[first_indices], second.sizes[second_indices], third.sizes[third_indices]])
    longer_sides = sizes.max(axis=-1)
    mean_longer_sides = longer_sides.mean(axis=0)
    displacement_costs = np.hypot(*displacements.T) / MAX_DISPLACEMENT / mean_longer_sides
    residual_costs = residuals / MAX_RESIDUAL / mean_longer_sides
    has_similar_sizes = longer_sides.max(axis=0) <= MAX_SIZE_RATIO * longer_sides.min(axis=0)
    feasible = np.flatnonzero((displacement_costs <= 1) & (residual_costs <= 1) & has_similar_sizes)

    # Select greedily. A detection is identified by its frame index and its index in that frame.
    total_costs = displacement_costs + residual_costs
    triples = []
    used_detections: set[tuple[int, int]] = set()
    for index in feasible[np.argsort(total_costs[feasible], kind="stable")]:
        triple = (int(first_indices[index]), int(second_indices[index]), int(third_indices[index]))
        if used_detections.isdisjoint(enumerate(triple)):
            used_detections.update(enumerate(triple))
            triples.append(triple)
    return triples
