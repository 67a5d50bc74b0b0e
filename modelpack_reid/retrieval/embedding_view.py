"""A selection of the rows of an embedding matrix, which is read on demand."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float32]
IndexArray = NDArray[np.int64]


@dataclass(frozen=True)
class EmbeddingView:
    """Selected rows of a matrix. The matrix is never copied whole, so it may be a memory-mapped file of any size.

    Attributes:
        matrix: `[rows, dim]`, of any numeric type.
        row_indices: The rows of `matrix` that are in the view, or None for all of them.
    """

    matrix: NDArray[Any]
    row_indices: IndexArray | None = None

    def __len__(self) -> int:
        return len(self.matrix if self.row_indices is None else self.row_indices)

    @property
    def embedding_dim(self) -> int:
        return int(self.matrix.shape[1])

    def read_rows(self, indices: slice | IndexArray = slice(None)) -> FloatArray:
        """Return the embeddings at `indices` of the view as float32, `[indices, dim]`. The default is all of them."""
        matrix_indices = indices if self.row_indices is None else self.row_indices[indices]
        return np.asarray(self.matrix[matrix_indices], np.float32)
