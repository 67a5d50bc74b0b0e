"""Whole joint, detection and classification runs of `train`."""

import json
import os

import numpy as np
import pytest

from modelpack_reid import load
from modelpack_reid.data.synthetic import SCENE_HEIGHT, SCENE_WIDTH
from modelpack_reid.devices import CPU
from modelpack_reid.inference.runtimes.savedmodel import SavedModelRuntime
from modelpack_reid.vision.boxes import compute_iou
from modelpack_reid.vision.detections import Detections
from modelpack_reid.vision.images import FrameCrop, ImageFile
from tests.fixtures.training import CLI_WITHOUT_TENSORFLOW_PROGRAM, read_history


def test_joint_run_trains_all_five_terms_and_reports_both_tasks(joint_run_directory, read_metrics):
    terms = {"triplet", "identity", "localization", "classification", "objectness"}
    assert read_history(joint_run_directory)[0].keys() >= terms

    metrics = read_metrics(joint_run_directory)
    assert metrics["detection"]["per_class"]["person"]["ap50"] > 0.8
    assert metrics["detection"]["recall"] > 0.5
    assert metrics["reid"]["auc"] > 0.6
    assert json.loads((joint_run_directory / "model.json").read_text())["classes"] == ["person", "car"]


def test_joint_export_reproduces_the_metrics_of_the_run(
    joint_run_directory, jde_dataset, tmp_path, run_cli, read_metrics
):
    model_path = joint_run_directory / "saved_model"
    run_cli("evaluate", f"--model={model_path}", f"--dataset={jde_dataset}", f"--output={tmp_path}")

    metrics = read_metrics(tmp_path)
    expected_metrics = read_metrics(joint_run_directory)
    for section, names in {"detection": ("ap", "ap50", "precision", "boxes"), "reid": ("map", "queries")}.items():
        for name in names:
            assert metrics[section][name] == pytest.approx(expected_metrics[section][name], abs=5e-3), name


def test_joint_savedmodel_returns_boxes_in_source_pixels_with_embeddings(joint_run_directory, jde_dataset):
    model = load(joint_run_directory, precision="float32")
    runtime = SavedModelRuntime(joint_run_directory / "saved_model", CPU, "float32")
    image_files = [ImageFile(str(jde_dataset / name)) for name in ("078.png", "079.png")]
    blank_image = np.full((SCENE_HEIGHT, SCENE_WIDTH, 3), 128, np.uint8)
    images = np.stack([*(image_file.load_image() for image_file in image_files), blank_image])

    outputs = runtime.call_signature("serving_default", images)
    cell_outputs = runtime.call_signature("detect_cells", images)

    for index, (image_file, run_detections) in enumerate(zip(image_files, model.detect(image_files), strict=True)):
        box_count = outputs["count"][index]
        boxes = outputs["boxes"][index, :box_count]
        cell_detections = Detections(**{name: values[index] for name, values in cell_outputs.items()})
        expected_detections = cell_detections.apply_nms(model.card.score_threshold)
        np.testing.assert_allclose(boxes, expected_detections.boxes, atol=1e-3)
        assert (outputs["classes"][index, :box_count] == expected_detections.classes).all()
        assert not outputs["scores"][index, box_count:].any()

        # The two resize implementations round differently, which can change a borderline box but not the top three.
        assert compute_iou(run_detections.boxes[:3, None], boxes).max(axis=1).min() > 0.95

        expected_embeddings = model.embed([FrameCrop(image_file, tuple(box), 0) for box in boxes])
        assert np.sum(expected_embeddings * outputs["embeddings"][index, :box_count], axis=1).min() > 0.995

    assert runtime.call_signature("detect", blank_image[None])["count"].tolist() == [0]


def test_detector_without_box_terms_trains_and_warns(jde_dataset, small_model_flags, tmp_path, run_cli):
    loss_flags = ["--task=detect", "--weighted-objectness=0", "--weighted-localization=0"]
    training_flags = ["--frame-shape=64x64", "--freeze=4", "--epochs=1", "--batch-size=32"]
    output = run_cli(
        "train", f"--dataset={jde_dataset}", *small_model_flags, *loss_flags, *training_flags, f"--output={tmp_path}"
    )

    assert "loss = 1 * classification\n" in output.err
    assert "will not learn to detect" in output.err


def test_jax_fine_tunes_a_class_agnostic_detector_from_the_joint_run(
    joint_run_directory, jde_dataset, small_model_flags, tmp_path, run_python, read_metrics
):
    loss_flags = ["--task=detect", "--weighted-classification=0"]
    training_flags = ["--frame-shape=96x96", "--freeze=4", "--epochs=3", f"--weights={joint_run_directory}"]
    flags = [f"--dataset={jde_dataset}", *small_model_flags, *loss_flags, *training_flags, f"--output={tmp_path}"]
    run_python(CLI_WITHOUT_TENSORFLOW_PROGRAM, "train", *flags, env=os.environ | {"KERAS_BACKEND": "jax"})

    assert read_metrics(tmp_path)["detection"]["per_class"]["object"]["ap50"] > 0.7


def test_classifier_run_learns_every_class_and_exports_probabilities(classifier_run_directory, read_metrics):
    metrics = read_metrics(classifier_run_directory)["classification"]
    assert metrics["accuracy"] == np.trace(metrics["confusion"]) / metrics["images"]
    assert min(metrics["recall"].values()) > 0.8

    runtime = SavedModelRuntime(classifier_run_directory / "saved_model", CPU, "float32")
    outputs = runtime.call_signature("serving_default", np.zeros((2, 9, 7, 3), np.uint8))
    np.testing.assert_allclose(outputs["probabilities"].sum(axis=1), [1, 1], atol=1e-5)


def test_evaluate_rejects_a_classifier_on_frames(
    classifier_run_directory, jde_dataset, tmp_path, run_cli_expecting_error
):
    flags = [f"--model={classifier_run_directory}", f"--dataset={jde_dataset}", f"--output={tmp_path}"]
    assert "has no labels of the classes" in run_cli_expecting_error("evaluate", *flags)
