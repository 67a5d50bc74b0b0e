"""CSPDarknet, the backbone of YOLOX (Ge et al. 2021), with the layer names of its source."""

from keras import ops

from modelpack_reid.models.backbones.base import Backbone
from modelpack_reid.models.backbones.registry import BackboneSpec
from modelpack_reid.models.backbones.yolox_weights import STAGE_BLOCK_COUNTS, STEM_CHANNELS
from modelpack_reid.models.base_layer import BaseLayer
from modelpack_reid.models.layers import ConvBatchNorm
from modelpack_reid.models.types import ForwardOptions, Tensor

STEM_KERNEL_SIZE = 6
"""At stride 2 it equals the source's space-to-depth and 3x3 convolution, and every converter supports it."""
POOL_SIZE = 5
POOL_COUNT = 3
"""Consecutive 5x5 max poolings equal the source's parallel ones of 5x5, 9x9 and 13x13."""


class SiluConv(BaseLayer):
    """A convolution with batch norm and SiLU, or, if `is_separable`, a depthwise and a pointwise one with them."""

    def __init__(
        self, name: str, in_channels: int, out_channels: int, kernel_size: int = 1, *, is_separable: bool = False
    ) -> None:
        super().__init__(name)

        def create_conv(prefix: str, channels: int, size: int, *, is_depthwise: bool = False) -> ConvBatchNorm:
            return ConvBatchNorm(
                f"{prefix}.conv", f"{prefix}.bn", in_channels, channels, size, is_depthwise=is_depthwise
            )

        if is_separable:
            self.convs = [
                create_conv(f"{name}.dconv", in_channels, kernel_size, is_depthwise=True),
                create_conv(f"{name}.pconv", out_channels, 1),
            ]
        else:
            self.convs = [create_conv(name, out_channels, kernel_size)]

    def call(self, x: Tensor, options: ForwardOptions, stride: int = 1) -> Tensor:
        """Convolve `[batch, height, width, in_channels]` activations. The first convolution applies `stride`."""
        for index, conv in enumerate(self.convs):
            x = conv(x, options=options, stride=1 if index else stride)
            x = x * ops.sigmoid(x)  # On a CPU, neither `ops.silu` nor XLA makes the step faster.
        return x


class CspBlock(BaseLayer):
    """A cross-stage partial block (Wang et al. 2020): only half of the channels pass through bottlenecks."""

    def __init__(
        self, name: str, in_channels: int, out_channels: int, block_count: int, *, is_residual: bool, is_separable: bool
    ) -> None:
        super().__init__(name)
        channels = out_channels // 2
        self.is_residual = is_residual
        self.main_conv = SiluConv(f"{name}.conv1", in_channels, channels)
        self.bypass_conv = SiluConv(f"{name}.conv2", in_channels, channels)
        self.output_conv = SiluConv(f"{name}.conv3", out_channels, out_channels)
        self.bottlenecks = [
            [
                SiluConv(f"{name}.m.{index}.conv1", channels, channels),
                SiluConv(f"{name}.m.{index}.conv2", channels, channels, 3, is_separable=is_separable),
            ]
            for index in range(block_count)
        ]

    def call(self, x: Tensor, options: ForwardOptions) -> Tensor:
        """Map `[batch, height, width, in_channels]` to `out_channels`."""
        main = self.main_conv(x, options=options)
        for pointwise_conv, spatial_conv in self.bottlenecks:
            branch = spatial_conv(pointwise_conv(main, options=options), options=options)
            main = branch + main if self.is_residual else branch
        merged = ops.concatenate([main, self.bypass_conv(x, options=options)], axis=-1)
        return self.output_conv(merged, options=options)


class SpatialPyramidPooling(BaseLayer):
    """Merges a feature map with its max poolings at several scales (He et al. 2015)."""

    def __init__(self, name: str, channels: int) -> None:
        super().__init__(name)
        self.input_conv = SiluConv(f"{name}.conv1", channels, channels // 2)
        self.output_conv = SiluConv(f"{name}.conv2", (POOL_COUNT + 1) * channels // 2, channels)

    def call(self, x: Tensor, options: ForwardOptions) -> Tensor:
        """Return activations of the same shape."""
        feature_maps = [self.input_conv(x, options=options)]
        for _ in range(POOL_COUNT):
            feature_maps.append(ops.max_pool(feature_maps[-1], POOL_SIZE, strides=1, padding="same"))
        return self.output_conv(ops.concatenate(feature_maps, axis=-1), options=options)


class DarknetStage(BaseLayer):
    """A strided convolution that doubles the channels, and a `CspBlock`. The last stage has pooling between them."""

    def __init__(self, name: str, in_channels: int, block_count: int, *, is_last: bool, is_separable: bool) -> None:
        super().__init__(name)
        channels = 2 * in_channels
        self.strided_conv = SiluConv(f"{name}.0", in_channels, channels, 3, is_separable=is_separable)
        self.pooling = SpatialPyramidPooling(f"{name}.1", channels) if is_last else None
        block_name = f"{name}.2" if is_last else f"{name}.1"
        self.block = CspBlock(
            block_name, channels, channels, block_count, is_residual=not is_last, is_separable=is_separable
        )

    def call(self, x: Tensor, options: ForwardOptions, stride: int) -> Tensor:
        """Downsample by `stride`."""
        x = self.strided_conv(x, options=options, stride=stride)
        if self.pooling is not None:
            x = self.pooling(x, options=options)
        return self.block(x, options=options)


class CspDarknet(Backbone):
    """A stem and four stages, of which the last three give the feature maps."""

    def __init__(self, spec: BackboneSpec) -> None:
        stem_channels = round(STEM_CHANNELS * spec.width_multiplier)
        super().__init__(spec, feature_channels=[stem_channels * stride // 2 for stride in spec.feature_strides])
        self.stem = SiluConv("stem", 3, stem_channels, STEM_KERNEL_SIZE)
        self.stages = [
            DarknetStage(
                name,
                stem_channels * 2**index,
                block_count,
                is_last=index == len(STAGE_BLOCK_COUNTS) - 1,
                is_separable=spec.is_separable,
            )
            for index, (name, block_count) in enumerate(STAGE_BLOCK_COUNTS.items())
        ]

    def compute_feature_maps(self, x: Tensor, options: ForwardOptions, last_stride: int) -> list[Tensor]:
        """Return the feature maps at `spec.feature_strides`."""
        feature_maps = [self.stem(x, options=options, stride=2)]
        for stage in self.stages:
            stride = last_stride if stage is self.stages[-1] else 2
            feature_maps.append(stage(feature_maps[-1], options=options, stride=stride))
        return feature_maps[-len(self.spec.feature_strides) :]
