"""The detector factory with runs, exports and loaded models."""

import numpy as np
import pytest
from PIL import Image

import modelpack_reid
from modelpack_reid import UserError
from modelpack_reid.detectors.factory import DetectorFactory
from modelpack_reid.evaluation.tracking import read_tracks
from modelpack_reid.io.files import File
from modelpack_reid.vision.boxes import compute_iou

pytestmark = pytest.mark.usefixtures("skip_count_report")

SCENE_LEFT = 40
SCENE_TOP = 30
SCENE_ROI = (SCENE_LEFT, SCENE_TOP, 232, 158)
SCORE_THRESHOLD = 0.1


@pytest.fixture
def scene_path(jde_dataset):
    return jde_dataset / "078.png"


@pytest.fixture
def padded_frame(scene_path):
    """A larger frame with the street scene at `SCENE_ROI`."""
    frame = Image.new("RGB", (320, 240))
    frame.paste(Image.open(scene_path), (SCENE_LEFT, SCENE_TOP))
    return frame


@pytest.fixture
def still_video_settings(padded_frame, tmp_path):
    """Keyword arguments of `count` for 3 s of `padded_frame`."""
    directory = tmp_path / "still"
    directory.mkdir()
    for index in range(15):
        padded_frame.save(directory / f"{index}.png")
    return {"input": directory, "frame_rate": 5, "roi": SCENE_ROI}


@pytest.fixture
def joint_model_path(joint_run_directory, export_run):
    return export_run(joint_run_directory, "onnx")


def detect_person_boxes(model, scene_path):
    """Return the model's person boxes for the scene alone, translated to the padded frame."""
    [detections] = model.detect(scene_path, least_score=SCORE_THRESHOLD)
    is_person = detections.classes == model.classes.index("person")
    return detections.boxes[is_person] + np.tile((SCENE_LEFT, SCENE_TOP), 2)


@pytest.mark.parametrize("flag", ["model", "detector"])
def test_joint_model_tracks_people_in_frame_pixels(joint_model_path, scene_path, still_video_settings, run_count, flag):
    expected_boxes = detect_person_boxes(modelpack_reid.load(joint_model_path), scene_path)

    result = run_count(**still_video_settings, **{flag: joint_model_path}, score_threshold=SCORE_THRESHOLD)

    tracked_boxes = read_tracks(File(f"{result['output']}/tracks/still.txt"))[8].boxes
    best_iou = compute_iou(np.array(tracked_boxes)[:, None], expected_boxes).max(axis=1)
    assert result["visits"] >= 2
    assert best_iou.min() > 0.95
    assert (result["people"] is None) == (flag == "detector")


def test_detr_rejects_class_that_it_does_not_detect():
    with pytest.raises(UserError, match="--person-class=car: DETR detects only people"):
        DetectorFactory("detr", person_class="car").create_detector((96, 96))


def test_factory_accepts_a_loaded_model(joint_model_path, scene_path, padded_frame):
    model = modelpack_reid.load(joint_model_path)
    image = np.asarray(padded_frame)
    factory = DetectorFactory(model, score_threshold=SCORE_THRESHOLD)

    detector = factory.create_detector(image.shape[:2], SCENE_ROI)
    [detections] = detector.detect([detector.preprocess(image)])

    assert factory.model_input_shape == model.card.architecture.frame_shape
    confident_boxes = detections.boxes[detections.scores >= 0.5]
    np.testing.assert_allclose(confident_boxes, detect_person_boxes(model, scene_path), atol=1e-3)


@pytest.mark.parametrize("name", ["missing.onnx", "missing.pt", "missing.txt"])
def test_missing_detector_path_is_rejected(tmp_path, name):
    factory = DetectorFactory(str(tmp_path / name))

    assert not factory.uses_mot_file
    with pytest.raises(UserError, match=f"{name} does not exist"):
        factory.create_detector((240, 320))


def test_embedder_is_rejected_as_detector(reid_run_directory, still_video_settings, run_count):
    with pytest.raises(UserError, match="cannot detect"):
        run_count(**still_video_settings, detector=reid_run_directory)


def test_classifier_is_rejected_as_embedder(classifier_run_directory, still_video_settings, run_count):
    with pytest.raises(UserError, match="cannot tell people apart"):
        run_count(**still_video_settings, model=classifier_run_directory)
