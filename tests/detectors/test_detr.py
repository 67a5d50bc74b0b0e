"""The default detector: its input shape, and `count` with its real weights on matplotlib's sample photograph."""

import os
from pathlib import Path

import numpy as np
import pytest
from matplotlib import cbook
from PIL import Image

from modelpack_reid import UserError
from modelpack_reid.detectors.detr import compute_detr_input_shape
from modelpack_reid.io.files import File
from modelpack_reid.io.mot import read_mot_rows
from modelpack_reid.models.hub import COCO_REPOSITORY, download_weights

FRAME_HEIGHT = 240
FRAME_WIDTH = 480
FRAME_RATE = 5
PERSON_HEIGHT = 150
PERSON_WIDTH = 128
PERSON_TOP = 60
PERSON_LEFT_EDGES = range(10, 350, 22)
"""One per frame. The centre of the photograph passes x = 240 between frames 8 and 9."""
MAX_BOX_ERROR_PIXELS = 30
"""At the small `frame_shape` of the test, one cell of DETR's feature map covers 40 pixels of the frame."""


@pytest.fixture
def require_detr_weights():
    """Skip the test if the weights cannot be downloaded, except in CI."""
    try:
        download_weights(COCO_REPOSITORY, "")
    except UserError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


@pytest.fixture
def frame_directory(tmp_path):
    """An image sequence in which a photograph of Grace Hopper moves from left to right."""
    with cbook.get_sample_data("grace_hopper.jpg") as file:
        person = Image.open(file).resize((PERSON_WIDTH, PERSON_HEIGHT))

    directory = tmp_path / "street"
    directory.mkdir()
    for frame_number, left in enumerate(PERSON_LEFT_EDGES, 1):
        frame = Image.new("RGB", (FRAME_WIDTH, FRAME_HEIGHT), (170, 170, 160))
        frame.paste(person, (left, PERSON_TOP))
        frame.save(directory / f"{frame_number:06}.png")
    return directory


@pytest.mark.parametrize(
    ("view", "max_shape", "expected_shape"),
    [
        ((0, 0, 1920, 1080), None, (558, 991)),
        ((10, 10, 110, 60), None, (100, 200)),
        ((0, 0, 800, 600), (300, 900), (300, 400)),
    ],
)
def test_input_shape_keeps_the_aspect_ratio_of_the_view(view, max_shape, expected_shape):
    assert compute_detr_input_shape(view, max_shape) == expected_shape


@pytest.mark.usefixtures("require_detr_weights", "skip_count_report")
def test_detr_counts_one_crossing_where_yolox_cannot_be_downloaded(frame_directory, run_count, caplog, monkeypatch):
    def fail_download(source, hint):
        raise UserError(f"The weights {source} cannot be downloaded.")

    monkeypatch.setattr("modelpack_reid.detectors.yolox.download_weights", fail_download)

    result = run_count(
        input=frame_directory,
        frame_rate=FRAME_RATE,
        frame_shape=(192, 384),
        line=f"door:240,{FRAME_HEIGHT},240,0",
        device="cpu",
    )

    assert result["detector"] == "detr"
    assert "Using DETR, which is slower than YOLOX. The weights opencv/" in caplog.text
    assert result["visits"] == 1
    assert result["lines"]["door"] == {"in": 1, "out": 0}
    assert not result["partial"]
    assert caplog.text.count("Running the detector on CPU, openvino") == 1

    # There is one box per frame, on the photograph and in the pixels of the frame.
    rows = read_mot_rows(File(str(Path(result["output"], "tracks", "street.txt"))))
    assert [row.frame_number for row in rows] == list(range(1, len(PERSON_LEFT_EDGES) + 1))
    lefts, _, rights, bottoms = np.transpose([row.box for row in rows])
    expected_centers = np.add(PERSON_LEFT_EDGES, PERSON_WIDTH / 2)
    np.testing.assert_allclose((lefts + rights) / 2, expected_centers, atol=MAX_BOX_ERROR_PIXELS)
    np.testing.assert_allclose(bottoms, PERSON_TOP + PERSON_HEIGHT, atol=MAX_BOX_ERROR_PIXELS)
