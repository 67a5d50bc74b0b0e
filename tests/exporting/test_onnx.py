"""The graph of an ONNX export."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
from tiny_backbone import TINY_CONVOLUTION_COUNT

from modelpack_reid import load
from modelpack_reid.inference.loading import load_model
from modelpack_reid.inference.preprocessing import preprocess_image
from modelpack_reid.inference.runtimes.openvino import get_openvino_core
from modelpack_reid.vision.images import ImageFile


def test_batch_norms_are_folded(reid_run_directory, export_run):
    graph = onnx.load(export_run(reid_run_directory, "onnx")).graph

    op_counts = Counter(node.op_type for node in graph.node)

    assert op_counts["Conv"] == TINY_CONVOLUTION_COUNT
    assert op_counts["BatchNormalization"] == 0
    assert op_counts["Mul"] <= 3  # The input normalisation, the BNNeck and the L2 normalisation.


@pytest.mark.parametrize(
    ("run_fixture", "quantize"),
    [
        ("reid_run_directory", None),
        ("reid_run_directory", "float16"),
        ("reid_run_directory", "int8"),
        ("joint_run_directory", None),
        ("joint_run_directory", "int8"),
        ("classifier_run_directory", None),
    ],
)
def test_openvino_runs_onnx_export(request, export_run, sample_images, jde_dataset, run_fixture, quantize):
    path = export_run(request.getfixturevalue(run_fixture), "onnx", quantize)
    reference_model = load(path)
    architecture = reference_model.card.architecture
    signatures_by_input = dict(zip(("images", "crops"), architecture.signatures, strict=False))
    blank_inputs = {
        input_name: np.zeros((1, *architecture.get_input_shape(signature), 3), np.uint8)
        for input_name, signature in signatures_by_input.items()
    }

    compiled_model = get_openvino_core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})

    assert [model_input.any_name for model_input in compiled_model.inputs] == list(signatures_by_input)
    for input_name, signature in signatures_by_input.items():
        image_source = ImageFile(str(jde_dataset / "078.png")) if signature == "detect" else sample_images[0]
        images = preprocess_image(architecture, signature, image_source.load_image()).image[None]
        outputs = compiled_model(blank_inputs | {input_name: images})
        for output_name, expected in reference_model.runtime.run(signature, images).items():
            relative_error = np.linalg.norm(outputs[output_name] - expected) / max(np.linalg.norm(expected), 1)
            assert relative_error < (0.05 if quantize == "int8" else 1e-3), output_name


def test_joint_export_with_crops_initializer_still_loads(joint_run_directory, jde_dataset, export_run, tmp_path):
    """Release 0.3 gave the `crops` input an empty batch as its default value."""
    path = export_run(joint_run_directory, "onnx")
    legacy_path = tmp_path / "legacy.onnx"
    legacy_model = onnx.load(path)
    legacy_model.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros((0, 32, 32, 3), np.uint8), "crops"))
    onnx.save(legacy_model, legacy_path)

    [actual] = load(legacy_path).detect(jde_dataset / "078.png", embed=True)

    [expected] = load(path).detect(jde_dataset / "078.png", embed=True)
    assert len(expected) >= 3
    np.testing.assert_allclose(actual.boxes, expected.boxes, atol=1e-3)
    np.testing.assert_allclose(actual.embeddings, expected.embeddings, atol=1e-4)


def test_nchw_export_takes_normalized_floats_and_contains_only_the_embedder(joint_run_directory, tmp_path, run_cli):
    run_cli("export", f"--model={joint_run_directory}", "--format=onnx", "--layout=nchw", f"--output={tmp_path}")
    crops = np.random.default_rng(0).integers(0, 256, (3, 32, 32, 3), np.uint8)
    normalized = (crops / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)

    session = onnxruntime.InferenceSession(tmp_path / "model-nchw.onnx")
    [embeddings] = session.run(None, {"images": normalized.transpose(0, 3, 1, 2).astype(np.float32)})

    expected = load_model(joint_run_directory, precision="float32").embed(crops)
    np.testing.assert_allclose(embeddings, expected, atol=1e-4)
    np.testing.assert_allclose(load_model(tmp_path / "model-nchw.onnx").embed(crops), expected, atol=1e-4)
