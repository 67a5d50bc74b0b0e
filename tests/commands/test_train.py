"""Whole re-ID runs of `train`."""

import json
import os
import shutil

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from modelpack_reid import load
from modelpack_reid.commands.flags import read_flag_file
from modelpack_reid.commands.train.settings import TrainSettings
from modelpack_reid.models.network import Network
from tests.fixtures.training import CLI_WITHOUT_TENSORFLOW_PROGRAM, call_before_step, read_checkpoint, read_history


def test_train_generalizes_to_held_out_identities(reid_run_directory, read_metrics):
    rows = read_history(reid_run_directory)
    metrics = read_metrics(reid_run_directory)

    assert rows[-1]["loss"] < rows[0]["loss"]
    assert rows[-1]["positive_distance"] < rows[-1]["negative_distance"]
    assert metrics["reid"]["map"] == pytest.approx(max(row["validation_map"] for row in rows))
    assert metrics["reid"]["map"] > 0.3  # A random ranking of 8 identities scores about 0.15.


def test_train_records_its_settings_metrics_and_events(reid_run_directory, read_metrics):
    metrics = read_metrics(reid_run_directory)
    assert metrics["split"] == "validation"
    assert metrics["train_seconds"] > 0

    exported_card = json.loads((reid_run_directory / "saved_model/model.json").read_text())
    assert 0 < exported_card["threshold"] < 2

    events = EventAccumulator(str(reid_run_directory / "tensorboard")).Reload()
    rows = read_history(reid_run_directory)
    assert len(events.Scalars("triplet")) == rows[-1]["step"]
    assert len(events.Scalars("validation_map")) == len(events.Scalars("learning_rate")) == len(rows)

    stored_values = read_flag_file(TrainSettings, reid_run_directory / "flags.txt")
    assert stored_values["warmup-epochs"] == stored_values["epochs"] / 10


@pytest.mark.parametrize("model_path", [".", "saved_model"])
def test_evaluate_finds_the_validation_split_in_a_moved_dataset(
    reid_run_directory, reid_dataset, tmp_path, run_cli, read_metrics, model_path
):
    moved_dataset = shutil.copytree(reid_dataset, tmp_path / "moved")
    flags = [f"--model={reid_run_directory / model_path}", f"--dataset={moved_dataset}", "--precision=float32"]
    run_cli("evaluate", *flags, f"--output={tmp_path}")

    assert read_metrics(tmp_path)["split"] == "validation"
    assert read_metrics(tmp_path)["reid"] == pytest.approx(read_metrics(reid_run_directory)["reid"], abs=3e-3)


def test_existing_run_is_not_overwritten(reid_run_directory, tiny_train_flags, reid_dataset, run_cli_expecting_error):
    output_flag = f"--output={reid_run_directory}"
    assert "--resume" in run_cli_expecting_error("train", *tiny_train_flags, output_flag)

    evaluate_flags = [f"--model={reid_run_directory}", f"--dataset={reid_dataset}"]
    assert "already exists" in run_cli_expecting_error("evaluate", *evaluate_flags, output_flag)


def test_fine_tuning_starts_from_the_weights_of_a_run(reid_run_directory, no_export_train_flags, tmp_path, run_cli):
    flags = [f"--weights={reid_run_directory}", "--freeze=4", "--epochs=1", "--validation-split=0.5"]
    output = run_cli("train", *no_export_train_flags, *flags, "--weighted-identity=0", f"--output={tmp_path}")
    initial_weights = read_checkpoint(reid_run_directory, "best")
    tuned_weights = read_checkpoint(tmp_path, "best")

    assert "loss = 1 * triplet\n" in output.err
    assert "--weighted-identity classifies" in output.err
    assert (initial_weights["layer4.0.conv2/kernel"] == tuned_weights["layer4.0.conv2/kernel"]).all()
    assert abs(initial_weights["embedding/kernel"] - tuned_weights["embedding/kernel"]).max() < 0.01
    assert "identity/kernel" not in tuned_weights


def test_train_rejects_single_image_identities_before_writing(reid_dataset, tmp_path, run_cli_expecting_error):
    dataset = tmp_path / "dataset"
    for identity_directory in reid_dataset.iterdir():
        (dataset / identity_directory.name).mkdir(parents=True)
        shutil.copy(next(identity_directory.iterdir()), dataset / identity_directory.name)

    assert "no positive pair" in run_cli_expecting_error(
        "train", f"--dataset={dataset}", f"--output={tmp_path / 'run'}"
    )
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("precision", "accumulation_steps"), [("float16", 2), ("bfloat16", 1)])
def test_train_with_xla_and_half_precision_converges_and_exports(
    tiny_train_flags, tmp_path, run_cli, precision, accumulation_steps
):
    flags = ["--freeze=3", "--xla=on", f"--precision={precision}", f"--accumulate={accumulation_steps}"]
    run_cli("train", *tiny_train_flags, *flags, f"--output={tmp_path}")

    rows = read_history(tmp_path)
    assert rows[-1]["loss"] < rows[0]["loss"]
    assert (tmp_path / "saved_model/saved_model.pb").exists()
    assert ("loss_scale/dynamic_scale" in read_checkpoint(tmp_path)) == (precision == "float16")


def test_last_stride_is_kept_by_the_run_and_its_export(tiny_train_flags, reid_dataset, tmp_path, run_cli, read_metrics):
    run_directory = tmp_path / "run"
    flags = [
        "--backbone=mobilenet",
        "--crop-shape=64x32",
        "--last-stride=2",
        "--freeze=3",
        "--freeze-3x3",
        "--epochs=1",
    ]
    run_cli("train", *tiny_train_flags, *flags, f"--output={run_directory}")
    run_cli("evaluate", f"--model={run_directory / 'saved_model'}", f"--dataset={reid_dataset}", f"--output={tmp_path}")

    assert json.loads((run_directory / "model.json").read_text())["last_stride"] == 2
    assert read_metrics(tmp_path)["reid"]["map"] == pytest.approx(read_metrics(run_directory)["reid"]["map"], abs=3e-3)


def test_jax_trains_the_same_network_without_tensorflow(
    tiny_train_flags, reid_dataset, tmp_path, run_python, run_cli, read_metrics
):
    run_directory = tmp_path / "run"
    flags = [*tiny_train_flags, "--freeze=2", "--accumulate=2", f"--output={run_directory}"]
    run_python(CLI_WITHOUT_TENSORFLOW_PROGRAM, "train", *flags, env=os.environ | {"KERAS_BACKEND": "jax"})
    rows = read_history(run_directory)
    assert rows[-1]["loss"] < rows[0]["loss"]

    run_cli("export", f"--model={run_directory}")
    run_cli("evaluate", f"--model={run_directory / 'saved_model'}", f"--dataset={reid_dataset}", f"--output={tmp_path}")
    assert read_metrics(tmp_path)["reid"]["map"] == pytest.approx(read_metrics(run_directory)["reid"]["map"], abs=3e-3)


def test_train_warns_on_embedding_collapse(no_export_train_flags, tmp_path, run_cli, read_metrics, monkeypatch):
    infer_raw = Network.infer_raw

    def infer_constant_features(*arguments):
        return {"features": infer_raw(*arguments)["features"] * 0 + 1}

    monkeypatch.setattr(Network, "infer_raw", infer_constant_features)
    output = run_cli("train", *no_export_train_flags, "--freeze=4", "--epochs=1", f"--output={tmp_path}")

    assert "collapsed" in output.err
    assert read_metrics(tmp_path)["reid"]["rank10"] == 0


def test_train_without_validation_writes_a_live_report_and_keeps_the_last_weights(
    no_export_train_flags, tmp_path, run_cli, read_metrics, monkeypatch
):
    live_reports = []
    call_before_step(monkeypatch, 7, lambda _: live_reports.append((tmp_path / "report.html").read_text()))
    output = run_cli("train", *no_export_train_flags, "--freeze=4", "--validation-split=0", f"--output={tmp_path}")

    [live_report] = live_reports
    assert "Training in progress" in live_report
    assert "Losses" in live_report
    assert "24 identities" in output.err
    assert read_metrics(tmp_path)["split"] == "none"
    assert read_metrics(tmp_path)["best_epoch"] == 2
    assert load(tmp_path).card.threshold is None
