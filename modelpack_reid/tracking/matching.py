"""Sparse box matching. Only pairs of boxes that intersect are compared, so a crowd needs no all-pairs matrix."""

from typing import Literal, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from modelpack_reid.tracking.types import Array
from modelpack_reid.vision.boxes import BOTTOM, LEFT, RIGHT, TOP, compute_ioa
from modelpack_reid.vision.detections import CONFIDENT_SCORE


class OverlapRatios(NamedTuple):
    """How each detection of one frame overlaps the others. Both arrays have shape `[boxes]`."""

    containment: Array
    """Maximum fraction of the box inside a higher-scoring box, or of such a box inside it."""
    occlusion: Array
    """Maximum fraction of the box that is covered by a confident box with a lower bottom edge, so nearer the camera."""


def find_intersecting_pairs(boxes_a: Array, boxes_b: Array) -> tuple[Array, Array]:
    """Return the indices into `boxes_a` and into `boxes_b` of all xyxy boxes that intersect, by sweep and prune."""
    # Two x ranges intersect if either contains the other's left edge. Equal left edges are found only once.
    outer_a, inner_b = _find_left_edges_inside(boxes_a, boxes_b, include_equal=True)
    outer_b, inner_a = _find_left_edges_inside(boxes_b, boxes_a, include_equal=False)
    indices_a = np.concatenate([outer_a, inner_a])
    indices_b = np.concatenate([inner_b, outer_b])

    intersects = boxes_a[indices_a, TOP] < boxes_b[indices_b, BOTTOM]
    intersects &= boxes_b[indices_b, TOP] < boxes_a[indices_a, BOTTOM]
    return indices_a[intersects], indices_b[intersects]


def _find_left_edges_inside(outer: Array, inner: Array, *, include_equal: bool) -> tuple[Array, Array]:
    """Return the index pairs in which the left edge of an `inner` box lies within the x range of an `outer` box."""
    order = np.argsort(inner[:, LEFT], kind="stable")
    left_edges = inner[order, LEFT]
    side: Literal["left", "right"] = "left" if include_equal else "right"
    starts = np.searchsorted(left_edges, outer[:, LEFT], side)
    counts = np.maximum(np.searchsorted(left_edges, outer[:, RIGHT]) - starts, 0)

    # Concatenate `range(start, start + count)` over all outer boxes.
    output_offsets = counts.cumsum() - counts
    sorted_indices = np.arange(counts.sum()) + np.repeat(starts - output_offsets, counts)
    return np.repeat(np.arange(len(outer)), counts), order[sorted_indices]


def compute_group_maxima(groups: Array, values: Array, group_count: int) -> Array:
    """Return `[group_count]` maxima of `values`, and at least 0. `groups` holds the group index of each value."""
    maxima = np.zeros(group_count)
    np.maximum.at(maxima, groups, values)
    return maxima


def compute_overlap_ratios(boxes: Array, scores: Array) -> OverlapRatios:
    """Compute the sparse equivalent of `compute_containment_ratios` and `compute_occlusion_ratios` for xyxy boxes."""
    indices, other_indices = find_intersecting_pairs(boxes, boxes)
    fraction_inside_other = compute_ioa(boxes[indices], boxes[other_indices])
    fraction_of_other_inside = compute_ioa(boxes[other_indices], boxes[indices])

    other_scores_higher = scores[other_indices] > scores[indices]
    containment = np.maximum(fraction_inside_other, fraction_of_other_inside) * other_scores_higher

    other_is_in_front = boxes[other_indices, BOTTOM] > boxes[indices, BOTTOM]
    occlusion = fraction_inside_other * (other_is_in_front & (scores[other_indices] >= CONFIDENT_SCORE))

    return OverlapRatios(
        containment=compute_group_maxima(indices, containment, len(boxes)),
        occlusion=compute_group_maxima(indices, occlusion, len(boxes)),
    )


def solve_assignment(rows: Array, columns: Array, gains: Array) -> Array:
    """Solve a sparse linear assignment problem, one connected component at a time.

    Args:
        rows: `[pairs]` row index of each candidate pair.
        columns: `[pairs]` column index of each candidate pair.
        gains: `[pairs]` positive values.

    Returns:
        The indices of the pairs in the one-to-one assignment with the maximum sum of `gains`.
    """
    has_conflict = (np.bincount(rows)[rows] > 1) | (np.bincount(columns)[columns] > 1)
    isolated_pairs = np.flatnonzero(~has_conflict)
    conflicting_pairs = np.flatnonzero(has_conflict)
    if not len(conflicting_pairs):
        return isolated_pairs

    # In the bipartite graph, the column nodes are numbered after the row nodes.
    column_nodes = rows.max() + 1 + columns[conflicting_pairs]
    node_count = column_nodes.max() + 1
    edges = (rows[conflicting_pairs], column_nodes)
    graph = coo_array((gains[conflicting_pairs], edges), shape=(node_count, node_count))
    _, node_components = connected_components(graph, directed=False)

    pair_components = node_components[column_nodes]
    order = np.argsort(pair_components, kind="stable")
    component_starts = np.flatnonzero(np.diff(pair_components[order])) + 1
    components = np.split(conflicting_pairs[order], component_starts)
    return np.concatenate([isolated_pairs, *(_solve_component(pairs, rows, columns, gains) for pairs in components)])


def _solve_component(pairs: Array, rows: Array, columns: Array, gains: Array) -> Array:
    """Return those of the indices `pairs` that the dense solver selects."""
    _, local_rows = np.unique(rows[pairs], return_inverse=True)
    _, local_columns = np.unique(columns[pairs], return_inverse=True)
    pair_indices = np.full((local_rows.max() + 1, local_columns.max() + 1), -1)
    pair_indices[local_rows, local_columns] = pairs

    gain_matrix = np.where(pair_indices >= 0, gains[pair_indices], 0)
    assigned: Array = pair_indices[linear_sum_assignment(gain_matrix, maximize=True)]
    return assigned[assigned >= 0]
