"""Fixed batch sizes, which keep XLA and cuDNN from recompiling."""

import numpy as np
import pytest

from modelpack_reid import load
from modelpack_reid.devices import Device
from modelpack_reid.inference.batching import fix_batch_sizes
from modelpack_reid.inference.loading import load_run_network
from modelpack_reid.inference.runtimes import keras_network
from modelpack_reid.inference.runtimes.savedmodel import SavedModelRuntime


@pytest.mark.parametrize(("shape", "small_size", "full_size"), [((32, 32), 8, 64), ((576, 960), 1, 2)])
def test_fix_batch_sizes_warms_up_two_sizes_and_preserves_rows(shape, small_size, full_size):
    batch_sizes = []

    def read_first_pixels(images):
        batch_sizes.append(len(images))
        return {"pixels": images[:, 0, 0, 0]}

    run_batch = fix_batch_sizes(read_first_pixels, shape)
    assert batch_sizes == [small_size, full_size]

    for image_count in (1, 3, full_size, 2 * full_size + 1):
        indices = np.arange(image_count, dtype=np.uint8)
        images = np.broadcast_to(indices[:, None, None, None], (image_count, *shape, 3))
        assert run_batch(images)["pixels"].tolist() == indices.tolist()
    assert set(batch_sizes) == {small_size, full_size}


@pytest.mark.parametrize("runtime_name", ["keras", "savedmodel"])
def test_gpu_runtime_uses_no_new_batch_size_after_first_call(
    reid_run_directory, install_fake_gpus, monkeypatch, runtime_name
):
    batch_sizes = set()

    def record_batch_size(images):
        batch_sizes.add(len(images))
        return {"embeddings": np.zeros((len(images), 128))}

    install_fake_gpus(1)
    monkeypatch.setattr(keras_network, "compile_function", lambda *_: record_batch_size)
    monkeypatch.setattr(SavedModelRuntime, "call_signature", lambda self, signature, images: record_batch_size(images))
    if runtime_name == "keras":
        runtime = keras_network.KerasRuntime(load_run_network(reid_run_directory), Device(is_gpu=True, use_xla=True))
    else:
        runtime = load(reid_run_directory / "saved_model").runtime

    runtime.run("embed", np.zeros((1, 32, 32, 3), np.uint8))
    assert batch_sizes == {8, 64}

    for image_count in range(2, 70):
        outputs = runtime.run("embed", np.zeros((image_count, 32, 32, 3), np.uint8))
        assert len(outputs["embeddings"]) == image_count
    assert batch_sizes == {8, 64}
