"""Fusion of element-wise operations in a training step that XLA does not compile as a whole."""

from collections.abc import Callable, Sequence

from modelpack_reid.models.types import ForwardOptions, Tensor


def apply_fused(function: Callable[..., Tensor], inputs: Sequence[Tensor], options: ForwardOptions) -> Tensor:
    """Return `function(*inputs)`, with its operations fused if the backend does not do that for the whole step."""
    if options.use_cpu_kernels:
        from modelpack_reid.models.cpu_kernels import fuse_operations

        function = fuse_operations(function)
    return function(*inputs)
