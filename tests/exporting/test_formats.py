"""Behaviour that the LiteRT, ONNX and OpenVINO exports share."""

import shutil
import sys

import numpy as np
import pytest

from modelpack_reid import load
from modelpack_reid.inference.loading import load_model
from modelpack_reid.vision.boxes import compute_iou
from modelpack_reid.vision.images import ImageFile
from tests.fixtures.models import train_run

FORMAT_NAMES = ("litert", "onnx", "openvino")
MIN_COSINE_SIMILARITY = {None: 0.99999, "float16": 0.9999, "int8": 0.97}

PREDICT_AND_SEARCH_WITHOUT_TRAINING_PACKAGES = """
import sys
blocked = "tensorflow keras jax albumentations cv2 scipy matplotlib av pycocotools huggingface_hub onnx tf2onnx nncf"
sys.modules.update(dict.fromkeys(blocked.split()))
from modelpack_reid.cli.main import main

model, image, output = sys.argv[1:]
main(["predict", f"--model={model}", f"--input={image}", f"--output={output}/predict"])
gallery_flag = f"--gallery={output}/predict/embeddings.npz"
sys.exit(main(["search", f"--model={model}", f"--query={image}", gallery_flag, f"--output={output}/search"]))
"""


@pytest.fixture(scope="module")
def converged_run_directory(build_shared, tiny_train_flags):
    """`reid_run_directory` trained for longer on larger crops, and without the SavedModel export."""
    flags = [*tiny_train_flags, "--epochs=20", "--learning-rate=5e-3", "--crop-shape=64x64"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("modelpack_reid.commands.train.job.export_saved_model", lambda run_directory: None)
        return build_shared("converged_run", lambda directory: train_run(directory, flags))


@pytest.mark.parametrize("quantize", MIN_COSINE_SIMILARITY)
@pytest.mark.parametrize("format_name", FORMAT_NAMES)
def test_exported_embedder_matches_run_at_any_batch_size(request, sample_images, export_run, format_name, quantize):
    # In OpenVINO's int8, the cosine similarity is about 0.95 for the briefly trained run, and 0.99 for a converged one.
    needs_convergence = format_name == "openvino" and quantize == "int8"
    run_directory = request.getfixturevalue("converged_run_directory" if needs_convergence else "reid_run_directory")
    trained_model = load_model(run_directory, precision="float32")
    model = load(export_run(run_directory, format_name, quantize), precision="float32")

    embeddings = model.embed(sample_images)

    expected = trained_model.embed(sample_images)
    assert np.ptp(expected, axis=0).max() > 0.05, "The reference embeddings have collapsed."
    assert np.vecdot(embeddings, expected).min() > MIN_COSINE_SIMILARITY[quantize]
    np.testing.assert_allclose(np.linalg.norm(embeddings, axis=1), 1, atol=1e-5)
    for batch_size in (1, 3):
        np.testing.assert_allclose(model.embed(sample_images[:batch_size]), embeddings[:batch_size], atol=1e-4)
    assert model.card.architecture == trained_model.card.architecture
    assert model.card.weights_digest == trained_model.card.weights_digest


@pytest.mark.parametrize("quantize", [None, "int8"])
@pytest.mark.parametrize("format_name", FORMAT_NAMES)
def test_exported_joint_model_matches_run(joint_run_directory, jde_dataset, export_run, format_name, quantize):
    trained_model = load(joint_run_directory)
    model = load(export_run(joint_run_directory, format_name, quantize))

    for frame_name in ("078.png", "079.png"):
        frame = ImageFile(str(jde_dataset / frame_name)).load_image()
        [expected] = trained_model.detect(frame)
        [detections] = model.detect(frame, least_score=0.2, embed=True)

        assert len(expected) >= 3
        ious = compute_iou(expected.boxes[:3, None], detections.boxes)
        matches = detections[ious.argmax(axis=1)]
        assert ious.max(axis=1).min() > 0.7
        np.testing.assert_array_equal(matches.classes, expected.classes[:3])

        # Both models embed the same boxes, because a model this small is sensitive to a shift of a few pixels.
        expected_embeddings = trained_model.embed_boxes(frame, matches.boxes)
        assert np.vecdot(matches.embeddings, expected_embeddings).min() > 0.95


def test_exported_single_class_detector_matches_run(
    joint_run_directory, jde_dataset, small_model_flags, export_run, run_cli, tmp_path
):
    flags = [f"--dataset={jde_dataset}", "--task=detect", "--classes=person", "--frame-shape=96x96"]
    transfer_flags = [f"--weights={joint_run_directory}", "--freeze=4", "--epochs=1"]
    run_cli("train", *small_model_flags, *flags, *transfer_flags, f"--output={tmp_path}")
    frames = ImageFile(str(jde_dataset / "078.png")).load_image()[None, -96:, :96]
    expected = load(tmp_path / "saved_model").compute_outputs("detect", frames)

    for format_name, quantize, tolerance in (("onnx", None, 1e-3), ("litert", "int8", 0.15)):
        outputs = load(export_run(tmp_path, format_name, quantize)).compute_outputs("detect", frames)
        assert np.abs(outputs["scores"] - expected["scores"]).max() < tolerance
        assert not outputs["classes"].any()


@pytest.mark.parametrize(
    ("format_name", "quantize", "tolerance"),
    [("litert", "int8", 0.1), ("onnx", None, 0.02), ("openvino", "float16", 0.1)],
)
def test_exported_classifier_matches_run(
    classifier_run_directory, classification_dataset, export_run, format_name, quantize, tolerance
):
    images = sorted(classification_dataset.glob("test/*/*.png"))

    model = load(export_run(classifier_run_directory, format_name, quantize))

    expected = load(classifier_run_directory).classify(images)
    np.testing.assert_allclose(model.classify(images), expected, atol=tolerance)
    assert model.classes == ("car", "person")


@pytest.mark.parametrize(
    ("format_name", "module"), [("litert", "ai_edge_litert"), ("onnx", "onnxruntime"), ("openvino", "openvino")]
)
def test_missing_runtime_error_names_the_extra(
    reid_run_directory, sample_images, export_run, run_cli_expecting_error, monkeypatch, format_name, module
):
    path = export_run(reid_run_directory, format_name)
    monkeypatch.setitem(sys.modules, module, None)

    export_error = run_cli_expecting_error("export", f"--model={reid_run_directory}", f"--format={format_name}")
    predict_error = run_cli_expecting_error("predict", f"--model={path}", f"--input={sample_images[0]}")

    assert f'".[{format_name}]"' in export_error
    assert f'".[{format_name}]"' in predict_error


@pytest.mark.parametrize("format_name", FORMAT_NAMES)
def test_truncated_export_is_rejected(
    reid_run_directory, sample_images, export_run, tmp_path, run_cli_expecting_error, format_name
):
    source_path = export_run(reid_run_directory, format_name)
    path = tmp_path / source_path.name
    if source_path.is_dir():
        shutil.copytree(source_path, path)
        weights_path = path / "embed.bin"
    else:
        shutil.copy(source_path, path)
        weights_path = path
    weights_path.write_bytes(weights_path.read_bytes()[:100_000])

    message = run_cli_expecting_error(
        "predict", f"--model={path}", f"--input={sample_images[0]}", f"--output={tmp_path / 'output'}"
    )

    assert str(path) in message


@pytest.mark.parametrize("format_name", FORMAT_NAMES)
def test_export_runs_without_training_packages(
    reid_run_directory, sample_images, export_run, run_python, tmp_path, format_name
):
    path = export_run(reid_run_directory, format_name)

    output = run_python(PREDICT_AND_SEARCH_WITHOUT_TRAINING_PACKAGES, path, sample_images[0], tmp_path)

    assert "1 of 1 queries have a match" in output
