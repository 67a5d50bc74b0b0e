"""The Ultralytics detector, with a mock package. The benchmark `counting site-model` runs the real one."""

import os
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest

from modelpack_reid import UserError

pytestmark = pytest.mark.usefixtures("skip_count_report")

PERSON_CLASS_INDEX = 1
BGR_RED_CHANNEL = 2


class MockYolo:
    """Detects the red pixels of a BGR image as one person."""

    def __init__(self, path):
        self.names = {0: "car", PERSON_CLASS_INDEX: "person"}
        self.predictor = SimpleNamespace(device="cpu")

    def predict(self, images, classes, **options):
        assert classes == [PERSON_CLASS_INDEX]
        assert os.environ["YOLO_OFFLINE"] == "true"
        return [self._predict_image(image) for image in images]

    def _predict_image(self, image):
        ys, xs = np.nonzero(image[..., BGR_RED_CHANNEL] > 200)
        rows = np.empty((0, 6))
        if len(xs):
            rows = np.array([[xs.min(), ys.min(), xs.max(), ys.max(), 0.9, PERSON_CLASS_INDEX]])
        tensor = SimpleNamespace(cpu=lambda: SimpleNamespace(numpy=lambda: rows))
        return SimpleNamespace(boxes=SimpleNamespace(data=tensor))


@pytest.fixture
def count_inputs(make_synthetic_video, left_to_right_trajectory, tmp_path):
    weights_path = tmp_path / "best.pt"
    weights_path.touch()
    return {"input": make_synthetic_video(left_to_right_trajectory).write_video(), "detector": weights_path}


def test_missing_package_raises_an_error_that_names_the_extra(run_count, count_inputs, monkeypatch):
    monkeypatch.setitem(sys.modules, "ultralytics", None)

    with pytest.raises(UserError, match=r"\[yolo\]"):
        run_count(**count_inputs)


def test_detector_runs_offline_on_bgr_images(run_count, count_inputs, monkeypatch, caplog):
    module = ModuleType("ultralytics")
    module.YOLO = MockYolo
    module.__spec__ = SimpleNamespace()
    monkeypatch.setitem(sys.modules, "ultralytics", module)

    result = run_count(**count_inputs)

    assert result["visits"] == 1
    assert len(Path(result["output"], "tracks", "street.txt").read_text().splitlines()) == 41
    assert caplog.text.count("Running the detector on cpu, Ultralytics.") == 1
