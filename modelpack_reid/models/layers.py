"""The convolutions and linear maps that backbones and heads are built from."""

import keras
from keras import ops

from modelpack_reid.models.base_layer import BaseLayer
from modelpack_reid.models.convolution import convolve, convolve_depthwise
from modelpack_reid.models.normalization import BatchNorm, InstanceNorm
from modelpack_reid.models.types import ForwardOptions, Tensor

FRAME_NORM_PREFIX = "frames."
"""Prefix of the name of each batch norm that a joint network applies to frames only."""


class Dense(BaseLayer):
    """A fully connected layer that computes in the dtype of its input."""

    def __init__(self, name: str, in_features: int, out_features: int, *, std: float) -> None:
        super().__init__(name)
        self.kernel = self.create_weight("kernel", (in_features, out_features), std=std)
        self.bias = self.create_weight("bias", (out_features,))

    def call(self, x: Tensor, gain: Tensor | None = None) -> Tensor:
        """Map `[rows, in_features]`, and multiply by `gain`. It scales the weights, which an export then folds."""
        kernel = self.kernel if gain is None else self.kernel * gain
        bias = self.bias if gain is None else self.bias * gain
        return ops.add(ops.matmul(x, ops.cast(kernel, x.dtype)), ops.cast(bias, x.dtype))


class PointwiseConv(BaseLayer):
    """A 1x1 convolution without normalisation."""

    def __init__(self, name: str, in_channels: int, out_channels: int, *, use_offset: bool = True) -> None:
        super().__init__(name)
        self.kernel = self.create_weight("kernel", (1, 1, in_channels, out_channels), std=in_channels**-0.5)
        self.offset = self.create_weight("offset", (out_channels,)) if use_offset else None

    def call(self, x: Tensor, options: ForwardOptions) -> Tensor:
        """Convolve `[batch, height, width, in_channels]` activations."""
        output = convolve(x, ops.cast(self.kernel, x.dtype), 1, options, is_trainable=self.trainable)
        return output if self.offset is None else ops.add(output, ops.cast(self.offset, x.dtype))


class ConvBatchNorm(BaseLayer):
    """A convolution followed by batch norm. It pads as PyTorch does, so that PyTorch's weights are compatible."""

    def __init__(
        self,
        name: str,
        norm_name: str,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        *,
        is_depthwise: bool = False,
        initial_scale: float = 1.0,
    ) -> None:
        super().__init__(name)
        self.kernel_size = kernel_size
        self.is_depthwise = is_depthwise

        kernel_channels = 1 if is_depthwise else in_channels
        kernel_shape = (kernel_size, kernel_size, kernel_channels, out_channels)
        fan_in = kernel_size * kernel_size * kernel_channels
        self.kernel = self.create_weight("kernel", kernel_shape, std=(2 / fan_in) ** 0.5)
        self.norm = self._create_norm(norm_name, out_channels, initial_scale)
        self.frame_norm: BatchNorm | None = None
        self._folded_weights: dict[str, list[keras.Variable]] = {}

    def add_frame_norm(self) -> None:
        """Add a separate batch norm for frames, initialised as a copy of the existing one."""
        self.frame_norm = BatchNorm(FRAME_NORM_PREFIX + self.norm.name, self.norm.scale.shape[0])
        self.frame_norm.set_weights(self.norm.get_weights())

    def select_norm(self, options: ForwardOptions) -> BatchNorm:
        """Return the batch norm for the images of a pass."""
        return self.frame_norm if options.is_frame_batch and self.frame_norm is not None else self.norm

    def cache_folded_weights(self) -> None:
        """Compute the folded kernel and bias of each batch norm once, and use them in every later inference pass."""
        for norm in (self.norm, self.frame_norm):
            if norm is not None:
                weights = self._compute_folded_weights(norm)
                self._folded_weights[norm.name] = [keras.Variable(weight, trainable=False) for weight in weights]

    def call(self, x: Tensor, options: ForwardOptions, stride: int = 1) -> Tensor:
        """Convolve and normalise `[batch, height, width, in_channels]` activations."""
        norm = self.select_norm(options)
        if options.rebuilds_statistics:
            unnormalized = self._convolve(x, self._get_normalized_kernel(), stride, options)
            norm.rebuild_statistics(unnormalized)
            return norm(unnormalized, options=options)
        if norm.uses_batch_statistics(options):
            return norm(self._convolve(x, self._get_normalized_kernel(), stride, options), options=options)

        kernel, bias = self._folded_weights.get(norm.name) or self._compute_folded_weights(norm)
        return ops.add(self._convolve(x, kernel, stride, options), ops.cast(bias, x.dtype))

    def _create_norm(self, name: str, channels: int, initial_scale: float) -> BatchNorm:
        return BatchNorm(name, channels, initial_scale=initial_scale)

    def _get_normalized_kernel(self) -> Tensor:
        """Return the part of the kernel whose outputs go to the batch norm."""
        return self.kernel

    def _compute_folded_weights(self, norm: BatchNorm) -> tuple[Tensor, Tensor]:
        gain, bias = norm.compute_gain_and_bias()
        return self._get_normalized_kernel() * gain, bias

    def _convolve(self, x: Tensor, kernel: Tensor, stride: int, options: ForwardOptions) -> Tensor:
        kernel = ops.cast(kernel, x.dtype)
        if self.is_depthwise:
            return convolve_depthwise(x, kernel, stride, options)
        return convolve(x, kernel, stride, options, is_trainable=self.trainable)


class ConvInstanceBatchNorm(ConvBatchNorm):
    """A convolution with instance norm on the first half of its channels, and batch norm on the second (IBN)."""

    def call(self, x: Tensor, options: ForwardOptions, stride: int = 1) -> Tensor:
        """Convolve and normalise `[batch, height, width, in_channels]` activations."""
        instance_kernel = self.kernel[..., : self.instance_norm.scale.shape[0]]
        instance_half = self.instance_norm(self._convolve(x, instance_kernel, stride, options), options=options)
        return ops.concatenate([instance_half, super().call(x, options, stride)], axis=-1)

    def _create_norm(self, name: str, channels: int, initial_scale: float) -> BatchNorm:
        self.instance_norm = InstanceNorm(f"{name}.IN", channels // 2)
        return BatchNorm(f"{name}.BN", channels - channels // 2, initial_scale=initial_scale)

    def _get_normalized_kernel(self) -> Tensor:
        return self.kernel[..., self.instance_norm.scale.shape[0] :]
