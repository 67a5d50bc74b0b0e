"""Non-maximum suppression."""

import numpy as np
import pytest

from modelpack_reid.vision.detections import Detections


def test_nms_suppresses_only_within_class():
    detections = Detections(
        boxes=np.array([(0, 0, 10, 10), (1, 0, 11, 10), (1, 0, 11, 10), (30, 0, 40, 10)], np.float32),
        scores=np.array([0.5, 0.9, 0.4, 0.1], np.float32),
        classes=np.array([0, 0, 1, 0], np.int32),
    )

    assert detections.apply_nms(min_score=0.2).scores.tolist() == pytest.approx([0.9, 0.4])
