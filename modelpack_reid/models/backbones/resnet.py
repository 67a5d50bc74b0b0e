"""ResNet (He et al. 2016) with timm's layer names, and the variants that re-identification libraries use."""

from collections.abc import Sequence

from keras import ops

from modelpack_reid.models.backbones.cnn import ConvBackbone, ConvBlock, Stem
from modelpack_reid.models.backbones.registry import BackboneSpec
from modelpack_reid.models.base_layer import BaseLayer
from modelpack_reid.models.config import NON_LOCAL_PREFIX, Architecture
from modelpack_reid.models.layers import ConvBatchNorm, ConvInstanceBatchNorm, PointwiseConv
from modelpack_reid.models.types import ForwardOptions, Tensor

IBN_STAGE_COUNT = 3
NON_LOCAL_BLOCK_COUNTS = (0, 2, 3, 0)
"""For each stage, how many of its last residual blocks are followed by a non-local block."""


class NonLocalBlock(BaseLayer):
    """A dot-product non-local block (Wang et al. 2018) with one inner channel, as in fast-reid's released models."""

    def __init__(self, name: str, channels: int) -> None:
        super().__init__(name)
        self.query = PointwiseConv(f"{name}.theta", channels, 1)
        self.key = PointwiseConv(f"{name}.phi", channels, 1)
        self.value = PointwiseConv(f"{name}.g", channels, 1)
        self.projection = ConvBatchNorm(f"{name}.W.0", f"{name}.W.1", 1, channels, kernel_size=1, initial_scale=0.0)

    def call(self, x: Tensor, options: ForwardOptions) -> Tensor:
        """Add the block's output to `x`. Without a softmax, attention factorises and takes linear time."""
        context = ops.mean(self.key(x, options=options) * self.value(x, options=options), axis=(1, 2), keepdims=True)
        return x + self.projection(self.query(x, options=options) * context, options=options)


class ResidualBlock(ConvBlock):
    """A basic or bottleneck block. `conv_channels` and `kernel_sizes` have one entry per convolution."""

    def __init__(
        self,
        name: str,
        in_channels: int,
        conv_channels: Sequence[int],
        kernel_sizes: Sequence[int],
        stride: int,
        *,
        use_ibn: bool,
    ) -> None:
        convs = []
        previous_channels = in_channels
        for position, (channels, kernel_size) in enumerate(zip(conv_channels, kernel_sizes, strict=True), start=1):
            # A zero scale in the last batch norm initialises the block to the identity function.
            is_last_conv = position == len(kernel_sizes)
            conv_type = ConvInstanceBatchNorm if use_ibn and position == 1 else ConvBatchNorm
            conv = conv_type(
                f"{name}.conv{position}",
                f"{name}.bn{position}",
                previous_channels,
                channels,
                kernel_size,
                initial_scale=0.0 if is_last_conv else 1.0,
            )
            convs.append(conv)
            previous_channels = channels
        super().__init__(name, convs, stride, ops.relu)

        out_channels = conv_channels[-1]
        self.non_local: NonLocalBlock | None = None
        self.downsample = None
        if in_channels != out_channels:
            self.downsample = ConvBatchNorm(
                f"{name}.downsample.0", f"{name}.downsample.1", in_channels, out_channels, kernel_size=1
            )

    def call(self, x: Tensor, options: ForwardOptions, stride: int) -> Tensor:
        """Add the residual branch to the shortcut, and apply ReLU."""
        shortcut = x if self.downsample is None else self.downsample(x, options=options, stride=stride)
        output = ops.relu(self.apply_convs(x, options, stride) + shortcut)
        return output if self.non_local is None else self.non_local(output, options=options)


class ResNet(ConvBackbone):
    """A ResNet that supports `Architecture.stem` and `Architecture.non_local`."""

    def apply_variant(self, architecture: Architecture) -> None:
        """Select the stem's variant, and add the non-local blocks if there are any."""
        self.stem.variant = architecture.stem
        if not architecture.non_local:
            return
        for stage_index, (blocks, count) in enumerate(zip(self.stages, NON_LOCAL_BLOCK_COUNTS, strict=True)):
            for index, block in enumerate(blocks[max(0, len(blocks) - count) :]):
                name = f"{NON_LOCAL_PREFIX}{stage_index + 1}.{index}"
                block.non_local = NonLocalBlock(name, self.feature_channels[stage_index])


def build_resnet50(spec: BackboneSpec) -> ConvBackbone:
    """Build ResNet50, with the stride in the 3x3 convolution of each bottleneck."""
    return build_resnet(spec, block_counts=(3, 4, 6, 3), kernel_sizes=(1, 3, 1), expansion=4)


def build_resnet50_ibn_a(spec: BackboneSpec) -> ConvBackbone:
    """Build ResNet50-IBN-a (Pan et al. 2018), whose instance norms make it less sensitive to a camera's colours."""
    return build_resnet(spec, block_counts=(3, 4, 6, 3), kernel_sizes=(1, 3, 1), expansion=4, use_ibn=True)


def build_resnet18(spec: BackboneSpec) -> ConvBackbone:
    """Build ResNet18."""
    return build_resnet(spec, block_counts=(2, 2, 2, 2), kernel_sizes=(3, 3))


def build_resnet(
    spec: BackboneSpec,
    *,
    block_counts: Sequence[int],
    kernel_sizes: Sequence[int],
    expansion: int = 1,
    base_channels: int = 64,
    use_ibn: bool = False,
) -> ConvBackbone:
    """Build a ResNet of any depth and width.

    Args:
        spec: The backbone's row of `BACKBONES`.
        block_counts: The number of blocks in each stage.
        kernel_sizes: The kernel size of each convolution in a block.
        expansion: The ratio of a block's output channels to its inner channels.
        base_channels: The channels of the stem and the inner channels of the first stage. Each stage doubles them.
        use_ibn: Whether half of the first normalisation of each block is an instance norm, except in the last stage.
    """
    stem = Stem(ConvBatchNorm("conv1", "bn1", 3, base_channels, kernel_size=7), ops.relu, use_max_pool=True)

    stages: list[list[ConvBlock]] = []
    feature_channels = []
    in_channels = base_channels
    for stage_index, block_count in enumerate(block_counts):
        inner_channels = base_channels * 2**stage_index
        out_channels = inner_channels * expansion
        conv_channels = [inner_channels] * (len(kernel_sizes) - 1) + [out_channels]

        blocks: list[ConvBlock] = []
        for block_index in range(block_count):
            name = f"layer{stage_index + 1}.{block_index}"
            stride = 2 if stage_index > 0 and block_index == 0 else 1
            blocks.append(
                ResidualBlock(
                    name,
                    in_channels,
                    conv_channels,
                    kernel_sizes,
                    stride,
                    use_ibn=use_ibn and stage_index < IBN_STAGE_COUNT,
                )
            )
            in_channels = out_channels
        stages.append(blocks)
        feature_channels.append(out_channels)
    return ResNet(spec, stem, stages, feature_channels)
