"""The detector's multi-scale grid of cells, and the assignment of ground-truth boxes to those cells."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from modelpack_reid.vision.boxes import compute_iou
from modelpack_reid.vision.types import Shape

BACKGROUND_CLASS = -1
IGNORED_CLASS = -2
NO_CELL = -1

MAX_CELLS_PER_BOX = 9

ANCHOR_SCALE = 6
"""A feature level is best matched to boxes whose geometric mean side is this multiple of its stride."""

MIN_BOX_SIDE = 1e-3
"""In pixels. It keeps the aspect ratio of an empty box finite."""

CANDIDATE_OFFSETS = np.array(list(np.ndindex(3, 3))) - 1
"""The xy offsets, in cells, of a box's candidates from the cell that contains its centre."""


class CellGrid(NamedTuple):
    """The cells of all feature levels, ordered by level, then row, then column.

    Attributes:
        centers: `[cells, 2]`, xy in pixels.
        strides: `[cells, 1]`, in pixels.
        level_strides: The stride of each level, from the finest.
        frame_shape: Height and width of the frames.
    """

    centers: NDArray[np.float32]
    strides: NDArray[np.float32]
    level_strides: tuple[int, ...]
    frame_shape: Shape


@lru_cache(maxsize=4)
def get_cell_grid(frame_shape: Shape, level_strides: tuple[int, ...]) -> CellGrid:
    """Return the grid for frames of `frame_shape`. The arrays are cached, so do not modify them."""
    height, width = frame_shape
    centers = []
    strides = []
    for stride in level_strides:
        rows, columns = np.mgrid[: height // stride, : width // stride]
        centers.append((np.column_stack([columns.ravel(), rows.ravel()]) + 0.5) * stride)
        strides.append(np.full((rows.size, 1), stride))
    return CellGrid(
        np.concatenate(centers).astype(np.float32),
        np.concatenate(strides).astype(np.float32),
        level_strides,
        frame_shape,
    )


def encode_targets(boxes: NDArray[Any], classes: NDArray[Any], grid: CellGrid) -> dict[str, NDArray[Any]]:
    """Assign the boxes of one frame to grid cells, similarly to ATSS (Zhang et al. 2020).

    Each box takes up to `MAX_CELLS_PER_BOX` of the cells inside it, by match score. If two boxes select the same cell,
    the higher score wins.

    Args:
        boxes: `[boxes, 4]`, xyxy in pixels of the frame.
        classes: `[boxes]`, a class index, or `IGNORED_CLASS` for a region that is excluded from the loss.
        grid: The cells of the frame.

    Returns:
        `cell_classes`, `[cells]`: a class index, `BACKGROUND_CLASS` or `IGNORED_CLASS`; and `cell_boxes`, `[cells, 4]`:
        the box assigned to each cell, or zeros.
    """
    cell_count = len(grid.centers)
    cell_classes = np.full(cell_count, BACKGROUND_CLASS, np.int32)
    cell_boxes = np.zeros((cell_count, 4), np.float32)
    cell_scores = np.full(cell_count, -np.inf)

    for box, class_index in zip(boxes, classes.astype(int), strict=True):
        box_center = (box[:2] + box[2:]) / 2
        box_size = np.maximum(box[2:] - box[:2], MIN_BOX_SIDE)

        # The search region is at least one cell large, so that even a smaller box gets its nearest cell.
        region_size = np.maximum(box_size, grid.level_strides[0])
        cells = np.flatnonzero((abs(grid.centers - box_center) <= region_size / 2).all(axis=1))
        if class_index == IGNORED_CLASS:
            background_cells = cells[cell_classes[cells] == BACKGROUND_CLASS]
            cell_classes[background_cells] = IGNORED_CLASS
            continue

        # The match score is the IoU with the cell's anchor, reduced with the distance from the centre of the box.
        centers = grid.centers[cells]
        scores = compute_iou(_make_anchors(centers, grid.strides[cells], box_size), box)
        scores *= 1 - (((centers - box_center) / region_size) ** 2).sum(axis=1)
        top_matches = np.argsort(-scores, kind="stable")[:MAX_CELLS_PER_BOX]

        # A box's best cell outranks the other cells of any box, so that a small box next to a large one keeps a cell.
        scores[top_matches[:1]] += 1
        winning_matches = top_matches[scores[top_matches] > cell_scores[cells[top_matches]]]

        assigned_cells = cells[winning_matches]
        cell_scores[assigned_cells] = scores[winning_matches]
        cell_classes[assigned_cells] = class_index
        cell_boxes[assigned_cells] = box
    return {"cell_classes": cell_classes, "cell_boxes": cell_boxes}


def encode_candidates(
    boxes: NDArray[Any], classes: NDArray[Any], grid: CellGrid, max_box_count: int
) -> dict[str, NDArray[Any]]:
    """List the boxes of one frame and the 3x3 cells around each on every level, for `losses.assignment.assign_cells`.

    Boxes beyond `max_box_count` become ignore regions. The other arguments are those of `encode_targets`.

    Returns:
        `boxes`, `[max_box_count, 4]`; `box_classes`, `[max_box_count]`, padded with `BACKGROUND_CLASS`; `box_cells`,
        `[max_box_count, candidates]`, a cell index or `NO_CELL`; and `cell_classes`, `[cells]`, the class of each cell
        if it is not assigned.
    """
    is_listed = (classes != IGNORED_CLASS) & (np.cumsum(classes != IGNORED_CLASS) <= max_box_count)
    ignored_boxes = boxes[~is_listed]
    cell_classes = encode_targets(ignored_boxes, np.full(len(ignored_boxes), IGNORED_CLASS), grid)["cell_classes"]

    boxes = boxes[is_listed]
    centers = (boxes[:, :2] + boxes[:, 2:]) / 2
    level_cells = []
    first_cell = 0
    for stride in grid.level_strides:
        row_count, column_count = np.array(grid.frame_shape) // stride
        positions = (centers // stride).astype(np.int32)[:, None] + CANDIDATE_OFFSETS
        is_inside = ((positions >= 0) & (positions < (column_count, row_count))).all(axis=-1)
        level_cells.append(np.where(is_inside, first_cell + positions @ (1, column_count), NO_CELL))
        first_cell += row_count * column_count

    def pad_rows(array: NDArray[Any], value: int) -> NDArray[Any]:
        padding = np.full((max_box_count - len(array), *array.shape[1:]), value, array.dtype)
        return np.concatenate([array, padding])

    return {
        "boxes": pad_rows(boxes.astype(np.float32), 0),
        "box_classes": pad_rows(classes[is_listed].astype(np.int32), BACKGROUND_CLASS),
        "box_cells": pad_rows(np.hstack(level_cells).astype(np.int32), NO_CELL),
        "cell_classes": cell_classes,
    }


def _make_anchors(centers: NDArray[Any], strides: NDArray[Any], box_size: NDArray[Any]) -> NDArray[Any]:
    """Return one xyxy anchor per cell, with the aspect ratio of `box_size` and the scale of the cell's level."""
    half_sizes = ANCHOR_SCALE * strides * box_size / np.sqrt(box_size.prod()) / 2
    return np.hstack([centers - half_sizes, centers + half_sizes])
