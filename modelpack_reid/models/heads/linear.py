"""The linear layer that classifies crops, and that gives the outputs of the detection head."""

from collections.abc import Sequence

from keras import ops

from modelpack_reid.models.base_layer import BaseLayer
from modelpack_reid.models.types import Tensor


class Linear(BaseLayer):
    """A fully connected layer over the last axis."""

    def __init__(
        self, name: str, in_features: int, out_features: int, initial_bias: float | Sequence[float] = 0.0
    ) -> None:
        super().__init__(name)
        self.kernel = self.create_weight("kernel", (in_features, out_features), std=0.001)
        self.bias = self.create_weight("bias", (out_features,), mean=initial_bias)

    def call(self, features: Tensor, output_range: range | None = None) -> Tensor:
        """Map `[..., in_features]` to the output features in `output_range`, or to all."""
        kernel, bias = self.select_weights(output_range)
        return ops.matmul(features, kernel) + bias

    def select_weights(self, output_range: range | None) -> tuple[Tensor, Tensor]:
        """Return the kernel and the bias of the output features in `output_range`, or of all."""
        outputs = slice(output_range.start, output_range.stop) if output_range else slice(None)
        return self.kernel[:, outputs], self.bias[outputs]
