"""Batch, layer and instance normalisation."""

import keras
from keras import ops

from modelpack_reid.models.base_layer import BaseLayer
from modelpack_reid.models.fusion import apply_fused
from modelpack_reid.models.types import ForwardOptions, Tensor

NORM_EPSILON = 1e-5
LAYER_NORM_EPSILON = 1e-6


class AffineNorm(BaseLayer):
    """Base class of normalisations that end with a learned scale and offset per channel."""

    def __init__(self, name: str, channels: int, *, initial_scale: float = 1.0, train_offset: bool = True) -> None:
        super().__init__(name)
        self.scale = self.create_weight("scale", (channels,), mean=initial_scale)
        self.offset = self.create_weight("offset", (channels,), trainable=train_offset)


class BatchNorm(AffineNorm):
    """Batch normalisation over the last axis. A frozen layer uses its running statistics in training too."""

    def __init__(self, name: str, channels: int, *, initial_scale: float = 1.0, train_offset: bool = True) -> None:
        super().__init__(name, channels, initial_scale=initial_scale, train_offset=train_offset)
        self.mean = self.create_weight("mean", (channels,), trainable=False)
        self.variance = self.create_weight("variance", (channels,), mean=1, trainable=False)

    def uses_batch_statistics(self, options: ForwardOptions) -> bool:
        """Return whether a pass with `options` normalises by the batch and updates the running statistics."""
        return options.momentum is not None and self.trainable

    def compute_gain_and_bias(self) -> tuple[Tensor, Tensor]:
        """Return the per-channel affine transform that this layer applies with its running statistics."""
        gain = self.scale * ops.rsqrt(self.variance + NORM_EPSILON)
        bias = self.offset - self.mean * gain
        return gain, bias

    def rebuild_statistics(self, x: Tensor) -> None:
        """Set the running statistics to those of `[..., channels]`, without changing the inference transform."""
        gain, bias = self.compute_gain_and_bias()
        mean, variance = self._compute_moments(x, ForwardOptions())
        self.scale.assign(gain * ops.sqrt(variance + NORM_EPSILON))
        self.offset.assign(bias + mean * gain)
        self.mean.assign(mean)
        self.variance.assign(variance)

    def call(self, x: Tensor, options: ForwardOptions) -> Tensor:
        """Normalise `[..., channels]` activations."""
        if not self.uses_batch_statistics(options):
            gain, bias = self.compute_gain_and_bias()
            return x * ops.cast(gain, x.dtype) + ops.cast(bias, x.dtype)

        if keras.backend.backend() == "tensorflow" and len(x.shape) == 4 and options.replica_mean is None:
            from modelpack_reid.models.cpu_kernels import apply_fused_batch_norm

            output, mean, variance = apply_fused_batch_norm(x, self.scale.value, self.offset.value, NORM_EPSILON)
        else:
            x_float32 = ops.cast(x, "float32")
            mean, variance = self._compute_moments(x_float32, options)
            centered = x_float32 - mean
            gain = self.scale * ops.rsqrt(variance + NORM_EPSILON)
            output = ops.cast(centered * gain + self.offset, x.dtype)

        self.mean.assign(mean + (self.mean - mean) * options.momentum)
        self.variance.assign(variance + (self.variance - variance) * options.momentum)
        return output

    def _compute_moments(self, x: Tensor, options: ForwardOptions) -> tuple[Tensor, Tensor]:
        """Return the per-channel mean and variance of the batch, across all replicas."""
        mean, variance = ops.moments(x, list(range(len(x.shape) - 1)))
        if options.replica_mean is None:
            return mean, variance

        # Moments are averaged about the running mean instead of zero, which avoids catastrophic cancellation.
        center = ops.stop_gradient(ops.convert_to_tensor(self.mean))
        local_moments = ops.stack([mean - center, variance + (mean - center) ** 2])
        first_moment, second_moment = ops.unstack(options.replica_mean(local_moments))
        return center + first_moment, ops.relu(second_moment - first_moment**2)


class LayerNorm(AffineNorm):
    """Layer normalisation (Ba et al. 2016) of float32 `[rows, channels]`."""

    def call(self, x: Tensor, options: ForwardOptions) -> Tensor:
        """Normalise each row."""
        return apply_fused(_normalize_rows, [x, self.scale, self.offset], options)


class InstanceNorm(AffineNorm):
    """Instance normalisation (Ulyanov et al. 2016), computed in float32."""

    def call(self, x: Tensor, options: ForwardOptions) -> Tensor:
        """Normalise each channel of each image in `[batch, height, width, channels]`."""
        return apply_fused(_normalize_instances, [x, self.scale, self.offset], options)


def _normalize_rows(x: Tensor, scale: Tensor, offset: Tensor) -> Tensor:
    return _standardize_tensor(x, (1,), LAYER_NORM_EPSILON) * scale + offset


def _normalize_instances(x: Tensor, scale: Tensor, offset: Tensor) -> Tensor:
    return ops.cast(_standardize_tensor(ops.cast(x, "float32"), (1, 2), NORM_EPSILON) * scale + offset, x.dtype)


def _standardize_tensor(x: Tensor, axes: tuple[int, ...], epsilon: float) -> Tensor:
    """Return `x` with a mean of 0 and a variance of 1 along `axes`."""
    centered = x - ops.mean(x, axes, keepdims=True)
    return centered * ops.rsqrt(ops.mean(ops.square(centered), axes, keepdims=True) + epsilon)
