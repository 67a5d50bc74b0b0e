"""The data, thresholds and accuracy limit of a quantised export."""

import json
import shutil

import numpy as np
import pytest

from modelpack_reid import evaluate, load
from modelpack_reid.exporting.verification import VERIFIED_BATCH_SIZES
from modelpack_reid.inference.runtimes.litert import LiteRtRuntime


def test_quantized_card_has_recalibrated_threshold_and_measured_accuracy(
    reid_run_directory, reid_dataset, export_run, tmp_path, read_metrics
):
    path = export_run(reid_run_directory, "openvino", "int8")
    card = json.loads((path / "model.json").read_text())

    trained_threshold = load(reid_run_directory).card.threshold
    assert card["threshold"] != trained_threshold
    assert card["threshold"] == pytest.approx(trained_threshold, abs=0.2)

    trained_map = read_metrics(reid_run_directory)["reid"]["map"]
    exported_map = evaluate(model=path, dataset=reid_dataset, precision="float32", output=tmp_path)["reid"]["map"]
    assert card["accuracy"]["map"]["trained"] == pytest.approx(trained_map, abs=3e-3)
    assert card["accuracy"]["map"]["exported"] == pytest.approx(exported_map, abs=1e-3)


def test_export_above_max_loss_is_not_written(reid_run_directory, tmp_path, run_cli_expecting_error, monkeypatch):
    original_run = LiteRtRuntime.run

    def run_with_blank_large_batches(self, signature, images):
        """Pass the verification, and fail on the larger validation batch."""
        if len(images) > max(VERIFIED_BATCH_SIZES[signature]):
            images = np.zeros_like(images)
        return original_run(self, signature, images)

    monkeypatch.setattr(LiteRtRuntime, "run", run_with_blank_large_batches)

    message = run_cli_expecting_error(
        "export",
        f"--model={reid_run_directory}",
        "--format=litert",
        "--quantize=int8",
        f"--output={tmp_path / 'a.tflite'}",
    )

    assert "--max-loss=0.02" in message
    assert not list(tmp_path.iterdir())


def test_quantize_requires_dataset_if_training_data_has_moved(reid_run_directory, tmp_path, run_cli_expecting_error):
    run_directory = tmp_path / "run"
    shutil.copytree(reid_run_directory, run_directory, ignore=shutil.ignore_patterns("last.*", "saved_model"))
    (run_directory / "flags.txt").write_text(f"--dataset={tmp_path / 'missing'}\n")

    message = run_cli_expecting_error("export", f"--model={run_directory}", "--format=onnx", "--quantize=int8")

    assert "--dataset=PATH" in message


def test_savedmodel_rejects_quantize(tmp_path, run_cli_expecting_error):
    assert "always float32" in run_cli_expecting_error("export", f"--model={tmp_path}", "--quantize=int8")
