"""The stem, block and stage structure that the convolutional backbones share."""

from collections.abc import Callable, Sequence

from keras import ops

from modelpack_reid.models.backbones.base import Backbone
from modelpack_reid.models.backbones.registry import BackboneSpec
from modelpack_reid.models.base_layer import BaseLayer
from modelpack_reid.models.convolution import pad_spatially
from modelpack_reid.models.layers import ConvBatchNorm
from modelpack_reid.models.types import ForwardOptions, Tensor

Activation = Callable[[Tensor], Tensor]


class Stem(BaseLayer):
    """A convolution at stride 2, optionally followed by 3x3 max pooling at stride 2.

    Attributes:
        variant: One of `STEMS`, as `Architecture.stem` describes them.
    """

    def __init__(self, conv: ConvBatchNorm, activation: Activation, *, use_max_pool: bool) -> None:
        super().__init__("stem")
        self.conv = conv
        self.activation = activation
        self.use_max_pool = use_max_pool
        self.variant = "standard"

    def call(self, x: Tensor, options: ForwardOptions) -> Tensor:
        """Downsample normalised images by 2, or by 4 with max pooling."""
        x = self.conv(x, options=options, stride=2)
        if not self.use_max_pool:
            return self.activation(x)

        if self.variant == "linear":
            # A zero could exceed the negative values of its window, whereas a reflected value is already in it.
            padded = ops.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)], mode="reflect")
        elif self.variant == "ceil":
            padded = ops.pad(self.activation(x), [(0, 0), (0, 1), (0, 1), (0, 0)])
        else:
            padded = pad_spatially(self.activation(x), 1)
        return ops.max_pool(padded, pool_size=3, strides=2)


class ConvBlock(BaseLayer):
    """Base class of residual blocks: a sequence of convolutions with an activation between each two.

    The first convolution that is larger than 1x1 applies the stride.
    """

    def __init__(self, name: str, convs: Sequence[ConvBatchNorm], stride: int, activation: Activation) -> None:
        super().__init__(name)
        self.convs = list(convs)
        self.stride = stride
        self.activation = activation
        self.strided_conv_index = next(index for index, conv in enumerate(convs) if conv.kernel_size > 1)

    def apply_convs(self, x: Tensor, options: ForwardOptions, stride: int) -> Tensor:
        """Return the output of the residual branch, without a final activation."""
        for index, conv in enumerate(self.convs):
            if index > 0:
                x = self.activation(x)
            x = conv(x, options=options, stride=stride if index == self.strided_conv_index else 1)
        return x


class ConvBackbone(Backbone):
    """A stem and a sequence of stages, each of which gives one feature map.

    `final_conv`, followed by ReLU6, expands the channels of the last feature map.
    """

    def __init__(
        self,
        spec: BackboneSpec,
        stem: Stem,
        stages: list[list[ConvBlock]],
        feature_channels: Sequence[int],
        final_conv: ConvBatchNorm | None = None,
    ) -> None:
        super().__init__(spec, feature_channels)
        self.stem = stem
        self.stages = stages
        self.final_conv = final_conv

    def compute_feature_maps(self, x: Tensor, options: ForwardOptions, last_stride: int) -> list[Tensor]:
        """Return the output of each stage."""
        x = self.stem(x, options=options)

        feature_maps = []
        for stage_index, blocks in enumerate(self.stages):
            is_last_stage = stage_index == len(self.stages) - 1
            for block in blocks:
                stride = min(block.stride, last_stride) if is_last_stage else block.stride
                x = block(x, options=options, stride=stride)
            feature_maps.append(x)

        if self.final_conv is not None:
            feature_maps[-1] = ops.relu6(self.final_conv(x, options=options))
        return feature_maps
