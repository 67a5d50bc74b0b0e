"""Faster training kernels that only TensorFlow provides. Import this module only under that backend."""

from collections.abc import Callable
from functools import cache

import tensorflow as tf

GradientFunction = Callable[[tf.Tensor], tuple[tf.Tensor, ...]]


def apply_fused_batch_norm(
    x: tf.Tensor, scale: tf.Variable, offset: tf.Variable, epsilon: float
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Return the normalised batch, its mean and its variance, using one kernel where Keras uses about twelve."""
    output, mean, variance = tf.compat.v1.nn.fused_batch_norm(x, scale, offset, epsilon=epsilon, is_training=True)
    return output, mean, variance


@tf.custom_gradient
def apply_matmul_conv(x: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, GradientFunction]:
    """Apply a convolution at stride 1, with both gradients as matrix products over the patches of one tensor.

    Without oneDNN, the built-in input gradient multiplies each image separately, which is 30 times slower than the
    forward pass for a small feature map.
    """
    kernel_size, _, in_channels, out_channels = kernel.shape

    def compute_gradients(output_gradient: tf.Tensor) -> tuple[tf.Tensor, ...]:
        # Extracting patches is the transpose of summing them, with the kernel's rows and columns reversed.
        patches = tf.image.extract_patches(
            output_gradient, (1, kernel_size, kernel_size, 1), (1,) * 4, (1,) * 4, "SAME"
        )
        patches = tf.reshape(patches, (-1, kernel_size**2 * out_channels))
        transposed_kernel = tf.transpose(tf.reverse(kernel, (0, 1)), (0, 1, 3, 2))
        input_gradient = tf.matmul(patches, tf.reshape(transposed_kernel, (-1, in_channels)))

        transposed_gradient = tf.matmul(patches, tf.reshape(x, (-1, in_channels)), transpose_a=True)
        transposed_gradient = tf.reshape(transposed_gradient, transposed_kernel.shape)
        kernel_gradient = tf.reverse(tf.transpose(transposed_gradient, (0, 1, 3, 2)), (0, 1))
        return tf.reshape(input_gradient, (-1, *x.shape[1:])), kernel_gradient

    return tf.nn.conv2d(x, kernel, strides=1, padding="SAME"), compute_gradients


@cache
def fuse_operations(function: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
    """Compile a function of tensors, and its gradient, with XLA, so that each makes few passes over memory.

    The matrix products around it still run in oneDNN, whose kernels are faster than those of XLA.
    """

    def compute_gradients(inputs: tuple[tf.Tensor, ...], output_gradient: tf.Tensor) -> tuple[tf.Tensor, ...]:
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            output = function(*inputs)
        return tuple(tape.gradient(output, inputs, output_gradient))

    compiled_function = tf.function(function, jit_compile=True, autograph=False)
    compiled_gradients = tf.function(compute_gradients, jit_compile=True, autograph=False)

    @tf.custom_gradient
    def apply_function(*inputs: tf.Tensor) -> tuple[tf.Tensor, GradientFunction]:
        return compiled_function(*inputs), lambda output_gradient: compiled_gradients(inputs, output_gradient)

    return lambda *inputs: apply_function(*map(tf.convert_to_tensor, inputs))


def apply_depthwise_conv(x: tf.Tensor, kernel: tf.Tensor, stride: int, padding: str) -> tf.Tensor:
    """Apply a depthwise convolution whose input gradient is computed as a forward convolution.

    oneDNN runs a forward convolution many times faster than the built-in gradient.

    Args:
        x: `[batch, height, width, channels]`.
        kernel: `[size, size, channels, 1]`.
        stride: The stride along both axes.
        padding: "SAME" at stride 1, or "VALID" if `x` is already padded.
    """
    strides = (1, stride, stride, 1)

    @tf.custom_gradient
    def convolve(x: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, GradientFunction]:
        def compute_gradients(output_gradient: tf.Tensor) -> tuple[tf.Tensor, ...]:
            dilated = output_gradient
            if padding == "VALID":
                dilated = _dilate_gradient(output_gradient, x.shape, kernel.shape[0], stride)
            input_gradient = tf.nn.depthwise_conv2d(dilated, tf.reverse(kernel, (0, 1)), (1, 1, 1, 1), padding)
            kernel_gradient = tf.nn.depthwise_conv2d_backprop_filter(x, kernel.shape, output_gradient, strides, padding)
            return input_gradient, kernel_gradient

        return tf.nn.depthwise_conv2d(x, kernel, strides, padding), compute_gradients

    return convolve(x, kernel)


def _dilate_gradient(gradient: tf.Tensor, input_shape: tf.TensorShape, kernel_size: int, stride: int) -> tf.Tensor:
    """Insert `stride - 1` zeros between values, and pad so that a "VALID" convolution has `input_shape`."""
    _, height, width, channels = gradient.shape
    cells = tf.reshape(gradient, (-1, height, 1, width, 1, channels))
    cells = tf.pad(cells, [(0, 0), (0, 0), (0, stride - 1), (0, 0), (0, stride - 1), (0, 0)])
    dilated = tf.reshape(cells, (-1, height * stride, width * stride, channels))

    margins = [(kernel_size - 1, input_shape[axis] - dilated.shape[axis]) for axis in (1, 2)]
    return tf.pad(dilated, [(0, 0), *margins, (0, 0)])
