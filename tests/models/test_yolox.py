"""YOLOX: its weights from ONNX, its outputs, and a run that starts from them."""

import keras
import numpy as np
import onnxruntime
import pytest

from modelpack_reid import load
from modelpack_reid.errors import UserError
from modelpack_reid.exporting.formats.keras import write_model
from modelpack_reid.inference.model_card import ModelCard
from modelpack_reid.models.coco import COCO_CLASSES
from modelpack_reid.models.config import Architecture
from modelpack_reid.models.network import Network
from modelpack_reid.models.pretrained import load_pretrained_weights, rebuild_batch_norms
from modelpack_reid.models.types import ForwardOptions
from tests.fixtures.training import create_plan_from_flags
from tests.fixtures.yolox_file import IMAGE_SIZE, write_yolox_file

FRAME_SHAPE = (IMAGE_SIZE, IMAGE_SIZE)
IMAGES = np.random.default_rng(0).integers(0, 256, (1, *FRAME_SHAPE, 3), np.uint8)


@pytest.fixture(scope="module")
def nano_path(tmp_path_factory):
    return write_yolox_file(tmp_path_factory.mktemp("yolox") / "nano.onnx")


def run_source_model(path):
    """Return the file's `[cells, 85]` output for `IMAGES`."""
    images = IMAGES[..., ::-1].transpose(0, 3, 1, 2).astype(np.float32)
    [[cells]] = onnxruntime.InferenceSession(path).run(None, {"images": images})
    return cells


def load_detector(path, backbone="yolox_nano", classes=COCO_CLASSES):
    network = Network(Architecture(backbone, frame_shape=FRAME_SHAPE, classes=classes))
    load_pretrained_weights(network, path)
    return network


@pytest.mark.parametrize(("backbone", "stem_channels"), [("yolox_nano", 16), ("yolox_s", 32)])
def test_outputs_match_the_source_file(tmp_path, backbone, stem_channels):
    path = write_yolox_file(tmp_path / "model.onnx", stem_channels, is_separable=backbone == "yolox_nano")
    source_cells = run_source_model(path)

    outputs = load_detector(path, backbone).infer("detect", IMAGES, ForwardOptions())

    grid = np.array([(x, y, stride) for stride in (8, 16, 32) for y, x in np.ndindex((IMAGE_SIZE // stride,) * 2)])
    centers = (source_cells[:, :2] + grid[:, :2]) * grid[:, 2:]
    half_sizes = np.exp(source_cells[:, 2:4]) * grid[:, 2:] / 2
    np.testing.assert_allclose(outputs["boxes"][0], np.hstack([centers - half_sizes, centers + half_sizes]), atol=0.02)
    np.testing.assert_allclose(outputs["scores"][0], source_cells[:, 4] * source_cells[:, 5:].max(axis=1), atol=5e-4)


def test_rebuilding_batch_norms_changes_the_statistics_and_no_output(nano_path):
    network = load_detector(nano_path)
    expected_boxes = network.infer("detect", IMAGES, ForwardOptions())["boxes"]

    rebuild_batch_norms(network, {"frames": IMAGES})

    assert np.all(network.get_named_variables()["dark3.0.pconv.bn/mean"].numpy() != 0)
    np.testing.assert_allclose(network.infer("detect", IMAGES, ForwardOptions())["boxes"], expected_boxes, atol=0.01)


def test_classes_with_the_same_name_keep_their_weights(nano_path):
    network = load_detector(nano_path, classes=("Traffic_Light", "platelet", "pedestrian"))

    logits = network.infer_raw("detect", IMAGES, ForwardOptions())["class_logits"][0]

    probabilities = keras.ops.sigmoid(logits).numpy()
    np.testing.assert_allclose(probabilities[:, [0, 2]], run_source_model(nano_path)[:, [5 + 9, 5 + 0]], atol=5e-4)
    assert probabilities[:, 1] == pytest.approx(0.88, abs=0.01)


def test_trained_objectness_is_the_logit_of_the_inference_score(nano_path):
    network = load_detector(nano_path, classes=("person",))

    outputs = network({"frames": IMAGES}, options=ForwardOptions(), freeze_backbone_statistics=True)

    assert outputs.keys() == {"boxes", "objectness"}
    expected_scores = network.infer("detect", IMAGES, ForwardOptions())["scores"]
    np.testing.assert_allclose(keras.ops.sigmoid(outputs["objectness"]), expected_scores, atol=1e-5)


def test_keras_export_matches_the_network(nano_path, tmp_path):
    network = load_detector(nano_path, classes=("person", "car"))

    write_model(network, ModelCard(network.architecture, "cosine"), tmp_path / "model.keras", {})

    boxes = keras.saving.load_model(tmp_path / "model.keras")(IMAGES)["boxes"]
    np.testing.assert_allclose(boxes, network.infer("detect", IMAGES, ForwardOptions())["boxes"], atol=0.01)


def test_joint_run_starts_from_the_file_and_exports(nano_path, jde_dataset, tmp_path, run_cli):
    flags = ("--frame-shape=64x64", "--crop-shape=32x32", "--batch-size=16", "--joint-frames=16", "--freeze=4")
    hardware_flags = ("--convolution=direct", "--precision=float32")
    source_flags = (f"--dataset={jde_dataset}", f"--weights={nano_path}")

    output = run_cli("train", *source_flags, *flags, *hardware_flags, "--epochs=1", f"--output={tmp_path / 'run'}")

    assert "Pretrained classes: person, car" in output.err
    model = load(tmp_path / "run" / "saved_model")
    assert model.card.architecture.backbone == "yolox_nano"
    assert model.embed(IMAGES[0]).shape == (1, 256)


def test_unsuitable_file_is_rejected(nano_path, jde_dataset, tmp_path):
    def create_plan(weights_path, *flags):
        create_plan_from_flags(f"--dataset={jde_dataset}", f"--weights={weights_path}", *flags)

    with pytest.raises(UserError, match="holds yolox_nano, not resnet18"):
        create_plan(nano_path, "--backbone=resnet18")
    with pytest.raises(UserError, match=r"YOLOX of width 0\.125"):
        create_plan(write_yolox_file(tmp_path / "narrow.onnx", stem_channels=8))

    (tmp_path / "truncated.onnx").write_bytes(nano_path.read_bytes()[:1000])
    with pytest.raises(UserError, match="is truncated"):
        create_plan(tmp_path / "truncated.onnx")
    (tmp_path / "empty.onnx").touch()
    with pytest.raises(UserError, match="expected 83 convolutions"):
        create_plan(tmp_path / "empty.onnx")
