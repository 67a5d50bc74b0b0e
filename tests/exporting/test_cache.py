"""The cached conversion that runs a run directory on a CPU."""

import json
import sys
from unittest.mock import Mock

import numpy as np
import pytest

from modelpack_reid import load
from modelpack_reid.exporting import cache

EMBED_AND_REPORT_IMPORTS = """
import sys, modelpack_reid
model_path, image_path = sys.argv[1:]
[embedding] = modelpack_reid.load(model_path).embed(image_path)
print(embedding.tolist())
print("tensorflow" in sys.modules)
"""


def test_cached_conversion_loads_without_tensorflow(reid_run_directory, sample_images, run_python):
    image = sample_images[0]
    [expected] = load(reid_run_directory).embed(image)

    embedding_line, tensorflow_line = run_python(EMBED_AND_REPORT_IMPORTS, reid_run_directory, image).splitlines()

    assert tensorflow_line == "False"
    assert json.loads(embedding_line) == pytest.approx(expected, abs=1e-6)
    [saved_model_embedding] = load(reid_run_directory / "saved_model").embed(image)
    assert expected @ saved_model_embedding > 0.999


@pytest.mark.parametrize(
    ("missing_modules", "expected_library"),
    [([], "openvino"), (["openvino"], "tensorflow")],
)
def test_run_uses_fastest_installed_runtime(
    reid_run_directory, sample_images, monkeypatch, missing_modules, expected_library
):
    for module in missing_modules:
        monkeypatch.setitem(sys.modules, module, None)

    model = load(reid_run_directory, precision="float32")

    assert model.runtime.library == expected_library
    expected = load(reid_run_directory / "saved_model").embed(sample_images)
    np.testing.assert_allclose(model.embed(sample_images), expected, atol=1e-4)


def test_run_falls_back_to_keras_if_cache_is_read_only(reid_run_directory, sample_images, monkeypatch, caplog):
    monkeypatch.setattr(cache, "get_cache_directory", Mock(side_effect=PermissionError("read-only")))

    embeddings = load(reid_run_directory).embed(sample_images)

    assert embeddings.shape == (17, 128)
    assert "Running in Keras" in caplog.text


def test_default_precision_gives_same_embedding_at_any_batch_size(reid_run_directory, sample_images):
    model = load(reid_run_directory)
    expected = model.embed(sample_images)

    for batch_size in (1, 3):
        assert np.vecdot(model.embed(sample_images[:batch_size]), expected[:batch_size]).min() > 0.9999
