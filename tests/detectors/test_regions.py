"""The planning of a detector's canvas."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from modelpack_reid.detectors.regions import CanvasPlanner, PersonSizes
from modelpack_reid.vision.boxes import compute_ioa, compute_iou

VIEW = (100, 50, 1380, 770)
BLOBS = st.tuples(st.integers(100, 1200), st.integers(50, 500), st.integers(1, 180), st.integers(1, 270))


@given(st.lists(BLOBS, min_size=1, max_size=20), st.sampled_from([np.nan, 20, 300]))
def test_tiles_cover_every_blob_and_do_not_overlap(blobs, person_height):
    boxes = np.array([(x, y, x + width, y + height) for x, y, width, height in blobs], float)

    plan = CanvasPlanner(VIEW).plan_regions(boxes, np.full(len(boxes), person_height))

    sources, targets = (np.array(values) for values in zip(*plan.tiles, strict=True))
    height, width = plan.shape
    assert (compute_ioa(boxes[:, None], sources).max(axis=1) == 1).all()
    assert (compute_ioa(sources, np.array(VIEW)) == 1).all()
    assert (compute_ioa(targets, np.array([0, 0, width, height])) == 1).all()
    np.testing.assert_array_equal(compute_iou(targets[:, None], targets), np.eye(len(targets)))


def test_person_height_follows_the_nearest_detections():
    sizes = PersonSizes()
    sizes.add_boxes(np.array([(0, 100, 10, 130)] * 9 + [(0, 400, 40, 520)] * 9))

    heights = sizes.predict_heights(np.array([(50, 105, 60, 125), (90, 430, 100, 450), (0, 1000, 10, 1010)]))

    np.testing.assert_array_equal(heights, [30, 120, np.nan])
