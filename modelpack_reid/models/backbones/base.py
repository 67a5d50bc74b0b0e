"""The interface between a backbone and the rest of the network."""

import pkgutil
import re
from collections.abc import Callable, Sequence

import keras
from keras import ops

from modelpack_reid.models.backbones.registry import BACKBONES, BackboneSpec
from modelpack_reid.models.base_layer import BaseLayer
from modelpack_reid.models.config import Architecture
from modelpack_reid.models.layers import ConvBatchNorm
from modelpack_reid.models.types import ForwardOptions, ParameterGroup, Tensor

DEFAULT_LAST_STRIDE = 2
"""The stride of the last stage in pretraining, which detection and classification keep."""

Pooling = Callable[[Tensor], Tensor]
"""Reduces a `[batch, rows, columns, channels]` feature map to float32 `[batch, channels]`."""


class Backbone(BaseLayer):
    """Base class of all backbones. It applies the normalisation, freezing and parameter groups of a `BackboneSpec`.

    A subclass implements `compute_feature_maps`. One with a class token also overrides `compute_pooled_features`.

    Attributes:
        feature_channels: The channels of each feature map, in the order of `spec.feature_strides`.
    """

    def __init__(self, spec: BackboneSpec, feature_channels: Sequence[int]) -> None:
        super().__init__("backbone")
        self.spec = spec
        self.feature_channels = tuple(feature_channels)

    def call(self, images: Tensor, options: ForwardOptions, last_stride: int = DEFAULT_LAST_STRIDE) -> list[Tensor]:
        """Return one `[batch, rows, columns, channels]` feature map per entry of `spec.feature_strides`.

        Args:
            images: RGB, `[batch, height, width, 3]`, 0 to 255.
            options: The options of this pass.
            last_stride: The stride of the last stage. With 1, the last feature map has the size of the one before it.
        """
        return self.compute_feature_maps(self.normalize_images(images, options), options, last_stride)

    def normalize_images(self, images: Tensor, options: ForwardOptions) -> Tensor:
        """Standardise pixel values of 0 to 255, and cast them to `options.precision`."""
        centered = ops.cast(images, "float32") - ops.array(self.spec.pixel_mean, "float32")
        return ops.cast(centered / ops.array(self.spec.pixel_std, "float32"), options.precision)

    def compute_feature_maps(self, x: Tensor, options: ForwardOptions, last_stride: int) -> list[Tensor]:
        """Return the feature maps of normalised images."""
        raise NotImplementedError

    def compute_pooled_features(
        self, images: Tensor, options: ForwardOptions, last_stride: int, pool: Pooling
    ) -> Tensor:
        """Return one float32 vector per image, `[batch, spec.pooled_channels]`."""
        return pool(self(images, options=options, last_stride=last_stride)[-1])

    def apply_variant(self, architecture: Architecture) -> None:
        """Apply the options of `architecture` that modify a backbone, if `spec` supports any."""

    def list_depth_levels(self) -> list[list[BaseLayer]]:
        """Return the layers that share a learning rate under layer decay, from input to output: by default, stages."""
        return self._list_stages()

    def add_frame_norms(self) -> None:
        """Give frames batch norms that are separate from those of crops."""
        for layer in self.find_layers(ConvBatchNorm):
            layer.add_frame_norm()

    def freeze(self, stage_count: int, freeze_spatial_kernels: bool = False) -> None:
        """Exclude the first `stage_count` stages from training. The stem belongs to the first stage.

        `freeze_spatial_kernels` also freezes the 3x3 kernels of all other stages. In ResNet50 they are half of the
        weights, and the 1x1 kernels before and after each can compensate.
        """
        for stage_index, stage_layers in enumerate(self._list_stages()):
            for layer in stage_layers:
                layer.trainable = stage_index >= stage_count
                for kernel in self._find_spatial_kernels(layer):
                    kernel.trainable = layer.trainable and not freeze_spatial_kernels

    def get_parameter_group(self, variable: keras.Variable) -> ParameterGroup:
        """Return the group of one of this backbone's variables."""
        if re.fullmatch(self.spec.norm_parameter_pattern, variable.path):
            return ParameterGroup.BACKBONE_NORM
        return ParameterGroup.BACKBONE

    def _list_stages(self) -> list[list[BaseLayer]]:
        layers = self.find_layers(BaseLayer)
        return [
            [layer for layer in layers if re.fullmatch(pattern, layer.name)] for pattern in self.spec.stage_patterns
        ]

    def _find_spatial_kernels(self, layer: BaseLayer) -> list[keras.Variable]:
        pattern = self.spec.spatial_kernel_pattern
        return [variable for variable in layer.variables if pattern and re.fullmatch(pattern, variable.path)]


def create_backbone(name: str) -> Backbone:
    """Build the backbone `BACKBONES[name]` with random weights."""
    spec = BACKBONES[name]
    backbone: Backbone = pkgutil.resolve_name(spec.builder)(spec)
    return backbone
