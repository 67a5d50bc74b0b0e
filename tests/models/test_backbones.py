"""The shipped backbones, and a transformer-like one that is defined only by a class and a `BackboneSpec`."""

import numpy as np
import pytest
from keras import ops
from safetensors.numpy import save_file

from modelpack_reid.errors import UserError
from modelpack_reid.models.backbones.base import Backbone, create_backbone
from modelpack_reid.models.backbones.registry import BACKBONES, BackboneSpec
from modelpack_reid.models.config import Architecture
from modelpack_reid.models.heads.linear import Linear
from modelpack_reid.models.network import Network
from modelpack_reid.models.pretrained import load_pretrained_weights
from modelpack_reid.models.types import ForwardOptions, ParameterGroup

IMAGES = np.zeros((1, 64, 32, 3), np.uint8)
PATCH_SIZE = 16
TOKEN_DIM = 4


class PatchBackbone(Backbone):
    """Has one feature map, no batch norm, and pools by taking the first token."""

    def __init__(self, spec):
        super().__init__(spec, feature_channels=[TOKEN_DIM])
        self.patch_embedding = Linear("patch_embed", 3, TOKEN_DIM)
        self.block = Linear("blocks.0", TOKEN_DIM, TOKEN_DIM)

    def compute_feature_maps(self, x, options, last_stride):
        return [self.block(self.patch_embedding(ops.average_pool(x, PATCH_SIZE)))]

    def compute_pooled_features(self, images, options, last_stride, pool):
        [tokens] = self(images, options=options)
        return tokens[:, 0, 0]


@pytest.fixture
def patch_backbone(monkeypatch):
    """Register `PatchBackbone`, and return its name."""
    spec = BackboneSpec(
        builder=f"{__name__}:PatchBackbone",
        pretrained_weights={},
        weight_converter=lambda arrays: {name.replace(":", "/"): array for name, array in arrays.items()},
        pixel_mean=(100, 100, 100),
        pixel_std=(50, 50, 50),
        feature_strides=(PATCH_SIZE,),
        pooled_channels=TOKEN_DIM,
        pyramid_channels=8,
        stage_patterns=("patch_embed", r"blocks\.0"),
        norm_parameter_pattern=".*/bias",
    )
    monkeypatch.setitem(BACKBONES, "patches", spec)
    return "patches"


def get_paths(variables):
    return {variable.path for variable in variables}


@pytest.mark.parametrize(
    ("name", "published_parameter_count"),
    [("resnet50", 23_508_032), ("resnet18", 11_176_512), ("mobilenet", 2_223_872)],
)
def test_backbone_has_published_size_and_matches_its_spec(name, published_parameter_count):
    backbone = create_backbone(name)
    assert sum(np.prod(variable.shape) for variable in backbone.trainable_variables) == published_parameter_count
    assert len(backbone.get_named_variables()) == len(backbone.variables)

    for last_stride, expected_heights in ((1, [16, 8, 4, 4]), (2, [16, 8, 4, 2])):
        feature_maps = backbone(IMAGES, options=ForwardOptions(), last_stride=last_stride)
        assert [feature_map.shape[1] for feature_map in feature_maps] == expected_heights
        assert tuple(feature_map.shape[3] for feature_map in feature_maps) == backbone.feature_channels
    assert backbone.spec.feature_strides == (4, 8, 16, 32)

    # The spec's patterns are checked against the structure that the builder made.
    stage_paths = [
        get_paths(variable for block in blocks for variable in block.variables) for blocks in backbone.stages
    ]
    trainable_paths = get_paths(backbone.trainable_variables) - get_paths(backbone.stem.variables)
    for stage_count in (1, 2, 3):
        backbone.freeze(stage_count)
        assert get_paths(backbone.trainable_variables) == trainable_paths.difference(*stage_paths[:stage_count])
    backbone.freeze(4)
    assert not backbone.trainable_variables

    backbone.freeze(1, freeze_spatial_kernels=True)
    kernel_sizes = {variable.shape[0] for variable in backbone.trainable_variables if variable.ndim == 4}
    assert kernel_sizes == {1}


def test_freezing_spatial_kernels_keeps_batch_norms_and_pointwise_kernels_trainable():
    backbone = create_backbone("resnet50")

    backbone.freeze(3, freeze_spatial_kernels=True)

    trainable_paths = {path for path in get_paths(backbone.trainable_variables) if path.startswith("layer4.1")}
    norm_paths = {f"layer4.1.bn{position}/{weight}" for position in (1, 2, 3) for weight in ("scale", "offset")}
    assert trainable_paths == {"layer4.1.conv1/kernel", "layer4.1.conv3/kernel", *norm_paths}


def test_spec_controls_weight_conversion_normalization_and_pooling(patch_backbone, tmp_path):
    network = Network(Architecture(patch_backbone, crop_shape=(32, 32), embedding_dim=TOKEN_DIM))
    checkpoint = {
        "patch_embed:kernel": np.eye(3, TOKEN_DIM, dtype=np.float32),
        "patch_embed:bias": np.zeros(TOKEN_DIM, np.float32),
        "blocks.0:kernel": np.eye(TOKEN_DIM, dtype=np.float32),
        "blocks.0:bias": np.zeros(TOKEN_DIM, np.float32),
    }
    save_file(checkpoint, tmp_path / "model.safetensors")
    crops = np.zeros((1, 32, 32, 3), np.uint8)
    crops[:, :PATCH_SIZE, :PATCH_SIZE] = (130, 140, 100)

    load_pretrained_weights(network, tmp_path / "model.safetensors")

    np.testing.assert_allclose(network.embed(crops, ForwardOptions()), [[0.6, 0.8, 0, 0]], atol=1e-5)


def test_spec_controls_freezing_and_parameter_groups(patch_backbone):
    network = Network(Architecture(patch_backbone, crop_shape=(32, 32), embedding_dim=TOKEN_DIM))

    network.backbone.freeze(1, freeze_spatial_kernels=True)

    assert {group: get_paths(variables) for group, variables in network.get_parameter_groups().items()} == {
        ParameterGroup.BACKBONE: {"blocks.0/kernel"},
        ParameterGroup.BACKBONE_NORM: {"blocks.0/bias"},
        ParameterGroup.HEAD: {"embedding.neck/scale"},
    }


def test_detection_rejects_backbone_without_pyramid_strides(patch_backbone):
    with pytest.raises(UserError, match=r"strides \(8, 16, 32\)"):
        Network(Architecture(patch_backbone, frame_shape=(64, 64), classes=("person",)))


@pytest.mark.parametrize(
    ("name", "source_parameter_count"),
    [("resnet50_ibn_a", 23_508_032), ("osnet_x0_25", 134_792), ("dinov2_small", 22_055_808)],
)
def test_further_backbone_has_the_size_of_its_source_and_serves_detection(name, source_parameter_count):
    backbone = create_backbone(name)
    assert sum(np.prod(variable.shape) for variable in backbone.trainable_variables) == source_parameter_count
    assert len(backbone.get_named_variables()) == len(backbone.variables)

    feature_maps = backbone(IMAGES, options=ForwardOptions())
    assert tuple(64 // feature_map.shape[1] for feature_map in feature_maps) == backbone.spec.feature_strides
    assert tuple(feature_map.shape[3] for feature_map in feature_maps) == backbone.feature_channels

    backbone.freeze(4)
    assert not backbone.trainable_variables
