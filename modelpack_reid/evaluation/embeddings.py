"""Labelled query and gallery embeddings, and the reader of the `.npz` file that `evaluate --embeddings` takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modelpack_reid.errors import UserError
from modelpack_reid.evaluation.matching import UNKNOWN_CAMERA, RetrievalLabels
from modelpack_reid.io.npz import read_npz
from modelpack_reid.retrieval.embedding_view import EmbeddingView, IndexArray
from modelpack_reid.vision.types import ImageSource

JUNK_ID = -1
"""As in Market-1501, images with this numeric identity are excluded from the evaluation."""

_SET_NAMES = ("query", "gallery")

_NamedArrays = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class EmbeddingSet:
    """The queries or the gallery of an evaluation. `image_sources` is empty if the images are not available."""

    embeddings: EmbeddingView
    labels: RetrievalLabels
    image_sources: Sequence[ImageSource] = ()

    def __len__(self) -> int:
        return len(self.labels)


def read_embedding_sets(path: Path) -> tuple[EmbeddingSet, EmbeddingSet]:
    """Read the queries and the gallery from an `.npz` file, without the junk images.

    Raises:
        UserError: If an array is missing, has the wrong shape or type, or is not finite.
    """
    arrays = read_npz(path, _SET_NAMES)
    _validate_arrays(arrays, path)

    ids = np.concatenate([arrays["query_ids"], arrays["gallery_ids"]])
    labels = _create_labels(arrays, ids)
    is_junk = ids == JUNK_ID if ids.dtype.kind in "if" else np.zeros(len(ids), bool)

    def create_set(matrix: NDArray[Any], label_offset: int) -> EmbeddingSet:
        row_indices = np.flatnonzero(~is_junk[label_offset : label_offset + len(matrix)])
        has_junk = len(row_indices) < len(matrix)
        embeddings = EmbeddingView(matrix, row_indices if has_junk else None)
        return EmbeddingSet(embeddings, labels[label_offset + row_indices])

    queries = create_set(arrays["query"], label_offset=0)
    gallery = create_set(arrays["gallery"], label_offset=len(arrays["query"]))
    return queries, gallery


def _create_labels(arrays: _NamedArrays, ids: NDArray[Any]) -> RetrievalLabels:
    """Return the labels of the queries followed by those of the gallery."""
    _, identities = np.unique(ids, return_inverse=True)
    if "query_cameras" in arrays:
        camera_names = np.concatenate([arrays["query_cameras"], arrays["gallery_cameras"]])
        _, cameras = np.unique(camera_names, return_inverse=True)
    else:
        cameras = np.full(len(ids), UNKNOWN_CAMERA)

    # With several cameras, a duplicate has the camera of its query, so the cross-camera rule already excludes it.
    has_several_cameras = cameras.max() > 0
    image_ids = np.arange(len(ids)) if has_several_cameras else _assign_image_ids(arrays["query"], arrays["gallery"])
    return RetrievalLabels(identities, cameras, image_ids)


def _assign_image_ids(queries: NDArray[Any], gallery: NDArray[Any]) -> IndexArray:
    """Number the queries and then the gallery, giving a query the ID of its duplicate in the gallery.

    A gallery row is a duplicate if it is the only one equal to the query. Several equal rows are a tie instead.
    """
    image_ids = np.arange(len(queries) + len(gallery))

    unique_ids: dict[int, int | None] = {}
    for image_id, embedding in enumerate(gallery, start=len(queries)):
        key = _hash_embedding(embedding)
        unique_ids[key] = None if key in unique_ids else image_id

    for query_index, embedding in enumerate(queries):
        duplicate_id = unique_ids.get(_hash_embedding(embedding))
        if duplicate_id is not None:
            image_ids[query_index] = duplicate_id
    return image_ids


def _hash_embedding(embedding: NDArray[Any]) -> int:
    return hash(embedding.astype(np.float32).tobytes())


def _validate_arrays(arrays: _NamedArrays, path: Path) -> None:
    has_cameras = "query_cameras" in arrays or "gallery_cameras" in arrays
    for set_name in _SET_NAMES:
        label_names = [f"{set_name}_ids", f"{set_name}_cameras"] if has_cameras else [f"{set_name}_ids"]
        for name in (set_name, *label_names):
            if name not in arrays:
                raise UserError(
                    f"{path} has no {name} array. Expected query, gallery, query_ids, gallery_ids and, optionally, "
                    "both query_cameras and gallery_cameras."
                )

        embeddings = arrays[set_name]
        if embeddings.ndim != 2 or embeddings.size == 0 or embeddings.dtype.kind not in "iuf":
            raise UserError(
                f"{path}: {set_name} is {embeddings.dtype} {embeddings.shape}. Expected a non-empty numeric array of "
                "shape [images, dim]."
            )
        # Unlike np.isfinite of the whole array, min and max allocate nothing.
        if not (np.isfinite(embeddings.min()) and np.isfinite(embeddings.max())):
            raise UserError(f"{path}: {set_name} contains NaN or infinity. Check the model that produced it.")

        for name in label_names:
            if arrays[name].shape != (len(embeddings),):
                raise UserError(
                    f"{path}: {name} has shape {arrays[name].shape}. Expected ({len(embeddings)},), one value per row "
                    f"of {set_name}."
                )

    query_dim = arrays["query"].shape[1]
    gallery_dim = arrays["gallery"].shape[1]
    if query_dim != gallery_dim:
        raise UserError(
            f"{path}: query has {query_dim} dimensions and gallery has {gallery_dim}. Compute both with one model."
        )
