"""The localization and objectness losses."""

import pytest
import tensorflow as tf

from modelpack_reid.data.targets import BACKGROUND_CLASS, IGNORED_CLASS
from modelpack_reid.losses.detection import compute_box_overlap, compute_objectness_term


def test_box_overlap_matches_worked_example():
    # The intersection is 1, the union 7, and the enclosing box 9.
    overlap = compute_box_overlap(tf.constant([0.0, 0, 2, 2]), tf.constant([1.0, 1, 3, 3]))

    assert float(overlap.iou) == pytest.approx(1 / 7, abs=1e-5)
    assert float(overlap.giou) == pytest.approx(1 / 7 - 2 / 9, abs=1e-5)


@pytest.mark.parametrize(
    ("cell_class", "class_mask", "is_penalized"),
    [
        pytest.param(BACKGROUND_CLASS, [1.0, 1.0], True, id="background"),
        pytest.param(BACKGROUND_CLASS, [1.0, 0.0], False, id="unlabelled class"),
        pytest.param(IGNORED_CLASS, [1.0, 1.0], False, id="ignore region"),
    ],
)
def test_objectness_penalizes_only_labelled_background(cell_class, class_mask, is_penalized):
    outputs = {
        "boxes": tf.ones((1, 1, 4)),
        "objectness": tf.ones((1, 1)),
        "class_logits": tf.constant([[[0.0, 30.0]]]),
    }
    batch = {
        "cell_classes": tf.constant([[cell_class]]),
        "cell_boxes": tf.zeros((1, 1, 4)),
        "frame_class_mask": tf.constant([class_mask]),
    }

    loss = compute_objectness_term(outputs, batch, config=None)

    assert (float(loss) > 1e-6) == is_penalized
