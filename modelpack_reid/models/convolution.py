"""2-D convolutions with PyTorch's padding, computed by any of `devices.CONVOLUTION_METHODS`.

Activations are `[batch, height, width, channels]`, and kernels are `[size, size, in_channels, out_channels]`.
"""

import numpy as np
from keras import ops

from modelpack_reid.models.types import ForwardOptions, Tensor

MAX_REARRANGED_WIDTH = 8
"""Maximum width of a feature map for which rearranging it for oneDNN saves time."""
MAX_MATMUL_KERNEL_SIZE = 3
"""The patches of a larger kernel take too much memory."""


def convolve(x: Tensor, kernel: Tensor, stride: int, options: ForwardOptions, *, is_trainable: bool) -> Tensor:
    """Apply a dense convolution. `is_trainable` enables the forms that speed up the kernel's gradient."""
    kernel_size = kernel.shape[0]
    _, height, width, _ = x.shape
    # XLA swaps the operands of a convolution whose feature map is smaller than its kernel, which is 100 times slower on
    # a CPU.
    if options.use_xla and min(height, width) < kernel_size:
        return _convolve_as_matmul(x, kernel, stride)

    if options.convolution == "matmul" and kernel_size <= MAX_MATMUL_KERNEL_SIZE:
        if not options.use_cpu_kernels or kernel_size == stride == 1:
            return _convolve_as_matmul(x, kernel, stride)
        if stride == 1:
            from modelpack_reid.models.cpu_kernels import apply_matmul_conv

            return apply_matmul_conv(x, kernel)

    if options.convolution == "rearranged" and is_trainable and stride == 1 and width <= MAX_REARRANGED_WIDTH:
        if kernel_size == 1:
            return _convolve_as_row(x, kernel)
        if height > kernel_size:  # For a volume of smaller depth, oneDNN has only its slow reference kernel.
            return _convolve_across_batch(x, kernel)

    x, padding = _pad_for_stride(x, kernel_size, stride)
    return ops.conv(x, kernel, stride, padding)


def convolve_depthwise(x: Tensor, kernel: Tensor, stride: int, options: ForwardOptions) -> Tensor:
    """Apply a depthwise convolution with a `[size, size, 1, channels]` kernel."""
    x, padding = _pad_for_stride(x, kernel.shape[0], stride)
    kernel = ops.transpose(kernel, (0, 1, 3, 2))
    if options.use_cpu_kernels:
        from modelpack_reid.models.cpu_kernels import apply_depthwise_conv

        return apply_depthwise_conv(x, kernel, stride, padding.upper())
    return ops.depthwise_conv(x, kernel, stride, padding)


def get_margin(kernel_size: int) -> int:
    """Return the rows and columns of padding that a convolution has on each side."""
    return (kernel_size - 1) // 2


def pad_spatially(x: Tensor, margin: int) -> Tensor:
    """Add `margin` rows and columns of zeros on each side."""
    return ops.pad(x, [(0, 0), (margin, margin), (margin, margin), (0, 0)])


def _pad_for_stride(x: Tensor, kernel_size: int, stride: int) -> tuple[Tensor, str]:
    """Return the input and the Keras padding mode that together pad symmetrically, as "same" does only at stride 1."""
    if stride == 1:
        return x, "same"
    if kernel_size > 1:
        x = pad_spatially(x, get_margin(kernel_size))
    return x, "valid"


def _convolve_as_matmul(x: Tensor, kernel: Tensor, stride: int) -> Tensor:
    """Compute a convolution as one matrix product over image patches (im2col)."""
    _, height, width, _ = x.shape
    kernel_size = kernel.shape[0]
    patches = x
    if kernel_size > 1 or stride > 1:
        padded = pad_spatially(x, get_margin(kernel_size))
        shifted_maps = [
            padded[:, top : top + height : stride, left : left + width : stride]
            for top, left in np.ndindex(kernel_size, kernel_size)
        ]
        patches = ops.concatenate(shifted_maps, axis=-1)

    out_channels = kernel.shape[-1]
    output = ops.matmul(ops.reshape(patches, (-1, patches.shape[-1])), ops.reshape(kernel, (-1, out_channels)))
    return ops.reshape(output, (-1, *patches.shape[1:3], out_channels))


def _convolve_as_row(x: Tensor, kernel: Tensor) -> Tensor:
    """Compute a 1x1 convolution with each feature map flattened to one row. See `_convolve_across_batch` for why."""
    _, height, width, channels = x.shape
    row = ops.reshape(x, (-1, 1, height * width, channels))
    return ops.reshape(ops.conv(row, kernel), (-1, height, width, kernel.shape[-1]))


def _convolve_across_batch(x: Tensor, kernel: Tensor) -> Tensor:
    """Compute a 2-D convolution as a 3-D convolution whose innermost spatial axis is the batch.

    oneDNN unrolls along the innermost spatial axis. The last feature maps of a crop are 4 or 8 cells wide, so its 2-D
    kernels, especially that of the weight gradient, run at less than half their speed.
    """
    volume = ops.expand_dims(ops.transpose(x, (1, 2, 0, 3)), axis=0)
    output = ops.conv(volume, ops.expand_dims(kernel, axis=2), strides=1, padding="same")
    return ops.transpose(ops.squeeze(output, axis=0), (2, 0, 1, 3))
