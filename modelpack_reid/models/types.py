"""Types that the layers share. This module does not import Keras."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from numpy.typing import NDArray

Tensor = Any
"""A tensor of the active Keras backend."""

NamedArrays = dict[str, NDArray[Any]]
"""Weight values by tensor name."""


@dataclass(frozen=True)
class ForwardOptions:
    """Options of one forward pass. The defaults select float32 inference.

    Attributes:
        precision: The dtype of the backbone's activations.
        momentum: Batch-norm momentum, the fraction of the running statistics that an update keeps. If set, batch norm
            uses and records batch statistics; if None, it uses the running statistics.
        use_cpu_kernels: Whether to use `cpu_kernels`, for training with TensorFlow on a CPU without XLA.
        convolution: One of `devices.CONVOLUTION_METHODS`.
        use_xla: Whether XLA compiles the pass, as it always does under JAX.
        is_frame_batch: Whether the images are frames, whose batch-norm statistics differ from those of crops.
        replica_mean: Averages a tensor over the replicas that share a batch. None on a single device.
        branch_scales: For drop path, the factor of each residual branch of a transformer, `[crops, blocks, 2]`.
        rebuilds_statistics: Whether each convolution's batch norm takes the statistics of this pass, and changes its
            scale and offset so that its output stays the same.
    """

    precision: str = "float32"
    momentum: Tensor | None = None
    use_cpu_kernels: bool = False
    convolution: str = "direct"
    use_xla: bool = False
    is_frame_batch: bool = False
    replica_mean: Callable[[Tensor], Tensor] | None = None
    branch_scales: Tensor | None = None
    rebuilds_statistics: bool = False


class ParameterGroup(Enum):
    """A set of trainable variables that share a learning-rate multiplier."""

    BACKBONE = auto()
    BACKBONE_NORM = auto()
    HEAD = auto()
