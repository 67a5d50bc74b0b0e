"""The `--memory` file, which stores an `IdentityGallery` between runs as an `.npz` archive."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modelpack_reid.errors import UserError
from modelpack_reid.identities.calibration import CalibrationPairs
from modelpack_reid.identities.footage_log import SPAN_FIELD_COUNT, FootageLog
from modelpack_reid.identities.gallery import IdentityGallery
from modelpack_reid.inference.model_card import ModelCard
from modelpack_reid.io.npz import read_npz
from modelpack_reid.io.outputs import acquire_lock, write_atomically
from modelpack_reid.io.versions import require_supported_version
from modelpack_reid.retrieval.gallery import require_same_model

FORMAT_VERSION = 2
FIRST_VERSION_WITH_FOOTAGE_LOG = 2
OWNER_ONLY_FILE_MODE = 0o600
"""Embeddings are personal data."""


class GalleryKey(StrEnum):
    """The names of the arrays in the file. The values are part of the file format, and must not change."""

    FORMAT_VERSION = "format_version"
    WEIGHTS_DIGEST = "origin"
    MEAN_EMBEDDINGS = "means"
    PERSON_IDS = "numbers"
    VISIT_COUNTS = "visits"
    LAST_SEEN_TIMES = "last_seen"
    NEXT_PERSON_ID = "next_number"
    POSITIVE_DISTANCES = "same"
    NEGATIVE_DISTANCES = "different"
    FOOTAGE_SPANS = "footage_spans"
    FOOTAGE_TIMESTAMPS = "footage_times"


@contextmanager
def open_identity_gallery(path: Path | None, card: ModelCard) -> Iterator[IdentityGallery]:
    """Lock and read a gallery file. Write it before the context exits, so that no other run's update is lost.

    Args:
        path: The file. If it is None or does not exist, the gallery is empty.
        card: The card of the embedder.

    Raises:
        UserError: If another run holds the lock, or as `read_identity_gallery` does.
    """
    empty_gallery = IdentityGallery.create_empty(card.architecture.embedding_dim or 0)
    if path is None:
        yield empty_gallery
        return

    # All symbolic links to one file share its lock.
    target_path = path.resolve()
    lock_path = target_path.with_name(f".{target_path.name}.lock")
    conflict_message = f"Another run is using {path}. Pass all cameras to one run, or wait until that run has ended."
    with acquire_lock(lock_path, conflict_message):
        yield read_identity_gallery(path, card) if path.exists() else empty_gallery


def write_identity_gallery(path: Path, gallery: IdentityGallery, card: ModelCard) -> None:
    """Write `gallery` atomically, with the identity of the embedder `card`. Only the owner can read the file."""
    arrays: dict[str, Any] = {
        GalleryKey.FORMAT_VERSION: FORMAT_VERSION,
        GalleryKey.WEIGHTS_DIGEST: card.weights_digest,
        GalleryKey.MEAN_EMBEDDINGS: gallery.mean_embeddings,
        GalleryKey.PERSON_IDS: gallery.person_ids,
        GalleryKey.VISIT_COUNTS: gallery.visit_counts,
        GalleryKey.LAST_SEEN_TIMES: gallery.last_seen_times,
        GalleryKey.NEXT_PERSON_ID: gallery.next_person_id,
        GalleryKey.POSITIVE_DISTANCES: gallery.calibration_pairs.positive_distances,
        GalleryKey.NEGATIVE_DISTANCES: gallery.calibration_pairs.negative_distances,
        GalleryKey.FOOTAGE_SPANS: gallery.footage_log.spans,
        GalleryKey.FOOTAGE_TIMESTAMPS: gallery.footage_log.timestamps,
    }
    with write_atomically(path) as temporary_path:
        temporary_path.touch(OWNER_ONLY_FILE_MODE)
        with temporary_path.open("wb") as file:
            np.savez(file, **arrays)


def read_identity_gallery(path: Path, card: ModelCard) -> IdentityGallery:
    """Read a gallery that was written with the embedder `card`, or with an export of the same weights.

    Raises:
        UserError: If the file is not a gallery, has a newer format version, or is from another model.
    """
    arrays = read_npz(path)
    try:
        version = int(arrays[GalleryKey.FORMAT_VERSION])
        require_supported_version(path, version, FORMAT_VERSION)
        gallery = _parse_gallery(arrays, version)
        require_same_model(path, str(arrays[GalleryKey.WEIGHTS_DIGEST]), card)
        _check_array_shapes(gallery, card.architecture.embedding_dim)
    except (KeyError, ValueError, TypeError) as error:
        raise UserError(
            f"{path} is not a --memory file, and has not been modified. Pass another path as --memory."
        ) from error
    return gallery


def _parse_gallery(arrays: Mapping[str, NDArray[Any]], version: int) -> IdentityGallery:
    footage_log = FootageLog()
    if version >= FIRST_VERSION_WITH_FOOTAGE_LOG:
        footage_log = FootageLog(
            spans=arrays[GalleryKey.FOOTAGE_SPANS].astype(np.uint64),
            timestamps=arrays[GalleryKey.FOOTAGE_TIMESTAMPS].astype(float),
        )

    return IdentityGallery(
        mean_embeddings=arrays[GalleryKey.MEAN_EMBEDDINGS],
        person_ids=arrays[GalleryKey.PERSON_IDS],
        visit_counts=arrays[GalleryKey.VISIT_COUNTS],
        last_seen_times=arrays[GalleryKey.LAST_SEEN_TIMES],
        next_person_id=int(arrays[GalleryKey.NEXT_PERSON_ID]),
        calibration_pairs=CalibrationPairs(
            positive_distances=arrays[GalleryKey.POSITIVE_DISTANCES],
            negative_distances=arrays[GalleryKey.NEGATIVE_DISTANCES],
        ),
        footage_log=footage_log,
    )


def _check_array_shapes(gallery: IdentityGallery, embedding_dim: int | None) -> None:
    """Raise `ValueError` unless the arrays of `gallery` agree with each other and with `embedding_dim`."""
    expected_shape = (len(gallery), embedding_dim)
    if gallery.mean_embeddings.shape != expected_shape:
        raise ValueError(f"Expected embeddings of shape {expected_shape}, got {gallery.mean_embeddings.shape}.")
    if len(gallery.visit_counts) != len(gallery) or len(gallery.last_seen_times) != len(gallery):
        raise ValueError(f"Expected {len(gallery)} visit counts and last-seen times.")

    footage_log = gallery.footage_log
    expected_span_shape = (*footage_log.timestamps.shape, SPAN_FIELD_COUNT)
    if footage_log.spans.shape != expected_span_shape:
        raise ValueError(f"Expected footage spans of shape {expected_span_shape}, got {footage_log.spans.shape}.")
