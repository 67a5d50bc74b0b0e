"""Recognising, running and fine-tuning the checkpoints of torchreid, fast-reid and Bag of Tricks."""

from dataclasses import replace

import numpy as np
import pytest

from modelpack_reid.errors import UserError
from modelpack_reid.inference.loading import load_model, open_network_source
from modelpack_reid.inference.model_card import ModelCard
from modelpack_reid.models.backbones.base import create_backbone
from modelpack_reid.models.backbones.registry import BACKBONES
from modelpack_reid.models.config import Architecture
from modelpack_reid.models.heads.pooling import apply_average_pooling
from modelpack_reid.models.reid_checkpoints import read_reid_checkpoint
from modelpack_reid.models.types import ForwardOptions
from tests.fixtures.checkpoints import create_batch_norm_state, create_state_dict, write_pytorch_file
from tests.fixtures.training import read_checkpoint

CHANNELS = BACKBONES["resnet_tiny"].pooled_channels
CROPS = np.random.default_rng(0).integers(0, 256, (2, 64, 32, 3), np.uint8)
VECTOR = np.zeros(16, np.float32)
RESNET50 = Architecture("resnet50", crop_shape=(256, 128), embedding_dim=16)


@pytest.fixture
def backbone(monkeypatch):
    """A backbone with the keys of ResNet18, which that name then builds."""
    monkeypatch.setitem(BACKBONES, "resnet18", BACKBONES["resnet_tiny"])
    return create_backbone("resnet18")


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("layer1.0.conv3.weight classifier.weight", replace(RESNET50, embedding_dim=2048, neck="none", last_stride=2)),
        ("module.layer1.0.conv3.weight module.fc.1.weight", replace(RESNET50, neck="fc")),
        ("conv1.conv.weight fc.1.weight", replace(RESNET50, backbone="osnet_x0_25", neck="fc")),
        ("base.layer1.0.conv3.weight bottleneck.weight", replace(RESNET50, stem="linear")),
        ("base.layer1.0.bn1.IN.weight bottleneck.weight", replace(RESNET50, backbone="resnet50_ibn_a")),
        ("backbone.layer1.0.conv3.weight heads.bnneck.weight", replace(RESNET50, stem="ceil")),
        (
            "backbone.layer1.0.conv3.weight backbone.NL_2.0.g.bias heads.bottleneck.0.weight heads.pool_layer.p",
            replace(RESNET50, crop_shape=(384, 128), pooling="gem", stem="ceil", non_local=True),
        ),
    ],
)
def test_architecture_is_recognized_from_the_keys(tmp_path, keys, expected):
    path = write_pytorch_file(tmp_path / "model.pth", dict.fromkeys(keys.split(), VECTOR))

    assert read_reid_checkpoint(path).architecture == expected


def test_torchreid_checkpoint_applies_its_fc_layer(backbone, tmp_path):
    rng = np.random.default_rng(0)
    kernel = rng.normal(size=(128, CHANNELS)).astype("float32")
    bias = rng.normal(size=128).astype("float32")
    head = {"fc.0.weight": kernel, "fc.0.bias": bias, **create_batch_norm_state("fc.1", 128), "classifier.bias": VECTOR}
    path = write_pytorch_file(tmp_path / "model.pth", {"state_dict": create_state_dict(backbone) | head}, is_zip=False)

    embeddings = load_model(path, crop_shape=(64, 32), precision="float32").embed(CROPS)

    features = np.asarray(backbone.compute_pooled_features(CROPS, ForwardOptions(), 1, apply_average_pooling))
    expected = np.maximum(2 * (features @ kernel.T + bias - 1) + 0.5, 0)
    np.testing.assert_allclose(embeddings, expected / np.linalg.norm(expected, axis=1, keepdims=True), atol=1e-4)


def test_mismatch_names_the_missing_unexpected_and_reshaped_keys(backbone, tmp_path):
    state_dict = create_state_dict(backbone, "base.") | {"base.se.fc.weight": VECTOR, "base.bn1.bias": VECTOR}
    del state_dict["base.layer2.0.bn1.running_var"]
    path = write_pytorch_file(tmp_path / "model.pth", state_dict)

    with pytest.raises(UserError) as error:
        load_model(path)

    assert "Missing keys (1): base.layer2.0.bn1.running_var." in str(error.value)
    assert "Unexpected keys (1): base.se.fc.weight." in str(error.value)
    assert "another shape (1): base.bn1.bias." in str(error.value)


@pytest.mark.parametrize(
    ("state_dict", "expected_message"),
    [
        ({"features.0.weight": VECTOR}, "not a supported checkpoint.*features.0.weight"),
        ({"layer1.0.conv1.weight": VECTOR + np.nan}, "non-finite values in layer1.0.conv1.weight"),
        ({"pixel_mean": VECTOR[:3]}, "Only ImageNet's"),
    ],
)
def test_unusable_checkpoint_is_rejected(tmp_path, state_dict, expected_message):
    with pytest.raises(UserError, match=expected_message):
        open_network_source(write_pytorch_file(tmp_path / "model.pth", state_dict))


def test_digest_depends_on_the_crop_shape(tmp_path):
    path = write_pytorch_file(tmp_path / "model.pth", {"layer1.0.conv1.weight": VECTOR})

    digests = [open_network_source(path, shape).card.weights_digest for shape in (None, (256, 128), (128, 64))]

    assert digests[0] == digests[1] != digests[2]


def test_fine_tuning_adopts_the_architecture_and_resumes_without_the_file(
    backbone, reid_dataset, no_export_train_flags, tmp_path, run_cli
):
    state_dict = create_state_dict(backbone, "backbone.") | create_batch_norm_state("heads.bottleneck.0", CHANNELS)
    path = write_pytorch_file(tmp_path / "model.pth", {"model": state_dict | {"heads.pool_layer.p": np.float32([2])}})
    run_directory = tmp_path / "run"
    flags = [f"--dataset={reid_dataset}", "--crop-shape=32x32", "--freeze=4", "--batch-size=32", "--convolution=direct"]

    run_cli("train", *flags, f"--weights={path}", "--epochs=1", f"--output={run_directory}")
    path.unlink()
    run_cli("train", "--resume", "--epochs=2", f"--output={run_directory}")

    expected = Architecture("resnet18", (32, 32), CHANNELS, pooling="gem", stem="ceil")
    assert ModelCard.read(run_directory).architecture == expected
    weights = read_checkpoint(run_directory)
    np.testing.assert_array_equal(weights["conv1/kernel"], backbone.get_named_variables()["conv1/kernel"])
    assert 0 < abs(weights["pooling/exponent"].item() - 2) < 0.1
    np.testing.assert_allclose(weights["embedding.neck/scale"], 4, atol=0.1)
