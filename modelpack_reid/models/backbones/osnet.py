"""OSNet (Zhou et al. 2019), with torchreid's layer names."""

from collections.abc import Sequence

from keras import ops

from modelpack_reid.models.backbones.base import Backbone, Pooling
from modelpack_reid.models.backbones.cnn import Stem
from modelpack_reid.models.backbones.registry import BackboneSpec
from modelpack_reid.models.base_layer import BaseLayer
from modelpack_reid.models.layers import ConvBatchNorm, PointwiseConv
from modelpack_reid.models.types import ForwardOptions, Tensor

FULL_WIDTH_CHANNELS = (64, 256, 384, 512)
"""The channels of the stem and of the three stages, at a width multiplier of 1."""
BLOCKS_PER_STAGE = 2
BOTTLENECK_REDUCTION = 4
GATE_REDUCTION = 16
STREAM_NAMES = (
    ("conv2a",),
    ("conv2b.0", "conv2b.1"),
    ("conv2c.0", "conv2c.1", "conv2c.2"),
    ("conv2d.0", "conv2d.1", "conv2d.2", "conv2d.3"),
)


class LightConv(BaseLayer):
    """A linear 1x1 convolution, a 3x3 depthwise convolution, batch norm and ReLU."""

    def __init__(self, name: str, channels: int) -> None:
        super().__init__(name)
        self.pointwise = PointwiseConv(f"{name}.conv1", channels, channels, use_offset=False)
        self.depthwise = ConvBatchNorm(f"{name}.conv2", f"{name}.bn", channels, channels, 3, is_depthwise=True)

    def call(self, x: Tensor, options: ForwardOptions) -> Tensor:
        """Return activations of the same shape."""
        return ops.relu(self.depthwise(self.pointwise(x, options=options), options=options))


class OmniScaleBlock(BaseLayer):
    """A bottleneck with four streams of different receptive fields, which one channel gate weights."""

    def __init__(self, name: str, in_channels: int, out_channels: int) -> None:
        super().__init__(name)
        channels = out_channels // BOTTLENECK_REDUCTION
        self.reduction = _create_conv(f"{name}.conv1", in_channels, channels)
        self.streams = [[LightConv(f"{name}.{conv}", channels) for conv in stream] for stream in STREAM_NAMES]
        self.gate_reduction = PointwiseConv(f"{name}.gate.fc1", channels, channels // GATE_REDUCTION)
        self.gate_expansion = PointwiseConv(f"{name}.gate.fc2", channels // GATE_REDUCTION, channels)
        self.expansion = _create_conv(f"{name}.conv3", channels, out_channels)
        self.downsample = None
        if in_channels != out_channels:
            self.downsample = _create_conv(f"{name}.downsample", in_channels, out_channels)

    def call(self, x: Tensor, options: ForwardOptions) -> Tensor:
        """Add the gated streams to the shortcut, and apply ReLU."""
        reduced = ops.relu(self.reduction(x, options=options))

        gated_streams = []
        for stream in self.streams:
            features = reduced
            for conv in stream:
                features = conv(features, options=options)
            gated_streams.append(features * self._compute_gate(features, options))

        shortcut = x if self.downsample is None else self.downsample(x, options=options)
        return ops.relu(self.expansion(sum(gated_streams[1:], gated_streams[0]), options=options) + shortcut)

    def _compute_gate(self, features: Tensor, options: ForwardOptions) -> Tensor:
        channel_means = ops.mean(features, axis=(1, 2), keepdims=True)
        hidden = ops.relu(self.gate_reduction(channel_means, options=options))
        return ops.sigmoid(self.gate_expansion(hidden, options=options))


class OSNet(Backbone):
    """A stem and three stages, with a final stride of 16 for any `last_stride`."""

    def __init__(self, spec: BackboneSpec, channels: Sequence[int]) -> None:
        stem_channels, *stage_channels = channels
        super().__init__(spec, feature_channels=(stage_channels[1], stage_channels[2], stage_channels[2]))
        self.stem = Stem(ConvBatchNorm("conv1.conv", "conv1.bn", 3, stem_channels, 7), ops.relu, use_max_pool=True)

        self.stages = []
        self.stage_convs = []
        for stage_index, out_channels in enumerate(stage_channels):
            name = f"conv{stage_index + 2}"
            in_channels = [channels[stage_index], out_channels]
            self.stages.append(
                [OmniScaleBlock(f"{name}.{i}", in_channels[i], out_channels) for i in range(BLOCKS_PER_STAGE)]
            )
            conv_name = "conv5" if stage_index == len(stage_channels) - 1 else f"{name}.{BLOCKS_PER_STAGE}.0"
            self.stage_convs.append(_create_conv(conv_name, out_channels, out_channels))

    def compute_pooled_features(
        self, images: Tensor, options: ForwardOptions, last_stride: int, pool: Pooling
    ) -> Tensor:
        """Pool the output of the last stage."""
        return pool(self._compute_stage_outputs(self.normalize_images(images, options), options)[-1])

    def compute_feature_maps(self, x: Tensor, options: ForwardOptions, last_stride: int) -> list[Tensor]:
        """Return the last two stages' outputs, at strides 8 and 16, and the last one pooled to stride 32."""
        _, middle_output, last_output = self._compute_stage_outputs(x, options)
        return [middle_output, last_output, ops.max_pool(last_output, 2, 2)]

    def _compute_stage_outputs(self, x: Tensor, options: ForwardOptions) -> list[Tensor]:
        x = self.stem(x, options=options)

        outputs: list[Tensor] = []
        for blocks, stage_conv in zip(self.stages, self.stage_convs, strict=True):
            if outputs:
                x = ops.average_pool(x, 2, 2)
            for block in blocks:
                x = block(x, options=options)
            x = ops.relu(stage_conv(x, options=options))
            outputs.append(x)
        return outputs


def build_osnet(spec: BackboneSpec) -> OSNet:
    """Build OSNet at `spec.width_multiplier`."""
    return OSNet(spec, [round(channels * spec.width_multiplier) for channels in FULL_WIDTH_CHANNELS])


def _create_conv(name: str, in_channels: int, out_channels: int) -> ConvBatchNorm:
    return ConvBatchNorm(f"{name}.conv", f"{name}.bn", in_channels, out_channels, kernel_size=1)
