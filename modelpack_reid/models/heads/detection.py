"""A feature pyramid (Lin et al. 2017) and an anchor-free head shared by all its levels (FCOS, Tian et al. 2019)."""

import math
from collections.abc import Mapping

from keras import ops

from modelpack_reid.models.base_layer import BaseLayer
from modelpack_reid.models.heads.linear import Linear
from modelpack_reid.models.layers import ConvBatchNorm
from modelpack_reid.models.types import ForwardOptions, Tensor

OBJECTNESS_PRIOR = 0.01
"""The initial objectness. A low value keeps the many background cells from dominating the first gradients."""
OBJECTNESS_BIAS = -math.log(1 / OBJECTNESS_PRIOR - 1)

EDGE_OUTPUTS = range(0, 4)
OBJECTNESS_OUTPUT = range(4, 5)


class BiasedConv(BaseLayer):
    """A 3x3 convolution with a bias and no batch norm, which pyramid levels with different statistics can share."""

    def __init__(self, name: str, in_channels: int, out_channels: int) -> None:
        super().__init__(name)
        fan_in = 3 * 3 * in_channels
        self.kernel = self.create_weight("kernel", (3, 3, in_channels, out_channels), std=(2 / fan_in) ** 0.5)
        self.bias = self.create_weight("bias", (out_channels,))

    def call(self, x: Tensor) -> Tensor:
        """Convolve `[batch, height, width, in_channels]` at stride 1."""
        x = ops.conv(x, ops.cast(self.kernel, x.dtype), strides=1, padding="same")
        return ops.add(x, ops.cast(self.bias, x.dtype))


class FeaturePyramid(BaseLayer):
    """A top-down pyramid over the feature maps, followed by two convolutions that all levels share."""

    def __init__(self, channels_by_stride: Mapping[int, int], channels: int) -> None:
        super().__init__("pyramid")
        self.strides = tuple(channels_by_stride)
        self.lateral_convs = [
            ConvBatchNorm(
                f"pyramid.{stride}.lateral",
                f"pyramid.{stride}.bn1",
                channels_by_stride[stride],
                channels,
                kernel_size=1,
            )
            for stride in self.strides
        ]
        self.output_convs = [
            ConvBatchNorm(f"pyramid.{stride}.smoother", f"pyramid.{stride}.bn2", channels, channels, kernel_size=3)
            for stride in self.strides
        ]
        self.shared_convs = [BiasedConv(name, channels, channels) for name in ("pyramid.tower1", "pyramid.tower2")]

    def call(self, features_by_stride: Mapping[int, Tensor], options: ForwardOptions) -> Tensor:
        """Return float32 `[batch, cells, channels]`, with cells in the order of `targets.get_cell_grid`."""
        level_features: list[Tensor] = []
        coarser = None
        for level, stride in reversed(list(enumerate(self.strides))):
            merged = self.lateral_convs[level](features_by_stride[stride], options=options)
            if coarser is not None:
                merged = merged + upsample_nearest(coarser)
            coarser = merged

            x = ops.relu(self.output_convs[level](merged, options=options))
            for conv in self.shared_convs:
                x = ops.relu(conv(x))
            level_features.insert(0, flatten_cells(x))
        return ops.cast(ops.concatenate(level_features, axis=1), "float32")


class DetectionHead(BaseLayer):
    """Predicts a box, an objectness and, if there are several classes, class logits for each pyramid cell."""

    def __init__(self, channels_by_stride: Mapping[int, int], channels: int, class_count: int) -> None:
        super().__init__("detector")
        self.pyramid = FeaturePyramid(channels_by_stride, channels)

        initial_bias = [0.0, 0.0, 0.0, 0.0, OBJECTNESS_BIAS]
        self.box_predictor = Linear("locator", channels, len(initial_bias), initial_bias)
        self.class_predictor = Linear("box_classes", channels, class_count) if class_count > 1 else None

    def call(self, features_by_stride: Mapping[int, Tensor], options: ForwardOptions) -> dict[str, Tensor]:
        """Return the raw outputs of every cell.

        Returns:
            `edges`, `[batch, cells, 4]`, the input of `decoding.decode_boxes`; `objectness`, `[batch, cells]`, a logit;
            and, if there are several classes, `class_logits`, `[batch, cells, classes]`.
        """
        features = self.pyramid(features_by_stride, options=options)

        # Separate matrix products let an int8 export give each output its own quantisation scale.
        edges = self.box_predictor(features, output_range=EDGE_OUTPUTS)
        objectness = self.box_predictor(features, output_range=OBJECTNESS_OUTPUT)
        outputs = {"edges": edges, "objectness": ops.squeeze(objectness, axis=-1)}
        if self.class_predictor is not None:
            outputs["class_logits"] = self.class_predictor(features)
        return outputs

    def compute_loss_inputs(self, raw_outputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return the raw outputs that the loss terms take unchanged."""
        return {name: output for name, output in raw_outputs.items() if name != "edges"}


def flatten_cells(x: Tensor) -> Tensor:
    """Reshape `[batch, rows, columns, channels]` to `[batch, cells, channels]`."""
    _, row_count, column_count, channels = x.shape
    return ops.reshape(x, (-1, row_count * column_count, channels))


def upsample_nearest(x: Tensor) -> Tensor:
    """Double the height and width, using only operations that have a fast gradient in every precision."""
    _, height, width, channels = x.shape
    rows = ops.reshape(ops.concatenate([x, x], axis=3), (-1, height, 2 * width * channels))
    return ops.reshape(ops.concatenate([rows, rows], axis=2), (-1, 2 * height, 2 * width, channels))
