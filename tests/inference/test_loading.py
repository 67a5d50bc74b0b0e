"""Loading run directories and third-party ONNX embedders."""

import numpy as np
import pytest

from modelpack_reid import UserError, load
from modelpack_reid.inference.loading import load_model


def test_load_model_runs_a_run_directory_in_keras_without_caching(
    reid_run_directory, sample_images, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    model = load_model(reid_run_directory, precision="float32")

    assert model.runtime.library == "tensorflow"
    assert str(model) == str(reid_run_directory)
    expected = load_model(reid_run_directory / "saved_model").embed(sample_images)
    np.testing.assert_allclose(model.embed(sample_images), expected, atol=1e-4)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("input_shape", [["batch", 3, "height", "width"], [1, 3, 16, 8], [4, 16, 8, 3]])
@pytest.mark.parametrize(
    ("normalization", "expected_channels"),
    [
        ("none", (255, 102, 0)),
        ("imagenet", (0.515 / 0.229, -0.056 / 0.224, -0.406 / 0.225)),
        ("0.5/0.5", (1, -0.2, -1)),
        ("127.5,127.5,127.5/127.5,127.5,127.5", (1, -0.2, -1)),
        ((0.5, (0.5, 0.5, 0.25)), (1, -0.2, -2)),
    ],
)
def test_external_embedder_receives_its_layout_and_normalization(
    tmp_path, write_mean_color_embedder, input_shape, normalization, expected_channels
):
    path = write_mean_color_embedder(tmp_path / "embedder.onnx", input_shape)
    model = load(path, crop_shape=(16, 8), normalization=normalization)
    image = np.full((30, 11, 3), (255, 102, 0), np.uint8)

    embeddings = model.embed([image] * 5)

    expected_embedding = expected_channels / np.linalg.norm(expected_channels)
    np.testing.assert_allclose(embeddings, [expected_embedding] * 5, atol=1e-4)


def test_load_errors_name_the_cause(reid_run_directory, tmp_path, write_mean_color_embedder):
    external_path = write_mean_color_embedder(tmp_path / "embedder.onnx", [1, 3, 16, 8])
    (tmp_path / "text.onnx").write_text("plain text")
    cases = [
        (external_path, {}, "--normalization"),
        (external_path, {"crop_shape": "32x8", "normalization": "unit"}, "takes images of 16x8"),
        (external_path, {"normalization": "0.5/0"}, "MEAN/STD"),
        (external_path, {"device": "gpu"}, "runs on the CPU"),
        (reid_run_directory, {"crop_shape": "32x32"}, "describes its own input"),
        (tmp_path / "text.onnx", {}, "not a model"),
        (tmp_path / "missing", {}, "does not exist"),
        (tmp_path, {}, "not a run directory"),
    ]

    for path, options, expected_message in cases:
        with pytest.raises(UserError, match=expected_message):
            load(path, **options)
