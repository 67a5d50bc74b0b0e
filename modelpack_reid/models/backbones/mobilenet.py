"""MobileNetV2 (Sandler et al. 2018), with timm's layer names."""

from typing import NamedTuple

from keras import ops

from modelpack_reid.models.backbones.cnn import ConvBackbone, ConvBlock, Stem
from modelpack_reid.models.backbones.registry import BackboneSpec
from modelpack_reid.models.layers import ConvBatchNorm
from modelpack_reid.models.types import ForwardOptions, Tensor


class BlockGroup(NamedTuple):
    """A row of table 2 of the paper, and the stage that it belongs to. Only its first block applies the stride."""

    stage_index: int
    expansion: int
    out_channels: int
    block_count: int
    stride: int


BLOCK_GROUPS = (
    BlockGroup(stage_index=0, expansion=1, out_channels=16, block_count=1, stride=1),
    BlockGroup(stage_index=0, expansion=6, out_channels=24, block_count=2, stride=2),
    BlockGroup(stage_index=1, expansion=6, out_channels=32, block_count=3, stride=2),
    BlockGroup(stage_index=2, expansion=6, out_channels=64, block_count=4, stride=2),
    BlockGroup(stage_index=2, expansion=6, out_channels=96, block_count=3, stride=1),
    BlockGroup(stage_index=3, expansion=6, out_channels=160, block_count=3, stride=2),
    BlockGroup(stage_index=3, expansion=6, out_channels=320, block_count=1, stride=1),
)
STEM_CHANNELS = 32
FEATURE_CHANNELS = (24, 32, 96, 1280)


class InvertedResidualBlock(ConvBlock):
    """A 1x1 expansion, a 3x3 depthwise convolution and a linear 1x1 projection. An `expansion` of 1 omits the first."""

    def __init__(self, name: str, in_channels: int, out_channels: int, expansion: int, stride: int) -> None:
        channels = in_channels * expansion
        if expansion == 1:
            convs = [
                ConvBatchNorm(f"{name}.conv_dw", f"{name}.bn1", channels, channels, kernel_size=3, is_depthwise=True),
                ConvBatchNorm(f"{name}.conv_pw", f"{name}.bn2", channels, out_channels, kernel_size=1),
            ]
        else:
            convs = [
                ConvBatchNorm(f"{name}.conv_pw", f"{name}.bn1", in_channels, channels, kernel_size=1),
                ConvBatchNorm(f"{name}.conv_dw", f"{name}.bn2", channels, channels, kernel_size=3, is_depthwise=True),
                ConvBatchNorm(f"{name}.conv_pwl", f"{name}.bn3", channels, out_channels, kernel_size=1),
            ]
        super().__init__(name, convs, stride, ops.relu6)
        self.has_shortcut = in_channels == out_channels

    def call(self, x: Tensor, options: ForwardOptions, stride: int) -> Tensor:
        """Apply the convolutions, and add the input if it has the same channels."""
        output = self.apply_convs(x, options, stride)
        return output + x if self.has_shortcut else output


def build_mobilenet_v2(spec: BackboneSpec) -> ConvBackbone:
    """Build MobileNetV2 with a width multiplier of 1."""
    stem = Stem(ConvBatchNorm("conv_stem", "bn1", 3, STEM_CHANNELS, kernel_size=3), ops.relu6, use_max_pool=False)

    stages: list[list[ConvBlock]] = [[] for _ in FEATURE_CHANNELS]
    in_channels = STEM_CHANNELS
    for group_index, group in enumerate(BLOCK_GROUPS):
        for block_index in range(group.block_count):
            name = f"blocks.{group_index}.{block_index}"
            stride = group.stride if block_index == 0 else 1
            block = InvertedResidualBlock(name, in_channels, group.out_channels, group.expansion, stride)
            stages[group.stage_index].append(block)
            in_channels = group.out_channels

    final_conv = ConvBatchNorm("conv_head", "bn2", in_channels, FEATURE_CHANNELS[-1], kernel_size=1)
    return ConvBackbone(spec, stem, stages, FEATURE_CHANNELS, final_conv)
