"""Training on two logical CPU devices, and on two hosts. Each needs a process in which TensorFlow has not yet run."""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack

import numpy as np
import pytest

from modelpack_reid.commands import train
from modelpack_reid.commands.flags import parse_flags
from tests.fixtures.training import read_checkpoint, read_history

TIMEOUT_SECONDS = 300
TRAIN_WITHOUT_EXPORT_PROGRAM = """
import json, sys
from modelpack_reid.commands import train
from modelpack_reid.commands.flags import parse_flags
for arguments in json.loads(sys.argv[1]):
    train.run(parse_flags(train.SETTINGS, arguments), evaluate_and_export=False)
"""


@pytest.fixture(scope="module")
def joint_flags(jde_dataset, small_model_flags, tmp_path_factory):
    """Flags for all five loss terms, and for one epoch of two steps that make one update."""
    # These 24 frames give a training split of 16 frames and 40 crops.
    dataset = tmp_path_factory.mktemp("jde_subset")
    shutil.copy(jde_dataset / "classes.txt", dataset)
    for image_path in sorted(jde_dataset.glob("*.png"))[:24]:
        shutil.copy(image_path, dataset)
        shutil.copy(image_path.with_suffix(".txt"), dataset)

    batch_flags = ["--frame-shape=64x64", "--batch-size=20", "--joint-frames=8", "--accumulate=2"]
    training_flags = ["--freeze=3", "--epochs=1", "--weight-decay=0.1", "--device=cpu"]
    return [f"--dataset={dataset}", *small_model_flags, *batch_flags, *training_flags]


@pytest.fixture(scope="module")
def single_device_run(joint_flags, tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("single_device")
    train.run(parse_flags(train.SETTINGS, [*joint_flags, f"--output={run_directory}"]), evaluate_and_export=False)
    return run_directory


@pytest.fixture(scope="module")
def two_device_runs(joint_flags, tiny_train_flags, tmp_path_factory, run_python):
    """A directory with the runs "joint" and "float16", trained consecutively in one process."""
    directory = tmp_path_factory.mktemp("two_devices")
    flags_by_run = {
        "joint": joint_flags,
        "float16": [*tiny_train_flags, "--freeze=4", "--epochs=1", "--precision=float16", "--validation-split=0"],
    }
    argument_lists = [[*flags, "--devices=2", f"--output={directory / name}"] for name, flags in flags_by_run.items()]
    run_python(TRAIN_WITHOUT_EXPORT_PROGRAM, json.dumps(argument_lists))
    return directory


@pytest.fixture
def start_two_hosts():
    """Return a function that starts `train` in two processes on loopback, each with its own output directory."""

    def start_hosts(flags, output_directories):
        with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
            cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (first, second)]}

        processes = []
        for index, output_directory in enumerate(output_directories):
            tf_config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
            command = [sys.executable, "-m", "modelpack_reid", "train", *flags, f"--output={output_directory}"]
            process = subprocess.Popen(
                command, env=os.environ | {"TF_CONFIG": tf_config}, stderr=subprocess.PIPE, text=True
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)

            # Reading a process's standard error has no timeout of its own.
            watchdog = threading.Timer(TIMEOUT_SECONDS, process.kill)
            watchdog.start()
            stack.callback(watchdog.cancel)
        return processes

    with ExitStack() as stack:
        yield start_hosts


def wait_for_file(path, process):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not path.exists():
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline, f"{path} did not appear within {TIMEOUT_SECONDS} s"
        time.sleep(0.05)


def read_remaining_stderr(process):
    _, stderr = process.communicate(timeout=TIMEOUT_SECONDS)
    return stderr


def assert_same_update(run_directory, expected_run_directory):
    [epoch_row] = read_history(run_directory)
    [expected_row] = read_history(expected_run_directory)
    for column in ("step", "loss", "triplet", "identity", "objectness", "localization", "classification"):
        assert epoch_row[column] == pytest.approx(expected_row[column], rel=1e-4)

    # Adam's moments contain the gradient itself, so they are compared by norm. Its first update depends only on the
    # sign of the gradient, which rounding can flip near 0, so a few kernel weights may differ.
    arrays = read_checkpoint(run_directory)
    assert arrays["optimizer/0"] == 2
    for name, expected in read_checkpoint(expected_run_directory).items():
        if name.startswith("optimizer") or name.endswith("mean"):
            assert np.linalg.norm(arrays[name] - expected) <= 0.01 * np.linalg.norm(expected) + 1e-7, name
        elif name.endswith("kernel"):
            assert (abs(arrays[name] - expected) > 1e-5).mean() < 0.01, name


def test_two_devices_make_the_update_of_one(two_device_runs, single_device_run):
    assert_same_update(two_device_runs / "joint", single_device_run)


def test_two_devices_share_the_loss_scale(two_device_runs):
    arrays = read_checkpoint(two_device_runs / "float16")
    assert arrays["optimizer/0"] == arrays["loss_scale/step_counter"] == 6


def test_two_hosts_make_the_update_of_one_and_only_the_chief_writes(
    joint_flags, single_device_run, tmp_path, start_two_hosts
):
    for process in start_two_hosts(joint_flags, [tmp_path / "chief", tmp_path / "worker"]):
        stderr = read_remaining_stderr(process)
        assert process.returncode == 0, stderr
        assert stderr.count("on 2 devices (CPU, tensorflow, float32)") == 1

    assert_same_update(tmp_path / "chief", single_device_run)
    assert (tmp_path / "chief/saved_model").exists()
    assert not (tmp_path / "worker").exists()


def test_hosts_stop_when_a_worker_is_killed_and_then_resume(tiny_train_flags, tmp_path, start_two_hosts):
    flags = [*tiny_train_flags, "--freeze=4", "--epochs=1000", "--validation-split=0"]
    chief, worker = start_two_hosts(flags, [tmp_path, tmp_path])
    wait_for_file(tmp_path / "checkpoints/last.safetensors", chief)
    worker.kill()
    assert "restart every host with --resume" in read_remaining_stderr(chief)

    chief, worker = start_two_hosts(["--resume"], [tmp_path, tmp_path])
    assert any(line.startswith("Resuming at step") for line in chief.stderr)
    assert any(line.startswith("Epoch") for line in chief.stderr)
    worker.terminate()
    assert "Saved at step" in read_remaining_stderr(chief)
    assert worker.wait(timeout=60) == 130
