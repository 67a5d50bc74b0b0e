"""Tests of the assignment of boxes to detector cells."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, strategies

from modelpack_reid.data.targets import (
    BACKGROUND_CLASS,
    IGNORED_CLASS,
    NO_CELL,
    encode_candidates,
    encode_targets,
    get_cell_grid,
)

FRAME_SHAPE = FRAME_HEIGHT, FRAME_WIDTH = (96, 128)
GRID = get_cell_grid(FRAME_SHAPE, (8, 16, 32))


@given(
    left=strategies.floats(0, 0.99),
    top=strategies.floats(0, 0.99),
    width_fraction=strategies.floats(0.01, 1),
    height_fraction=strategies.floats(0.01, 1),
)
def test_encode_targets_assigns_nearby_cells_to_every_box(left, top, width_fraction, height_fraction):
    right = left + width_fraction * (1 - left)
    bottom = top + height_fraction * (1 - top)
    box = np.array([left, top, right, bottom], np.float32) * (FRAME_WIDTH, FRAME_HEIGHT, FRAME_WIDTH, FRAME_HEIGHT)

    targets = encode_targets(box[None], np.array([3]), GRID)

    centers = GRID.centers[targets["cell_classes"] == 3]
    max_offset = 4.01  # Half of the smallest cell.
    assert 1 <= len(centers) <= 9
    assert (centers >= box[:2] - max_offset).all()
    assert (centers <= box[2:] + max_offset).all()


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_encode_targets_assigns_a_box_inside_an_ignore_region(order):
    boxes = np.array([[0, 0, 64, 96], [8, 8, 40, 40]], float)
    classes = np.array([IGNORED_CLASS, 0])

    targets = encode_targets(boxes[order], classes[order], GRID)

    assert Counter(targets["cell_classes"].tolist()) == {0: 9, IGNORED_CLASS: 117, BACKGROUND_CLASS: 126}


def test_encode_targets_assigns_a_tiny_box_to_the_finest_level():
    grid = get_cell_grid(FRAME_SHAPE, (4, 8, 16, 32))

    targets = encode_targets(np.array([[40.0, 40, 44, 52]]), np.array([0]), grid)

    is_positive = targets["cell_classes"] == 0
    assert grid.centers[is_positive & (grid.strides[:, 0] == 4)].tolist() == [[42, 42], [42, 46], [42, 50]]


def test_encode_candidates_lists_the_cells_around_each_box_inside_the_frame():
    boxes = np.array([[0, 0, 6, 6], [0, 0, 32, 32], [50, 30, 90, 60], [96, 64, 128, 96]], float)
    classes = np.array([1, IGNORED_CLASS, 0, 0])

    targets = encode_candidates(boxes, classes, GRID, max_box_count=2)

    assert targets["box_classes"].tolist() == [1, 0]
    corner_cells, central_cells = (cells[cells != NO_CELL] for cells in targets["box_cells"])
    assert (len(set(corner_cells)), len(set(central_cells))) == (3 * 4, 3 * 9)
    assert (abs(GRID.centers[central_cells] - (70, 45)) <= 1.5 * GRID.strides[central_cells]).all()
    # The ignore region and the box beyond the limit each cover 16 + 4 + 1 cells.
    assert np.count_nonzero(targets["cell_classes"] == IGNORED_CLASS) == 2 * 21
