"""The `predict` command: its inputs, and its output files for each kind of model."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from modelpack_reid import load
from modelpack_reid.data.synthetic import SCENE_HEIGHT, SCENE_WIDTH
from modelpack_reid.vision.boxes import RIGHT


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_predict_deduplicates_inputs_and_skips_unreadable_image(reid_run_directory, reid_dataset, tmp_path, run_cli):
    directory = shutil.copytree(reid_dataset / "0003", tmp_path / "a [1]")
    (directory / "._resource_fork.png").write_bytes(b"metadata")
    (directory / "empty.JPG").touch()
    duplicate_path = next(directory.glob("cam1*"))
    input_flags = [f"--input={path}" for path in (directory, reid_dataset / "000[01]/*.png", duplicate_path)]

    output = run_cli("predict", f"--model={reid_run_directory}", *input_flags, f"--output={tmp_path / 'output'}")

    assert "empty.JPG" in output.err
    assert "1 skipped" in output.out
    arrays = np.load(tmp_path / "output" / "embeddings.npz")
    assert len(arrays["paths"]) == 24
    expected_embeddings = load(reid_run_directory).embed(arrays["paths"].tolist())
    assert np.vecdot(arrays["embeddings"], expected_embeddings).min() > 0.9999


def test_predict_with_joint_model_writes_boxes_embeddings_and_images(
    joint_run_directory, jde_dataset, tmp_path, run_cli
):
    frame_paths = [jde_dataset / "078.png", jde_dataset / "079.png"]
    expected_detections = load(joint_run_directory).detect(frame_paths, embed=True)
    expected_boxes = np.concatenate([detections.boxes for detections in expected_detections])
    expected_embeddings = np.concatenate([detections.embeddings for detections in expected_detections])

    flags = [f"--model={joint_run_directory}", f"--input={jde_dataset}/07[89].png", "--draw", f"--output={tmp_path}"]
    run_cli("predict", *flags)

    records = json.loads((tmp_path / "predictions.json").read_text())
    json_boxes = [detection["box"] for record in records for detection in record["objects"]]
    np.testing.assert_allclose(json_boxes, expected_boxes, atol=0.01)

    rows = read_csv(tmp_path / "predictions.csv")
    assert [float(row["right"]) for row in rows] == pytest.approx(expected_boxes[:, RIGHT], abs=0.01)
    assert rows[0]["class"] == "person"

    np.testing.assert_allclose(np.load(tmp_path / "embeddings.npz")["embeddings"], expected_embeddings, atol=1e-5)
    image_sizes = [Image.open(path).size for path in (tmp_path / "images").iterdir()]
    assert image_sizes == [(SCENE_WIDTH, SCENE_HEIGHT)] * 2


def test_predict_with_classifier_writes_class_per_image(
    classifier_run_directory, classification_dataset, tmp_path, run_cli
):
    flags = [f"--model={classifier_run_directory}", f"--input={classification_dataset / 'test'}", "--draw"]

    run_cli("predict", *flags, f"--output={tmp_path}")

    rows = read_csv(tmp_path / "predictions.csv")
    assert np.mean([row["class"] == Path(row["path"]).parent.name for row in rows]) > 0.8
    records = json.loads((tmp_path / "predictions.json").read_text())
    assert sum(records[0]["probabilities"].values()) == pytest.approx(1, abs=1e-3)


def test_predict_errors_leave_output_directory_reusable(
    reid_run_directory, sample_images, tmp_path, run_cli, run_cli_expecting_error
):
    (tmp_path / "empty.jpg").touch()
    command = ["predict", f"--model={reid_run_directory}", f"--output={tmp_path / 'output'}"]
    valid_input = f"--input={sample_images[0]}"

    assert "no image matches it" in run_cli_expecting_error(*command, f"--input={tmp_path}/*.png")
    assert "cannot be used" in run_cli_expecting_error(*command, f"--input={tmp_path / 'empty.jpg'}")
    assert "cannot classify" in run_cli_expecting_error(*command, valid_input, "--task=classify")

    run_cli(*command, valid_input)
    assert "already exists" in run_cli_expecting_error(*command, valid_input)
