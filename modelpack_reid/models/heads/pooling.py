"""Global pooling of a `[batch, rows, columns, channels]` feature map to float32 `[batch, channels]`."""

from keras import ops

from modelpack_reid.models.base_layer import BaseLayer
from modelpack_reid.models.config import DEFAULT_GEM_EXPONENT
from modelpack_reid.models.types import Tensor

MIN_GEM_INPUT = 1e-6


def apply_average_pooling(feature_map: Tensor) -> Tensor:
    """Return the mean of each channel."""
    return ops.mean(ops.cast(feature_map, "float32"), axis=(1, 2))


def apply_generalized_mean_pooling(feature_map: Tensor, exponent: Tensor) -> Tensor:
    """Return the generalised mean of each channel of a non-negative feature map."""
    powers = ops.power(ops.maximum(ops.cast(feature_map, "float32"), MIN_GEM_INPUT), exponent)
    return ops.power(apply_average_pooling(powers), 1 / exponent)


class GeneralizedMeanPooling(BaseLayer):
    """GeM pooling (Radenović et al. 2018), whose learned exponent lies between average (1) and max (infinity)."""

    def __init__(self) -> None:
        super().__init__("pooling")
        self.exponent = self.create_weight("exponent", (1,), mean=DEFAULT_GEM_EXPONENT)

    def call(self, feature_map: Tensor) -> Tensor:
        """Pool with the current exponent."""
        return apply_generalized_mean_pooling(feature_map, self.exponent)
