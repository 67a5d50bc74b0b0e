"""L2 normalisation of embeddings, and the names of the distance metrics between them."""

from types import ModuleType
from typing import Any

import numpy as np

COSINE = "cosine"
EUCLIDEAN = "euclidean"
DISTANCE_METRICS = (COSINE, EUCLIDEAN)

MIN_SQUARED_NORM = 1e-12
"""Keeps the result and its gradient finite for a zero vector."""


def l2_normalize(vectors: Any, axis: int = -1, array_module: ModuleType = np) -> Any:
    """Scale `vectors` to an L2 norm of 1 along `axis`. A zero vector stays zero.

    Args:
        vectors: A NumPy array or a Keras tensor.
        axis: The axis of each vector's components.
        array_module: `numpy` for an array, or `keras.ops` for a tensor.
    """
    squared_norms = array_module.sum(vectors * vectors, axis, keepdims=True)
    return vectors / array_module.sqrt(array_module.maximum(squared_norms, MIN_SQUARED_NORM))
