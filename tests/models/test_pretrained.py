"""Loading initial weights from files in PyTorch's layout."""

import numpy as np
import pytest
from safetensors.numpy import save_file

from modelpack_reid.errors import UserError
from modelpack_reid.models.config import Architecture
from modelpack_reid.models.network import Network
from modelpack_reid.models.pretrained import load_pretrained_weights
from modelpack_reid.models.weight_sources import resolve_weights_file
from modelpack_reid.models.weights import get_variable_values, write_safetensors
from tests.fixtures.checkpoints import PYTORCH_WEIGHT_NAMES


def build_embedder(backbone):
    return Network(Architecture(backbone, crop_shape=(64, 32), embedding_dim=128))


def write_pytorch_checkpoint(network, path, prefix=""):
    """Write random weights for the network's backbone with PyTorch's names and layouts, and return them."""
    generator = np.random.default_rng(0)
    state_dict = {}
    for variable in network.backbone.variables:
        layer_name, weight_name = variable.path.split("/")
        shape = variable.shape
        if weight_name == "kernel":
            height, width, in_channels, out_channels = shape
            shape = (out_channels, in_channels, height, width)
        state_dict[f"{prefix}{layer_name}.{PYTORCH_WEIGHT_NAMES[weight_name]}"] = generator.random(shape, np.float32)
    save_file(state_dict, path)
    return state_dict


@pytest.mark.parametrize("prefix", ["", "model.backbone.conv_encoder.model."], ids=["timm", "detr"])
def test_pytorch_checkpoint_loads_with_transposed_kernels(tmp_path, prefix):
    network = build_embedder("resnet_tiny")
    state_dict = write_pytorch_checkpoint(network, tmp_path / "model.safetensors", prefix)

    load_pretrained_weights(network, resolve_weights_file(str(tmp_path), "resnet_tiny"))

    kernel = network.get_named_variables()["conv1/kernel"]
    assert kernel[1, 2, 0, 5] == state_dict[f"{prefix}conv1.weight"][5, 0, 1, 2]


@pytest.mark.parametrize(
    ("backbone", "expected_cause"), [("mobilenet", "is missing"), ("resnet18", "expected the shape")]
)
def test_checkpoint_of_another_backbone_is_rejected(tmp_path, backbone, expected_cause):
    path = tmp_path / "model.safetensors"
    write_pytorch_checkpoint(build_embedder("resnet_tiny"), path)

    with pytest.raises(UserError, match=f"{expected_cause}.*--backbone={backbone}"):
        load_pretrained_weights(build_embedder(backbone), path)


def test_unavailable_weights_keyword_names_compatible_backbone():
    with pytest.raises(UserError, match=r"--backbone=resnet50\|yolox_s\|yolox_nano, or --weights=imagenet"):
        resolve_weights_file("coco", "resnet18")


def test_pyramid_keeps_its_levels_when_a_finer_one_is_added(tmp_path):
    source, network = (
        Network(Architecture("resnet_tiny", frame_shape=(64, 64), classes=("person",), finest_stride=stride))
        for stride in (8, 4)
    )
    source_values = get_variable_values(source.get_named_variables())
    write_safetensors(tmp_path / "run.safetensors", source_values, {})

    load_pretrained_weights(network, tmp_path / "run.safetensors")

    for name in ("pyramid.8.lateral/kernel", "pyramid.tower1/kernel"):
        np.testing.assert_array_equal(network.get_named_variables()[name].numpy(), source_values[name])
