"""Selection of devices, precision and strategy, with mocked GPUs."""

import json
from unittest.mock import Mock

import pytest
import tensorflow as tf

from modelpack_reid.devices import select_device, select_precision
from modelpack_reid.hosts import Host, get_current_host
from modelpack_reid.training.config import BatchShape
from modelpack_reid.training.distributed import TfDistributeStrategy
from modelpack_reid.training.strategy_factory import choose_gpu_count, create_strategy


@pytest.mark.parametrize(
    ("compute_capability", "cpu_has_bfloat16", "expected"),
    [
        (9, False, "bfloat16"),
        (7, True, "float16"),
        (6, True, "float32"),
        (None, True, "bfloat16"),
        (None, False, "float32"),
    ],
)
def test_default_precision_depends_on_the_device(compute_capability, cpu_has_bfloat16, expected):
    assert select_precision(compute_capability, cpu_has_bfloat16) == expected


@pytest.mark.parametrize(
    ("batch_shapes", "host_count", "gpu_count", "expected"),
    [
        ([BatchShape(64, 256, 128)], 1, 8, 1),
        ([BatchShape(16, 512, 640)], 1, 8, 1),
        ([BatchShape(64, 256, 128), BatchShape(8, 512, 640)], 1, 8, 1),
        ([BatchShape(1024, 256, 128)], 1, 2, 1),
        ([BatchShape(512, 256, 128)], 1, 8, 4),
        ([BatchShape(1024, 256, 128)], 1, 8, 8),
        ([BatchShape(1024, 256, 128)], 1, 6, 4),
        ([BatchShape(1024, 256, 128), BatchShape(4, 512, 640)], 1, 8, 4),
        ([BatchShape(128, 256, 128)], 2, 8, 1),
        ([BatchShape(512, 256, 128)], 2, 8, 2),
    ],
)
def test_default_gpu_count_depends_on_the_batch(batch_shapes, host_count, gpu_count, expected):
    assert choose_gpu_count(batch_shapes, host_count, gpu_count) == expected


@pytest.mark.parametrize(("requires_xla", "batch_size"), [(False, 64), (True, 1024)])
def test_one_of_several_gpus_uses_xla(install_fake_gpus, requires_xla, batch_size):
    install_fake_gpus(8)
    strategy = create_strategy(select_device(), [BatchShape(batch_size, 256, 128)], requires_xla=requires_xla)
    assert str(strategy) == "GPU 0 (Fake 0), tensorflow, bfloat16, XLA"


@pytest.mark.parametrize(
    ("device_name", "local_device_count", "expected_gpu_indices", "expected_implementation"),
    [("auto", 2, [0, 1], "NCCL"), ("gpu:2", 1, [2], "NCCL"), ("cpu", 1, [], "RING")],
)
def test_multi_host_strategy_uses_the_selected_devices_and_nccl_on_gpus(
    install_fake_gpus, monkeypatch, device_name, local_device_count, expected_gpu_indices, expected_implementation
):
    gpus = install_fake_gpus(3, is_initialized=False)
    strategy_class = Mock()
    monkeypatch.setattr(tf.distribute, "MultiWorkerMirroredStrategy", strategy_class)

    TfDistributeStrategy(select_device(device_name), Host(rank=0, count=2), local_device_count)

    assert strategy_class.call_args.kwargs["communication_options"].implementation.name == expected_implementation
    assert gpus.visible_indices == expected_gpu_indices


def test_train_rejects_a_batch_that_the_devices_cannot_divide(tiny_train_flags, tmp_path, run_cli_expecting_error):
    message = run_cli_expecting_error("train", *tiny_train_flags, "--devices=3", f"--output={tmp_path}")
    assert "cannot be divided equally among 3 devices" in message


def test_tf_config_gives_the_host_rank(monkeypatch, run_cli_expecting_error):
    cluster = {"worker": ["127.0.0.1:2", "127.0.0.1:3"], "chief": ["127.0.0.1:1"]}
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": cluster, "task": {"type": "worker", "index": 0}}))
    assert get_current_host() == Host(rank=1, count=3)

    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": cluster, "task": {"type": "worker", "index": 2}}))
    assert "TF_CONFIG is invalid" in run_cli_expecting_error("train")
