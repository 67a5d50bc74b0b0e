"""The optimised convolution and batch-norm paths, compared with Keras' own layers."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from modelpack_reid.models.convolution import convolve
from modelpack_reid.models.layers import ConvBatchNorm
from modelpack_reid.models.types import ForwardOptions

CHANNELS = 6


@pytest.mark.parametrize(
    ("kernel_size", "stride", "is_depthwise"), [(3, 1, False), (3, 2, False), (1, 1, False), (3, 1, True), (3, 2, True)]
)
@pytest.mark.parametrize(
    ("convolution", "use_cpu_kernels"), [("direct", True), ("rearranged", True), ("matmul", True), ("matmul", False)]
)
def test_convolution_methods_match_keras_values_and_gradients(
    kernel_size, stride, is_depthwise, convolution, use_cpu_kernels
):
    keras.utils.set_random_seed(0)
    x = tf.random.stateless_normal((5, 8, 5, CHANNELS), seed=(0, 0))
    layer = ConvBatchNorm("conv", "norm", CHANNELS, CHANNELS, kernel_size, is_depthwise=is_depthwise)

    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        actual = layer(
            x,
            options=ForwardOptions(momentum=0.9, use_cpu_kernels=use_cpu_kernels, convolution=convolution),
            stride=stride,
        )

        dense_kernel = layer.kernel * np.eye(CHANNELS, dtype="float32") if is_depthwise else layer.kernel
        padded = keras.layers.ZeroPadding2D(kernel_size // 2)(x)
        convolved = keras.ops.conv(padded, dense_kernel, stride)
        expected = keras.layers.BatchNormalization(epsilon=1e-5)(convolved, training=True)

    np.testing.assert_allclose(actual, expected, atol=1e-4)
    output_gradient = tf.random.stateless_normal(expected.shape, seed=(0, 1))
    for source in (x, layer.kernel.value):
        actual_gradient = tape.gradient(actual, source, output_gradient)
        expected_gradient = tape.gradient(expected, source, output_gradient)
        np.testing.assert_allclose(actual_gradient, expected_gradient, atol=1e-3)


@pytest.mark.parametrize(("shape", "stride"), [((4, 2), 1), ((5, 2), 2), ((1, 1), 1), ((2, 1), 2)])
def test_xla_path_for_small_feature_maps_matches_convolution(shape, stride):
    x = tf.random.stateless_normal((2, *shape, 4), seed=(0, 0))
    kernel = tf.random.stateless_normal((3, 3, 4, 5), seed=(0, 0))

    actual = convolve(x, kernel, stride, ForwardOptions(use_xla=True), is_trainable=True)

    expected = keras.ops.conv(keras.layers.ZeroPadding2D(1)(x), kernel, stride)
    np.testing.assert_allclose(actual, expected, atol=1e-5)
