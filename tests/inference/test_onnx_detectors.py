"""Third-party ONNX detectors through `load`."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto

import modelpack_reid
from modelpack_reid import UserError
from tests.fixtures.onnx_detectors import write_constant_detector, write_red_yolox

CELL_COUNT = 8 * 12 + 4 * 6 + 2 * 3
BOX = (24, 8, 40, 40)
CENTER_BOX = (32, 24, 16, 32)
NORMALIZED_BOX = (32 / 96, 24 / 64, 16 / 96, 32 / 64)
NAMES = {"names": "{0: 'dog', 1: 'person', 2: 'cat'}"}
SIZE_INPUT = {"orig_target_sizes": (TensorProto.INT64, (1, 2))}
SQUARE_IMAGE = np.zeros((128, 128, 3), np.uint8)


def make_rows(row_count, first_row, fill=0):
    rows = np.full((row_count, len(first_row)), fill, np.float32)
    rows[0] = first_row
    return rows


def make_decoded_yolox_rows():
    rows = make_rows(CELL_COUNT, (*CENTER_BOX, 0.9, 0, 1, 0))
    rows[-1, :2] = (80, 48)
    return rows


LETTERBOXED_CASES = {
    "ultralytics": ({"output0": make_rows(CELL_COUNT, (*CENTER_BOX, 0, 0.9, 0)).T}, NAMES),
    "ultralytics without metadata": ({"output0": make_rows(CELL_COUNT, (*CENTER_BOX, 0, 0.9, 0)).T}, {}),
    "ultralytics pose": (
        {"output0": make_rows(CELL_COUNT, (*CENTER_BOX, 0, 0.9, 0, 50, 50)).T},
        NAMES | {"task": "pose"},
    ),
    "end to end": ({"output0": make_rows(300, (*BOX, 0.9, 1))}, NAMES),
    "yolov5": ({"output0": make_rows(3 * CELL_COUNT, (*CENTER_BOX, 0.9, 0, 1, 0))}, NAMES),
    "yolox": ({"output": make_rows(CELL_COUNT, (4, 3, np.log(2), np.log(4), 0.9, 0, 1, 0))}, {}),
    "decoded yolox": ({"output": make_decoded_yolox_rows()}, {}),
}
STRETCHED_CASES = {
    "postprocessed": ({"labels": [1, 0], "boxes": [BOX, BOX], "scores": [0.9, 0.1]}, {}, SIZE_INPUT),
    "logits": ({"logits": make_rows(30, (-9, np.log(9), -9), -9), "pred_boxes": make_rows(30, NORMALIZED_BOX)}, {}, {}),
    "ultralytics": ({"output0": make_rows(300, (*NORMALIZED_BOX, 0.9, 1))}, NAMES | {"head": "RTDETRDecoder"}, {}),
    "older ultralytics": (
        {"output0": make_rows(300, (*NORMALIZED_BOX, 0, 0.9, 0))},
        NAMES | {"description": "Ultralytics rt-detr-l model"},
        {},
    ),
}


def assert_one_detection(model, expected_box):
    [detections] = model.detect(SQUARE_IMAGE)

    np.testing.assert_allclose(detections.boxes, [expected_box], atol=1e-3)
    np.testing.assert_allclose(detections.scores, [0.9], atol=1e-5)
    assert detections.classes.tolist() == [1]


@pytest.mark.parametrize("batch_size", [1, 2])
@pytest.mark.parametrize("name", LETTERBOXED_CASES)
def test_yolo_layouts_are_decoded_from_a_letterboxed_image(tmp_path, name, batch_size):
    outputs, metadata = LETTERBOXED_CASES[name]
    path = write_constant_detector(tmp_path / "a.onnx", outputs, input_shape=(batch_size, 3, 64, 96), metadata=metadata)

    model = modelpack_reid.load(path, precision="float32")

    assert_one_detection(model, expected_box=(48, 16, 80, 80))
    assert model.classes == (("dog", "person", "cat") if metadata else ("0", "1", "2"))


@pytest.mark.parametrize("name", STRETCHED_CASES)
def test_rtdetr_layouts_are_decoded_from_a_stretched_image(tmp_path, name):
    outputs, metadata, extra_inputs = STRETCHED_CASES[name]
    path = write_constant_detector(tmp_path / "a.onnx", outputs, extra_inputs=extra_inputs, metadata=metadata)

    assert_one_detection(modelpack_reid.load(path, precision="float32"), expected_box=(32, 16, 160 / 3, 80))


def test_yolox_gets_bgr_values_and_accepts_other_shapes(tmp_path):
    model = modelpack_reid.load(write_red_yolox(tmp_path / "a.onnx"), precision="float32")
    image = np.zeros((64, 96, 3), np.uint8)
    image[24:32, 40:48] = (204, 0, 0)

    [detections] = model.detect(image)

    np.testing.assert_allclose(detections.boxes, [(34, 3, 54, 53)], atol=1e-3)
    np.testing.assert_allclose(detections.scores, [0.8], atol=1e-5)
    assert model.classes[detections.classes[0]] == "person"
    assert model.runtime.is_resizable


@pytest.mark.parametrize(
    ("outputs", "options", "message"),
    [
        ({"out": np.zeros((50, 9))}, {}, r"outputs out \['batch', 50, 9\]\. Expected Ultralytics"),
        ({"out": np.zeros((8, CELL_COUNT))}, {"metadata": NAMES | {"task": "obb"}}, "for the task obb"),
        ({"logits": np.zeros((100, 92)), "pred_boxes": np.zeros((100, 4))}, {}, "outputs logits"),
        ({"out": np.zeros((300, 6))}, {"input_shape": (1, 64, 96, 3)}, r"takes images \[1, 64, 96, 3\]"),
        ({"out": np.zeros((300, 6))}, {"extra_inputs": {"mask": (TensorProto.INT64, (1, 8))}}, r"mask \[1, 8\]"),
        ({"out": np.zeros((300, 6))}, {"metadata": {"names": "{0: "}}, "cannot be run as a detector"),
    ],
)
def test_unknown_layout_is_rejected_with_its_shapes(tmp_path, outputs, options, message):
    path = write_constant_detector(tmp_path / "a.onnx", outputs, **options)

    with pytest.raises(UserError, match=message):
        modelpack_reid.load(path)


def test_embedder_with_token_outputs_is_not_a_detector(tmp_path):
    outputs = {"image_embeds": np.ones(16), "last_hidden_state": np.ones((10, 16))}

    model = modelpack_reid.load(write_constant_detector(tmp_path / "a.onnx", outputs), normalization="imagenet")

    assert model.embed(SQUARE_IMAGE).shape == (1, 16)


def test_hub_address_is_downloaded(tmp_path, monkeypatch):
    sources = []

    def download_weights(source, hint):
        sources.append(source)
        return write_red_yolox(tmp_path / "a.onnx")

    monkeypatch.setattr("modelpack_reid.models.hub.download_weights", download_weights)

    assert modelpack_reid.load("hf://owner/name/onnx/model.onnx").classes[0] == "person"
    assert sources == ["owner/name/onnx/model.onnx"]
    with pytest.raises(UserError, match="names no ONNX file"):
        modelpack_reid.load("hf://owner/name")


def test_gpu_needs_a_provider(tmp_path, monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])

    with pytest.raises(UserError, match="Install onnxruntime-gpu"):
        modelpack_reid.load(write_red_yolox(tmp_path / "a.onnx"), device="gpu")


def test_gpu_provider_runs_the_detector(tmp_path, monkeypatch):
    monkeypatch.setattr("modelpack_reid.inference.runtimes.onnx_sessions.GPU_PROVIDERS", ["CPUExecutionProvider"])
    outputs, metadata = LETTERBOXED_CASES["end to end"]

    model = modelpack_reid.load(
        write_constant_detector(tmp_path / "a.onnx", outputs, metadata=metadata), device="gpu:1"
    )

    assert (model.runtime.library, model.runtime.device.index) == ("onnxruntime", 1)
    assert_one_detection(model, expected_box=(48, 16, 80, 80))
