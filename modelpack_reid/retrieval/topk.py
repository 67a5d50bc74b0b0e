"""Streaming top-k selection over the rows of a matrix that is computed one block at a time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_CANDIDATES_PER_RESULT = 4
"""With more candidates than this per top-k entry, a block is partitioned before its candidates are sorted."""


def update_top_k(
    block: NDArray[Any], column_offset: int, top_indices: NDArray[Any], top_values: NDArray[np.float32]
) -> None:
    """Merge one block of columns into each row's k largest values, in place.

    Only the values that exceed their row's current k-th largest are sorted. After the first blocks there are few.

    Args:
        block: `[rows, block_width]` values.
        column_offset: The index of the block's first column in the whole matrix.
        top_indices: `[rows, k]` column indices of `top_values`.
        top_values: `[rows, k]` largest values so far, in descending order. Initialise it with -inf.
    """
    k = top_values.shape[1]
    flat_indices = _find_candidates(block, top_values)
    if not len(flat_indices):
        return
    rows, columns = np.divmod(flat_indices, block.shape[1])

    # For each row that has candidates, build a padded row: its current top k, then its candidates.
    changed_rows, first_candidates, candidate_counts = np.unique(rows, return_index=True, return_counts=True)
    merged_values = np.full((len(changed_rows), k + candidate_counts.max()), -np.inf, np.float32)
    merged_indices = np.zeros(merged_values.shape, np.intp)
    merged_values[:, :k] = top_values[changed_rows]
    merged_indices[:, :k] = top_indices[changed_rows]

    merged_rows = np.repeat(np.arange(len(changed_rows)), candidate_counts)
    merged_columns = k + np.arange(len(flat_indices)) - np.repeat(first_candidates, candidate_counts)
    merged_values[merged_rows, merged_columns] = block[rows, columns]
    merged_indices[merged_rows, merged_columns] = column_offset + columns

    order = np.argsort(-merged_values, axis=1, kind="stable")[:, :k]
    top_values[changed_rows] = np.take_along_axis(merged_values, order, axis=1)
    top_indices[changed_rows] = np.take_along_axis(merged_indices, order, axis=1)


def _find_candidates(block: NDArray[Any], top_values: NDArray[np.float32]) -> NDArray[np.intp]:
    """Return the flat indices of the values of `block` that may enter the top k, grouped by row."""
    flat_indices = np.flatnonzero(block > top_values[:, -1:])
    if len(flat_indices) <= MAX_CANDIDATES_PER_RESULT * top_values.size:
        return flat_indices

    k = top_values.shape[1]
    row_count, block_width = block.shape
    columns = np.argpartition(block, -k, axis=1)[:, -k:]
    row_offsets = block_width * np.arange(row_count)[:, None]
    return np.ravel(row_offsets + columns)
