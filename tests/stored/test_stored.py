"""The files that each release stored, as archived by `make_example.py`, still open and resume."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

import modelpack_reid

ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.xz"))
ARCHIVES_WITH_GALLERIES = [path for path in ARCHIVES if path.name != "0.1.0.tar.xz"]

IMPLICIT_FLAG_VALUES = {"--norm-rate": "1.0", "--last-stride": "1", "--freeze-3x3": "false"}
"""The behaviour of releases that lacked these flags."""


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name)
def stored_example(request, tmp_path, monkeypatch):
    """Extract one release's archive, and change to its directory."""
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def read_run_flags():
    return dict(line.split("=") for line in Path("run/flags.txt").read_text().split())


def set_format_version(path, version):
    np.savez(path, **dict(np.load(path)) | {"format_version": version})


def test_stored_run_and_exports_give_stored_embeddings(stored_example):
    expected = np.load("expected.npz")

    for path in ("run", "run/saved_model", *stored_example.glob("run/*.onnx")):
        embeddings = modelpack_reid.load(path, precision="float32").embed(expected["images"])
        np.testing.assert_allclose(embeddings, expected["embeddings"], atol=1e-3)


def test_stored_run_resumes_with_its_original_settings(stored_example, run_cli, monkeypatch):
    monkeypatch.setattr("modelpack_reid.commands.train.job.export_saved_model", lambda run_directory: None)
    original_flags = read_run_flags()

    output = run_cli("train", "--resume", "--epochs=2", "--output=run")

    assert "Resuming at step" in output.err
    for flag, implicit_value in IMPLICIT_FLAG_VALUES.items():
        assert read_run_flags()[flag] == original_flags.get(flag, implicit_value)
    assert json.loads(Path("run/metrics.json").read_text())["reid"]["queries"] == 6


@pytest.mark.parametrize("stored_example", ARCHIVES_WITH_GALLERIES, indirect=True, ids=lambda path: path.name)
def test_stored_gallery_is_searchable(stored_example, run_cli, run_cli_expecting_error):
    command = ["search", "--model=run/model.onnx", "--query=people/1/4.bmp", "--gallery=gallery.npz", "--top=1"]

    assert "0.000  match  people/1/4.bmp" in run_cli(*command).out

    set_format_version("gallery.npz", 99)
    assert "gallery.npz has format version 99" in run_cli_expecting_error(*command)


@pytest.mark.parametrize("stored_example", ARCHIVES_WITH_GALLERIES, indirect=True, ids=lambda path: path.name)
def test_stored_memory_file_is_updated(stored_example, run_cli, run_cli_expecting_error):
    command = ["count", "--model=run/model.onnx", "--input=people", "--detector=none", "--memory=memory.npz"]
    expected_visit_count = np.load("memory.npz")["visits"].sum()
    if np.load("memory.npz")["format_version"] == 1:  # It does not record its inputs, so the first count adds them.
        expected_visit_count *= 2

    for _ in range(2):
        run_cli(*command)
        assert np.load("memory.npz")["visits"].sum() == expected_visit_count

    set_format_version("memory.npz", 99)
    assert "memory.npz has format version 99" in run_cli_expecting_error(*command)
