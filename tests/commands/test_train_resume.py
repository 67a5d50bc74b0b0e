"""Interrupting and resuming `train`. The runs have 4 steps per epoch."""

import shutil
import signal
from dataclasses import replace

import numpy as np

from modelpack_reid import load
from modelpack_reid.cli.main import main
from modelpack_reid.evaluation.suite import EvaluationSuite
from modelpack_reid.models import weights
from tests.fixtures.training import call_before_step, read_checkpoint, read_history

INTERRUPTED_EXIT_STATUS = 130


def test_resume_after_sigint_gives_the_weights_of_an_uninterrupted_run(
    no_export_train_flags, tmp_path, run_cli, monkeypatch
):
    command = ["train", *no_export_train_flags, "--epochs=4", "--accumulate=2"]
    uninterrupted_run = tmp_path / "uninterrupted"
    resumed_run = tmp_path / "resumed"
    run_cli(*command, f"--output={uninterrupted_run}")

    with monkeypatch.context() as patch:
        call_before_step(patch, 7, lambda _: signal.raise_signal(signal.SIGINT))
        assert main([*command, f"--output={resumed_run}"]) == INTERRUPTED_EXIT_STATUS
    assert "Resuming at step 7" in run_cli("train", "--resume", f"--output={resumed_run}").err

    np.testing.assert_equal(read_checkpoint(resumed_run), read_checkpoint(uninterrupted_run))
    assert len(read_history(resumed_run)) == 4
    assert read_history(resumed_run, "steps.csv") == read_history(uninterrupted_run, "steps.csv")


def test_resume_rejects_a_changed_flag(reid_run_directory, run_cli_expecting_error):
    message = run_cli_expecting_error("train", "--resume", f"--output={reid_run_directory}", "--margin=0.5")
    assert "started with --margin=0.3" in message


def test_resume_rejects_changed_training_images(reid_run_directory, reid_dataset, tmp_path, run_cli_expecting_error):
    run_directory = shutil.copytree(reid_run_directory, tmp_path / "run")
    changed_dataset = shutil.copytree(reid_dataset, tmp_path / "dataset")
    for identity_directory in changed_dataset.iterdir():
        next(identity_directory.iterdir()).unlink()

    message = run_cli_expecting_error("train", "--resume", f"--output={run_directory}", f"--dataset={changed_dataset}")
    assert "have changed" in message


def test_resume_rejects_a_directory_without_a_run(tmp_path, run_cli_expecting_error):
    assert "no run to resume" in run_cli_expecting_error("train", "--resume", f"--output={tmp_path}")


def test_worse_epoch_after_resuming_keeps_the_best_weights(
    reid_run_directory, no_export_train_flags, tmp_path, run_cli, monkeypatch
):
    calibrate = EvaluationSuite.calibrate

    def calibrate_with_zero_map(suite, model):
        result = calibrate(suite, model)
        return replace(result, metrics={"reid": result.metrics["reid"] | {"map": 0.0}})

    monkeypatch.setattr(EvaluationSuite, "calibrate", calibrate_with_zero_map)
    run_directory = shutil.copytree(reid_run_directory, tmp_path / "run")
    epoch_count = len(read_history(run_directory))
    output = run_cli("train", "--resume", f"--epochs={epoch_count + 1}", f"--output={run_directory}")

    assert f"--epochs={epoch_count + 1} instead of --epochs={epoch_count}" in output.err
    np.testing.assert_equal(read_checkpoint(run_directory, "best"), read_checkpoint(reid_run_directory, "best"))
    counter_name = "network/batches_seen"
    assert read_checkpoint(run_directory)[counter_name] > read_checkpoint(reid_run_directory)[counter_name]


def test_failed_save_leaves_usable_checkpoints(
    no_export_train_flags, tmp_path, run_cli, run_cli_expecting_error, monkeypatch
):
    def write_partially_and_fail(arrays, path, metadata):
        path.write_bytes(b"partial")
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        call_before_step(patch, 5, lambda _: patch.setattr(weights, "save_file", write_partially_and_fail))
        assert "No space left" in run_cli_expecting_error(
            "train", *no_export_train_flags, "--freeze=4", f"--output={tmp_path}"
        )

    assert "Resuming at step 4" in run_cli("train", "--resume", f"--output={tmp_path}").err


def test_nan_loss_names_its_step_and_keeps_the_last_checkpoint(
    no_export_train_flags, tmp_path, run_cli_expecting_error, monkeypatch
):
    def assign_nan(network):
        scale = network.embedding_head.neck.scale
        scale.assign(np.full(scale.shape, np.nan))

    call_before_step(monkeypatch, 6, assign_nan)
    assert "NaN at step 6" in run_cli_expecting_error(
        "train", *no_export_train_flags, "--freeze=4", f"--output={tmp_path}"
    )

    assert all(np.isfinite(array).all() for array in read_checkpoint(tmp_path).values())
    assert load(tmp_path).card.threshold > 0
