"""Sparse box matching against the dense computations."""

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from modelpack_reid.tracking.matching import compute_overlap_ratios, find_intersecting_pairs, solve_assignment
from modelpack_reid.vision.boxes import compute_containment_ratios, compute_iou, compute_occlusion_ratios
from modelpack_reid.vision.detections import CONFIDENT_SCORE

BOX_COUNT = 60


@pytest.fixture(params=range(5))
def rng(request):
    return np.random.default_rng(request.param)


@pytest.fixture
def boxes(rng):
    """Boxes on a grid of 5 pixels, so that many edges coincide."""
    corners = rng.integers(0, 40, (BOX_COUNT, 2)) * 5.0
    sizes = rng.integers(1, 9, (BOX_COUNT, 2)) * 5
    return np.hstack([corners, corners + sizes])


def test_overlap_ratios_equal_the_dense_computation(boxes, rng):
    scores = rng.random(BOX_COUNT)

    ratios = compute_overlap_ratios(boxes, scores)

    assert ratios.containment == pytest.approx(compute_containment_ratios(boxes, scores))
    assert ratios.occlusion == pytest.approx(compute_occlusion_ratios(boxes, scores >= CONFIDENT_SCORE))


def test_intersecting_pairs_are_those_with_positive_iou(boxes):
    boxes_a, boxes_b = np.split(boxes, [25])
    expected_rows, expected_columns = compute_iou(boxes_a[:, None], boxes_b).nonzero()

    rows, columns = find_intersecting_pairs(boxes_a, boxes_b)

    assert sorted(zip(rows, columns, strict=True)) == list(zip(expected_rows, expected_columns, strict=True))


def test_assignment_has_the_total_gain_of_the_dense_solver(boxes):
    boxes_a, boxes_b = np.split(boxes, [25])
    iou = compute_iou(boxes_a[:, None], boxes_b)
    rows, columns = find_intersecting_pairs(boxes_a, boxes_b)
    gains = iou[rows, columns]

    selected = solve_assignment(rows, columns, gains)

    assert gains[selected].sum() == pytest.approx(iou[linear_sum_assignment(iou, maximize=True)].sum())
