"""The dynamic assignment of boxes to cells, on cases worked by hand."""

import numpy as np
from keras import ops

from modelpack_reid.data.targets import BACKGROUND_CLASS, IGNORED_CLASS, NO_CELL
from modelpack_reid.losses.assignment import assign_cells


def make_boxes(widths):
    """Return boxes of height 1 at the origin, so that the IoU of two is the ratio of their widths."""
    return np.float32([[0, 0, width, 1] for width in widths])


def assign_frames(predicted_widths, box_widths, box_cells, cell_classes=None):
    """Assign two frames, of which the first has no box. Return the class of each cell, and its box in the second."""
    cell_classes = cell_classes or [BACKGROUND_CLASS] * len(predicted_widths)
    outputs = {"boxes": [make_boxes(predicted_widths)] * 2, "objectness": np.zeros((2, len(predicted_widths)), "f")}
    batch = {
        "boxes": [np.zeros((len(box_widths), 4), np.float32), make_boxes(box_widths)],
        "box_classes": np.int32([[BACKGROUND_CLASS] * len(box_widths), range(len(box_widths))]),
        "box_cells": np.int32([np.full_like(box_cells, NO_CELL), box_cells]),
        "cell_classes": np.int32([cell_classes] * 2),
    }
    tensors = [
        {key: ops.convert_to_tensor(np.array(array)) for key, array in part.items()} for part in (outputs, batch)
    ]
    targets = assign_cells(*tensors)

    assert np.asarray(targets["cell_classes"][0]).tolist() == cell_classes
    return np.asarray(targets["cell_classes"][1]).tolist(), np.asarray(targets["cell_boxes"][1])


def test_box_takes_as_many_cells_as_the_sum_of_their_ious():
    # The IoUs of the candidates sum to 0.2 + 0.9 + 0.5 + 0.8 = 2.4. The perfect cell 0 is not a candidate.
    classes, boxes = assign_frames([10, 2, 9, 5, 8], [10], [[1, 2, 3, 4, NO_CELL]])

    assert classes == [-1, -1, 0, -1, 0]
    assert boxes[[2, 4]].tolist() == [[0, 0, 10, 1]] * 2


def test_box_without_a_good_prediction_takes_one_cell_even_in_an_ignore_region():
    classes, _ = assign_frames([1, 2], [100], [[0, 1]], cell_classes=[IGNORED_CLASS] * 2)

    assert classes == [IGNORED_CLASS, 0]


def test_contested_cell_goes_to_the_box_that_it_predicts_best():
    classes, boxes = assign_frames([11, 1], [10, 20], [[0, 1], [0, 1]])

    assert classes == [0, -1]
    assert boxes[0].tolist() == [0, 0, 10, 1]
