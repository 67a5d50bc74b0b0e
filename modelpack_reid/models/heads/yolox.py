"""YOLOX's neck, a path aggregation network (Liu et al. 2018), and its decoupled head for each pyramid level."""

from collections.abc import Mapping

from keras import ops

from modelpack_reid.models.backbones.csp_darknet import CspBlock, SiluConv
from modelpack_reid.models.base_layer import BaseLayer
from modelpack_reid.models.heads.detection import OBJECTNESS_BIAS, flatten_cells, upsample_nearest
from modelpack_reid.models.heads.linear import Linear
from modelpack_reid.models.types import ForwardOptions, Tensor

CENTER_OUTPUTS = range(0, 2)
SIZE_OUTPUTS = range(2, 4)
TOWER_DEPTH = 2
NEW_CLASS_BIAS = 2.0
"""The initial logit of a class without pretrained weights, whose scores then start near the objectness."""


class PathAggregationNeck(BaseLayer):
    """A top-down and then a bottom-up pass over three feature maps, which keep their shapes."""

    def __init__(self, channels: int, *, is_separable: bool) -> None:
        super().__init__("neck")

        def create_block(name: str, in_channels: int, out_channels: int) -> CspBlock:
            return CspBlock(f"neck.{name}", in_channels, out_channels, 1, is_residual=False, is_separable=is_separable)

        self.lateral_convs = [
            SiluConv("neck.lateral_conv0", 4 * channels, 2 * channels),
            SiluConv("neck.reduce_conv1", 2 * channels, channels),
        ]
        self.top_down_blocks = [
            create_block("C3_p4", 4 * channels, 2 * channels),
            create_block("C3_p3", 2 * channels, channels),
        ]
        self.strided_convs = [
            SiluConv("neck.bu_conv2", channels, channels, 3, is_separable=is_separable),
            SiluConv("neck.bu_conv1", 2 * channels, 2 * channels, 3, is_separable=is_separable),
        ]
        self.bottom_up_blocks = [
            create_block("C3_n3", 2 * channels, 2 * channels),
            create_block("C3_n4", 4 * channels, 4 * channels),
        ]

    def call(self, feature_maps: list[Tensor], options: ForwardOptions) -> list[Tensor]:
        """Map feature maps, from the finest to the coarsest, to the same."""
        x, *finer_maps = reversed(feature_maps)
        laterals = []
        for conv, block, finer_map in zip(self.lateral_convs, self.top_down_blocks, finer_maps, strict=True):
            laterals.append(conv(x, options=options))
            x = block(ops.concatenate([upsample_nearest(laterals[-1]), finer_map], axis=-1), options=options)

        outputs = [x]
        for conv, block, lateral in zip(self.strided_convs, self.bottom_up_blocks, reversed(laterals), strict=True):
            downsampled = conv(outputs[-1], options=options, stride=2)
            outputs.append(block(ops.concatenate([downsampled, lateral], axis=-1), options=options))
        return outputs


class LevelHead(BaseLayer):
    """The head of one pyramid level: one tower of convolutions for boxes and objectness, and one for classes."""

    def __init__(self, name: str, in_channels: int, channels: int, class_count: int, *, is_separable: bool) -> None:
        super().__init__(name)

        def create_tower(tower_name: str) -> list[SiluConv]:
            return [
                SiluConv(f"{name}.{tower_name}.{index}", channels, channels, 3, is_separable=is_separable)
                for index in range(TOWER_DEPTH)
            ]

        self.stem = SiluConv(f"{name}.stem", in_channels, channels)
        self.box_tower = create_tower("box_tower")
        self.class_tower = create_tower("class_tower")
        self.box_predictor = Linear(f"{name}.boxes", channels, len(CENTER_OUTPUTS) + len(SIZE_OUTPUTS))
        self.objectness_predictor = Linear(f"{name}.objectness", channels, 1, OBJECTNESS_BIAS)
        self.class_predictor = Linear(f"{name}.classes", channels, class_count, NEW_CLASS_BIAS)

    def call(self, x: Tensor, options: ForwardOptions) -> dict[str, Tensor]:
        """Return the outputs of `YoloxHead` for the cells of one feature map."""
        box_features = class_features = self.stem(x, options=options)
        for box_conv, class_conv in zip(self.box_tower, self.class_tower, strict=True):
            box_features = box_conv(box_features, options=options)
            class_features = class_conv(class_features, options=options)

        box_features = ops.cast(flatten_cells(box_features), "float32")
        return {
            "center_offsets": self.box_predictor(box_features, output_range=CENTER_OUTPUTS),
            "log_sizes": self.box_predictor(box_features, output_range=SIZE_OUTPUTS),
            "objectness": ops.squeeze(self.objectness_predictor(box_features), axis=-1),
            "class_logits": self.class_predictor(ops.cast(flatten_cells(class_features), "float32")),
        }


class YoloxHead(BaseLayer):
    """Predicts a box, an objectness and one independent logit per class for each pyramid cell."""

    def __init__(self, channels_by_stride: Mapping[int, int], class_count: int, *, is_separable: bool) -> None:
        super().__init__("yolox")
        channels = min(channels_by_stride.values())
        self.neck = PathAggregationNeck(channels, is_separable=is_separable)
        self.levels = [
            LevelHead(f"head.{stride}", in_channels, channels, class_count, is_separable=is_separable)
            for stride, in_channels in channels_by_stride.items()
        ]

    def call(self, features_by_stride: Mapping[int, Tensor], options: ForwardOptions) -> dict[str, Tensor]:
        """Return the raw outputs of every cell, in the order of `targets.get_cell_grid`.

        Returns:
            `center_offsets` from the cell's top-left corner and `log_sizes`, both `[batch, cells, 2]`, xy in strides;
            and the logits `objectness`, `[batch, cells]`, and `class_logits`, `[batch, cells, classes]`.
        """
        feature_maps = self.neck([features_by_stride[stride] for stride in sorted(features_by_stride)], options=options)
        level_outputs = [level(x, options=options) for level, x in zip(self.levels, feature_maps, strict=True)]
        return {
            name: ops.concatenate([outputs[name] for outputs in level_outputs], axis=1) for name in level_outputs[0]
        }

    def compute_loss_inputs(self, raw_outputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return `objectness` as the logit of a cell's whole score, and `class_logits` if there are several classes.

        The score is the product of two sigmoids. With one class, the pretrained class logit then still suppresses
        the objects of COCO's other classes.
        """
        class_logits = raw_outputs["class_logits"]
        objectness = raw_outputs["objectness"]
        max_logits = ops.max(class_logits, axis=-1)
        exponents = ops.stack([-objectness, -max_logits, -objectness - max_logits], axis=-1)
        outputs = {"objectness": -ops.logsumexp(exponents, axis=-1)}
        return outputs if class_logits.shape[-1] == 1 else outputs | {"class_logits": class_logits}
