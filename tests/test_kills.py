"""Recovery from SIGKILL.

Outputs become visible through renames, so a copy of the output directory from before and after each rename is a state
in which a killed command could leave it. Each test reruns a command on such snapshots.
"""

import os
import random
import shutil
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import modelpack_reid
from modelpack_reid.io.outputs import lock_output_directory, stage_outputs
from tests.fixtures.training import read_checkpoint

MAX_COPIED_FILE_BYTES = 2**20


def copy_or_link(source, target):
    """Copy a small file, and hard-link a large one."""
    if Path(source).stat().st_size > MAX_COPIED_FILE_BYTES:
        os.link(source, target)
    else:
        shutil.copy(source, target)


@pytest.fixture
def record_crash_snapshots(tmp_path, monkeypatch):
    """Return a context manager that yields a list with copies of a directory from before and after each rename."""

    @contextmanager
    def record_snapshots(directory):
        snapshots = []

        def take_snapshot(rename_target):
            if str(rename_target).startswith(str(directory)):
                snapshot = tmp_path / f"snapshot{len(snapshots)}"
                snapshots.append(shutil.copytree(directory, snapshot, copy_function=copy_or_link))

        def wrap_rename(rename):
            def rename_with_snapshots(source, target):
                take_snapshot(target)
                rename(source, target)
                take_snapshot(target)

            return rename_with_snapshots

        with monkeypatch.context() as patch:
            for name in ("rename", "replace"):
                patch.setattr(os, name, wrap_rename(getattr(os, name)))
            yield snapshots

    return record_snapshots


def list_visible_files(directory):
    return {path.relative_to(directory) for path in directory.rglob("[!.]*") if ".partial" not in str(path)}


def test_killed_train_resumes_or_restarts_and_gives_the_same_weights(
    record_crash_snapshots, tiny_train_flags, tmp_path, run_cli
):
    command = ["train", *tiny_train_flags, "--freeze=4"]
    with record_crash_snapshots(tmp_path / "run") as snapshots:
        run_cli(*command, f"--output={tmp_path / 'run'}")
    expected_weights = read_checkpoint(tmp_path / "run", "best")

    for snapshot in [snapshots[0], *random.Random(0).sample(snapshots[1:-2], 3), snapshots[-2]]:
        resume_flags = ["--resume"] if (snapshot / "flags.txt").exists() else []
        run_cli(*command, *resume_flags, f"--output={snapshot}")

        np.testing.assert_equal(read_checkpoint(snapshot, "best"), expected_weights)
        assert (snapshot / "saved_model/model.json").exists()
        assert {path.name for path in snapshot.rglob("*.partial/*")} <= {".lock"}


def test_killed_export_leaves_a_complete_model_or_none(
    record_crash_snapshots, reid_run_directory, sample_images, tmp_path, run_cli
):
    command = ["export", f"--model={reid_run_directory}", "--format=openvino"]
    with record_crash_snapshots(tmp_path / "output") as snapshots:
        run_cli(*command, f"--output={tmp_path / 'output/model'}")
    before_rename, after_rename = snapshots[-2:]

    assert not (before_rename / "model").exists()
    run_cli(*command, f"--output={before_rename / 'model'}")

    image_path = str(sample_images[0])
    expected_embedding = modelpack_reid.load(after_rename / "model").embed(image_path)
    np.testing.assert_allclose(modelpack_reid.load(before_rename / "model").embed(image_path), expected_embedding)


@pytest.mark.parametrize("command", ["inspect", "clean", "evaluate", "predict"])
def test_command_killed_while_publishing_outputs_can_be_rerun(
    command, record_crash_snapshots, request, reid_dataset, tmp_path, run_cli
):
    flags = [f"--dataset={reid_dataset}"]
    if command == "clean":
        flags += ["--detector=none", f"--model={request.getfixturevalue('reid_run_directory')}"]
    elif command == "evaluate":
        flags += [f"--model={request.getfixturevalue('reid_run_directory')}"]
    elif command == "predict":
        model_path = request.getfixturevalue("classifier_run_directory")
        flags = [f"--model={model_path}", f"--input={reid_dataset / '0005'}", "--draw"]

    with record_crash_snapshots(tmp_path / "output") as snapshots:
        run_cli(command, *flags, f"--output={tmp_path / 'output'}")
    expected_files = list_visible_files(tmp_path / "output")

    partial_snapshot = next(snapshot for snapshot in snapshots if set() < list_visible_files(snapshot) < expected_files)
    for snapshot in (partial_snapshot, snapshots[-1]):
        run_cli(command, *flags, f"--output={snapshot}")
        assert list_visible_files(snapshot) == expected_files


def test_recovery_removes_only_files_that_the_killed_command_added(record_crash_snapshots, tmp_path):
    output_directory = tmp_path / "output"
    output_directory.mkdir()
    for name in ("notes.txt", "replaced.txt"):
        (output_directory / name).write_text("old")

    with (
        record_crash_snapshots(output_directory) as snapshots,
        lock_output_directory(output_directory, require_empty=False),
        stage_outputs(output_directory) as staging_directory,
    ):
        for name in ("added.txt", "replaced.txt"):
            (staging_directory / name).write_text("new")

    for snapshot in snapshots:
        with lock_output_directory(snapshot, require_empty=False):
            assert {path.name for path in snapshot.glob("*.txt")} == {"notes.txt", "replaced.txt"}
    with lock_output_directory(output_directory, require_empty=False):
        assert (output_directory / "added.txt").read_text() == "new"


def test_killed_count_updates_the_identity_gallery_only_with_complete_results(
    record_crash_snapshots, write_mean_color_embedder, reid_dataset, tmp_path
):
    model_path = write_mean_color_embedder(tmp_path / "color.onnx", ["n", 3, 16, 8])
    options = {"model": model_path, "normalization": "0.5/0.5", "threshold": 0.3, "detector": "none"}

    def count_identity(directory, output_name, identity):
        """Add the 8 crops of `identity` to the gallery in `directory`, as one visit each."""
        memory_path = directory / "gallery.npz"
        modelpack_reid.count(
            input=reid_dataset / identity, memory=memory_path, output=directory / output_name, **options
        )

    def read_visit_count(directory):
        return int(np.load(directory / "gallery.npz")["visits"].sum())

    site_directory = tmp_path / "site"
    count_identity(site_directory, "first", "0005")
    assert read_visit_count(site_directory) == 8
    with record_crash_snapshots(site_directory) as snapshots:
        count_identity(site_directory, "second", "0006")

    for snapshot in snapshots:
        has_results = all((snapshot / "second" / name).exists() for name in ("summary.json", "report.html"))
        allowed_counts = (8, 16) if has_results else (8,)
        assert read_visit_count(snapshot) in allowed_counts

    for snapshot in (snapshots[0], snapshots[1], snapshots[-1]):
        count_identity(snapshot, "third", "0006")
        assert read_visit_count(snapshot) == 16
