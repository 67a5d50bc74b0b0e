"""The base class of all layers.

Weights are float32 and every layer computes in the dtype of its input, so one network runs at any precision.
The name of a layer and of its weights form a tensor name in checkpoints, `LAYER/WEIGHT`, and must not change.
"""

import random
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from numpy.typing import ArrayLike


class BaseLayer(keras.layers.Layer):
    """A layer that creates its weights in its constructor and does not cast its inputs.

    Attributes:
        replacement: If set, it is called instead of the layer, so that an export can substitute other layers.
    """

    replacement: Callable[..., Any] | None = None

    def __init__(self, name: str) -> None:
        super().__init__(name=name, dtype="float32", autocast=False)
        self.built = True

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return (self.replacement or super().__call__)(*arguments, **keywords)

    def create_weight(
        self, name: str, shape: tuple[int, ...], *, mean: ArrayLike = 0, std: float = 0, trainable: bool = True
    ) -> keras.Variable:
        """Add a weight drawn from a normal distribution, or filled with `mean` if `std` is 0.

        NumPy draws the values, because JAX would compile a random generator for each shape. The seed comes from the
        `random` module, which `keras.utils.set_random_seed` seeds.
        """
        values = np.full(shape, mean, np.float32)
        if std:
            generator = np.random.default_rng(random.getrandbits(64))
            values += std * generator.standard_normal(shape, np.float32)
        return self.add_weight(shape, lambda *_, **__: values, trainable=trainable, name=name)

    def get_named_variables(self) -> dict[str, keras.Variable]:
        """Return all variables by their tensor name in a checkpoint."""
        return {variable.path: variable for variable in self.variables}

    def find_layers[LayerT](self, layer_type: type[LayerT]) -> list[LayerT]:
        """Return the layers of `layer_type` among this layer and all its descendants."""
        return [layer for layer in self._flatten_layers() if isinstance(layer, layer_type)]
