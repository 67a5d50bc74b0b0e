"""Embeddings with their image paths, and the `.npz` format that `predict` writes and `search` reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modelpack_reid.errors import UserError
from modelpack_reid.inference.model_card import ModelCard
from modelpack_reid.io.npz import read_npz
from modelpack_reid.io.outputs import write_atomically
from modelpack_reid.io.versions import require_supported_version

FORMAT_VERSION = 1


@dataclass(frozen=True)
class EmbeddingGallery:
    """One embedding per image or per detected box.

    Attributes:
        embeddings: `[rows, dim]`.
        paths: `[rows]` image paths.
        boxes: `[rows, 4]` xyxy boxes in pixels, with NaN in the rows of whole images. None if no row has a box.
    """

    embeddings: NDArray[Any]
    paths: NDArray[np.str_]
    boxes: NDArray[np.float32] | None = None

    def __len__(self) -> int:
        return len(self.paths)

    def get_box(self, index: int) -> list[float] | None:
        """Return the xyxy box of row `index`, or None if the row is a whole image."""
        if self.boxes is None or np.isnan(self.boxes[index]).any():
            return None
        box: list[float] = self.boxes[index].tolist()
        return box

    def write(self, path: Path, card: ModelCard, **extra_arrays: Any) -> None:
        """Write an `.npz` file atomically, with the weights digest of the model that `card` describes."""
        arrays = {"embeddings": self.embeddings, "paths": self.paths, **extra_arrays}
        if self.boxes is not None:
            arrays["boxes"] = self.boxes
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            np.savez(file, format_version=FORMAT_VERSION, origin=card.weights_digest, **arrays)

    @classmethod
    def read(cls, path: Path, card: ModelCard) -> "EmbeddingGallery":
        """Read an `.npz` file. One from another program needs only an `embeddings` array.

        Raises:
            UserError: If the file is malformed, or is not from the model that `card` describes.
        """
        arrays = read_npz(path)
        require_supported_version(path, int(arrays.get("format_version", 0)), FORMAT_VERSION)
        if "origin" in arrays:
            require_same_model(path, str(arrays["origin"]), card)

        embedding_dim = card.architecture.embedding_dim
        expectation = f"Expected a non-empty [images, {embedding_dim}] array of floats, as `predict` writes it."
        embeddings = arrays.get("embeddings")
        if embeddings is None:
            raise UserError(f"{path} has no embeddings array. {expectation}")
        if embeddings.shape[1:] != (embedding_dim,) or embeddings.dtype.kind != "f" or not len(embeddings):
            raise UserError(f"{path}: embeddings is {embeddings.dtype} {embeddings.shape}. {expectation}")

        row_count = len(embeddings)
        for name, expected_shape in {"paths": (row_count,), "boxes": (row_count, 4)}.items():
            if name in arrays and arrays[name].shape != expected_shape:
                raise UserError(
                    f"{path}: {name} has shape {arrays[name].shape}. Expected {expected_shape}, one row per embedding."
                )

        paths = arrays.get("paths")
        if paths is None:
            paths = np.char.add("row ", np.arange(row_count).astype(str))
        return cls(embeddings, paths, arrays.get("boxes"))


def concatenate_galleries(galleries: Sequence[EmbeddingGallery]) -> EmbeddingGallery:
    """Concatenate the rows of `galleries`. A single gallery is returned as it is, so it stays memory-mapped."""
    if len(galleries) == 1:
        return galleries[0]

    boxes = [
        np.full((len(gallery), 4), np.nan, np.float32) if gallery.boxes is None else gallery.boxes
        for gallery in galleries
    ]
    return EmbeddingGallery(
        embeddings=np.concatenate([gallery.embeddings for gallery in galleries]),
        paths=np.concatenate([gallery.paths for gallery in galleries]),
        boxes=np.concatenate(boxes),
    )


def require_same_model(source: Path, weights_digest: str, card: ModelCard) -> None:
    """Raise `UserError` unless `weights_digest`, which was read from `source`, is that of the model of `card`."""
    if weights_digest != card.weights_digest:
        raise UserError(
            f"{source} was created by another model, so its embeddings are not comparable with this model's. "
            "Use that model or one of its exports, or create a new file."
        )
