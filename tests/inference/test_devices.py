"""Device selection and placement, on mock GPUs, and the log line that reports them."""

import logging

import keras
import numpy as np
import pytest

import modelpack_reid
from modelpack_reid import UserError, devices, load
from modelpack_reid.devices import select_device

RECORD_CONVERSION_DEVICES = """
import os, sys
import tensorflow as tf
import modelpack_reid
from modelpack_reid.exporting import convert
from modelpack_reid.inference.runtimes.keras_network import KerasRuntime, compile_function

run_directory, output_directory = sys.argv[1:]
os.environ["XDG_CACHE_HOME"] = f"{output_directory}/cache"
[cpu] = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)

class RecordingRuntime(KerasRuntime):
    def __init__(self, network, device):
        super().__init__(network, device)
        output = compile_function(lambda images: images + 1, network, device)(tf.zeros(1))
        tensors = [output, *(variable.value for variable in network.variables)]
        print(*{tensor.device.partition("device:")[2] for tensor in tensors})

convert.KerasRuntime = RecordingRuntime
with tf.device("CPU:1"):
    modelpack_reid.export(model=run_directory, output=f"{output_directory}/export")
    modelpack_reid.load(run_directory, device="cpu")
"""


@pytest.fixture
def device_scopes(monkeypatch):
    """The names of the Keras device scopes that the test creates, in order."""
    names = []
    create_scope = keras.device

    def record_scope(name):
        names.append(name)
        return create_scope(name)

    monkeypatch.setattr(keras, "device", record_scope)
    return names


def filter_device_lines(lines):
    return [line for line in lines if " on CPU" in line or " on GPU" in line]


def test_one_process_runs_models_on_different_devices(
    reid_run_directory, sample_images, install_fake_gpus, device_scopes, caplog
):
    install_fake_gpus(2)
    expected_scopes = {"cpu": "cpu:0", "gpu:1": "gpu:1", "auto": "gpu:0"}

    models = {device: load(reid_run_directory / "saved_model", device=device) for device in expected_scopes}

    assert device_scopes == list(expected_scopes.values())
    assert filter_device_lines(caplog.messages) == [
        f"Running the embedder on {name}, tensorflow, float32." for name in ("CPU", "GPU 1 (Fake 1)", "GPU 0 (Fake 0)")
    ]
    expected_embeddings = models["cpu"].embed(sample_images)
    for device, model in models.items():
        device_scopes.clear()
        np.testing.assert_allclose(model.embed(sample_images), expected_embeddings, atol=1e-5)
        assert set(device_scopes) == {expected_scopes[device]}


def test_train_uses_cpu_of_gpu_host_after_tensorflow_has_initialized(
    tiny_train_flags, tmp_path, install_fake_gpus, device_scopes, run_cli
):
    install_fake_gpus(2)

    output = run_cli("train", *tiny_train_flags, "--freeze=4", "--epochs=1", f"--output={tmp_path}")

    expected_line = "resnet_tiny on CPU, tensorflow, float32: 1 epoch of 4 steps."
    assert filter_device_lines(output.err.splitlines()) == [expected_line]
    assert set(device_scopes) == {"cpu:0"}


@pytest.mark.parametrize(("device", "expected_gpus", "expected_scope"), [("cpu", [], "cpu:0"), ("gpu:1", [1], "gpu:0")])
def test_only_single_command_process_hides_unused_gpus(
    install_fake_gpus, device_scopes, monkeypatch, device, expected_gpus, expected_scope
):
    gpu_state = install_fake_gpus(2, is_initialized=False)
    select_device(device)
    assert gpu_state.visible_indices == [0, 1]

    monkeypatch.setattr(devices, "_is_single_command_process", False)  # Restores the value after the test.
    devices.declare_single_command_process()
    select_device(device).activate()

    assert gpu_state.visible_indices == expected_gpus
    assert device_scopes == [expected_scope]


def test_out_of_range_gpu_index_lists_available_gpus(install_fake_gpus):
    install_fake_gpus(2)

    with pytest.raises(UserError, match="Use one of gpu:0, gpu:1, or cpu"):
        select_device("gpu:2")


def test_conversion_and_verification_ignore_default_device(reid_run_directory, run_python, tmp_path):
    """A second logical CPU replaces the GPU on which TensorFlow would otherwise place every operation."""
    output = run_python(RECORD_CONVERSION_DEVICES, reid_run_directory, tmp_path)

    assert output.splitlines() == ["CPU:0", "CPU:0"]


@pytest.mark.parametrize("relative_path", [".", "saved_model"])
def test_driver_without_cuda_libraries_warns_with_install_command(
    reid_run_directory, install_fake_gpus, caplog, monkeypatch, relative_path
):
    install_fake_gpus(0)
    path = reid_run_directory / relative_path

    load(path)
    assert caplog.text.count('pip install "tensorflow[and-cuda]"') == 1
    with pytest.raises(UserError, match="and-cuda"):
        load(path, device="gpu")

    caplog.clear()
    load(path, device="cpu")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    load(path)
    assert all(record.levelno < logging.WARNING for record in caplog.records)


@pytest.mark.parametrize(
    ("format_name", "quantize", "expected_runtime"),
    [(None, None, "openvino, float32"), ("onnx", None, "onnxruntime, float32"), ("litert", "int8", "litert, int8")],
)
def test_load_logs_runtime(reid_run_directory, export_run, caplog, format_name, quantize, expected_runtime):
    path = export_run(reid_run_directory, format_name, quantize) if format_name else reid_run_directory
    caplog.clear()

    load(path, device="cpu", precision="float32")

    assert filter_device_lines(caplog.messages) == [f"Running the embedder on CPU, {expected_runtime}."]


@pytest.mark.parametrize(
    "command_line",
    [
        "predict --input={dataset}/0000",
        "search --query={dataset}/0000 --gallery={dataset}/0001",
        "evaluate --dataset={dataset}",
        "clean --dataset={dataset} --detector=none --threshold=0.5",
        "count --input={dataset} --detector=none --threshold=0.5",
    ],
    ids=["predict", "search", "evaluate", "clean", "count"],
)
def test_command_logs_runtime_once(reid_dataset, write_mean_color_embedder, tmp_path, run_cli, command_line):
    model_path = write_mean_color_embedder(tmp_path / "mean_color.onnx", ["batch", 3, 16, 8])
    arguments = [argument.format(dataset=reid_dataset) for argument in command_line.split()]

    output = run_cli(*arguments, f"--model={model_path}", "--normalization=imagenet", f"--output={tmp_path / 'output'}")

    assert filter_device_lines(output.err.splitlines()) == ["Running the embedder on CPU, onnxruntime, float32."]


def test_export_logs_cpu_on_gpu_host(reid_run_directory, tmp_path, install_fake_gpus, caplog):
    install_fake_gpus(1)

    modelpack_reid.export(model=reid_run_directory, output=tmp_path / "export")

    assert filter_device_lines(caplog.messages) == ["Converting and verifying on CPU, tensorflow, float32."]
