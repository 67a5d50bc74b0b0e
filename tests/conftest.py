"""Fixtures for running commands and programs. Datasets, models and videos are in tests/fixtures."""

import hashlib
import json
import logging
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from filelock import FileLock
from hypothesis import settings

from modelpack_reid.cli.main import main

pytest_plugins = ["tests.fixtures.browser", "tests.fixtures.datasets", "tests.fixtures.models", "tests.fixtures.video"]

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.register_profile("long", max_examples=20_000, deadline=2000, database=None)
settings.load_profile("quick")

REPOSITORY_ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="session")
def build_shared(tmp_path_factory):
    """Return `get_directory(name, build)`, which calls `build(directory)` once for all xdist workers.

    Tests must not modify the directory. If `TEST_FIXTURE_CACHE` names a directory, results persist there between runs.
    """
    root = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        root = root.parent
    root = Path(os.environ.get("TEST_FIXTURE_CACHE", root / "shared"))
    root.mkdir(parents=True, exist_ok=True)

    def get_directory(name, build):
        directory = root / name
        key = hashlib.sha256(name.encode()).hexdigest()[:16]
        completion_marker = root / f".{key}.complete"
        with FileLock(root / f".{key}.lock"):
            if not (completion_marker.exists() and directory.exists()):
                completion_marker.unlink(missing_ok=True)
                shutil.rmtree(directory, ignore_errors=True)
                directory.mkdir(parents=True)
                build(directory)
                completion_marker.touch()
        return directory

    return get_directory


@pytest.fixture(scope="session", autouse=True)
def cache_directory(tmp_path_factory):
    """Redirect the package's cache, so that tests neither read nor fill the user's."""
    directory = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(directory))
        yield directory / "modelpack-reid"


@pytest.fixture(autouse=True)
def capture_info_logs(caplog):
    caplog.set_level(logging.INFO, logger="modelpack_reid")


@pytest.fixture
def install_fake_gpus(monkeypatch):
    """Return a function that makes TensorFlow list GPUs. Operations placed on one fall back to the CPU."""
    import tensorflow as tf

    def install(count, is_initialized=True):
        """Return the mock's state, whose `visible_indices` lists the visible GPUs."""
        gpus = [tf.config.PhysicalDevice(f"/physical_device:GPU:{index}", "GPU") for index in range(count)]
        state = SimpleNamespace(visible_indices=list(range(count)))

        def get_visible_devices(device_type):
            return [gpus[index] for index in state.visible_indices]

        def set_visible_devices(devices, device_type):
            indices = [gpus.index(device) for device in devices]
            if is_initialized and indices != state.visible_indices:
                raise RuntimeError("Visible devices cannot be modified after being initialized")
            state.visible_indices = indices

        def get_device_details(gpu):
            return {"device_name": f"Fake {gpus.index(gpu)}", "compute_capability": (8, 0)}

        monkeypatch.setattr(tf.config, "list_physical_devices", lambda device_type: gpus)
        monkeypatch.setattr(tf.config, "get_visible_devices", get_visible_devices)
        monkeypatch.setattr(tf.config, "set_visible_devices", set_visible_devices)
        monkeypatch.setattr(tf.config.experimental, "get_device_details", get_device_details)
        monkeypatch.setattr(shutil, "which", lambda name: name if name == "nvidia-smi" else None)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        return state

    return install


@pytest.fixture
def run_cli(capsys):
    """Return a function that runs a command in this process, asserts success, and returns the captured output."""

    def run(*arguments):
        exit_status = main([str(argument) for argument in arguments])
        output = capsys.readouterr()
        assert exit_status == 0, output.err
        return output

    return run


@pytest.fixture
def run_cli_expecting_error(capsys):
    """Return a function that runs a command, asserts exit status 1 with no output, and returns the error message."""

    def run(*arguments):
        exit_status = main([str(argument) for argument in arguments])
        output = capsys.readouterr()
        assert exit_status == 1
        assert output.out == ""
        return output.err[output.err.index("Error: ") :]

    return run


@pytest.fixture(scope="session")
def read_metrics():
    """Return a function that parses the metrics.json of a directory."""
    return lambda directory: json.loads((directory / "metrics.json").read_text())


@pytest.fixture(scope="session")
def run_python():
    """Return a function that runs a program in a new interpreter, asserts success, and returns its standard output."""

    def run(program, *arguments, cwd=REPOSITORY_ROOT, **subprocess_options):
        command = [sys.executable, "-c", program, *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, cwd=cwd, **subprocess_options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run
