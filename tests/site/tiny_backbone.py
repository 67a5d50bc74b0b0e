"""Backbones for tests, whose tracing and conversion time is proportional to the layer count.

`resnet_tiny` is a narrow ResNet10, `ibn_tiny` has instance norms too, and `vit_tiny` has two transformer blocks.
"""

TINY_BACKBONE = "resnet_tiny"
TINY_CONVOLUTION_COUNT = 12
TINY_BASE_CHANNELS = 24
TINY_FEATURE_CHANNELS = 8 * TINY_BASE_CHANNELS


def build_tiny_resnet(spec, use_ibn=False):
    from modelpack_reid.models.backbones.resnet import build_resnet

    return build_resnet(
        spec, block_counts=(1, 1, 1, 1), kernel_sizes=(3, 3), base_channels=TINY_BASE_CHANNELS, use_ibn=use_ibn
    )


def build_tiny_ibn_resnet(spec):
    return build_tiny_resnet(spec, use_ibn=True)


def register_tiny_backbone():
    """Add the backbones to `BACKBONES`. They have the layer names of ResNet18 or DINOv2, and no pretrained weights."""
    from dataclasses import replace

    from modelpack_reid.models.backbones.registry import BACKBONES

    BACKBONES[TINY_BACKBONE] = replace(
        BACKBONES["resnet18"],
        builder=f"{__name__}:build_tiny_resnet",
        pretrained_weights={},
        pooled_channels=TINY_FEATURE_CHANNELS,
        pyramid_channels=48,
    )
    BACKBONES["ibn_tiny"] = replace(BACKBONES[TINY_BACKBONE], builder=f"{__name__}:build_tiny_ibn_resnet")
    BACKBONES["vit_tiny"] = replace(
        BACKBONES["dinov2_small"], pretrained_weights={}, pooled_channels=128, transformer_block_count=2
    )
