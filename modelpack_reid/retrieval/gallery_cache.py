"""Embedding of image files, with an on-disk cache so that only new or modified files are embedded again."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from filelock import FileLock

from modelpack_reid.data.index import UNKNOWN_STAT_HASH, compute_stat_hash
from modelpack_reid.data.inputs import SkippedImages
from modelpack_reid.errors import UserError
from modelpack_reid.inference.model import Model
from modelpack_reid.io.cache import get_cache_directory, prune_cache
from modelpack_reid.io.hashing import compute_hash
from modelpack_reid.io.npz import read_npz
from modelpack_reid.io.outputs import LOCK_FILE
from modelpack_reid.retrieval.embedding_view import FloatArray
from modelpack_reid.retrieval.gallery import EmbeddingGallery
from modelpack_reid.vision.images import ImageFile

logger = logging.getLogger(__name__)

MAX_CACHED_GALLERIES = 16
STAT_HASHES_KEY = "stamps"
"""The array of a cache entry that stores each file's `compute_stat_hash`."""


@dataclass(frozen=True)
class _CacheLookup:
    """The still valid embeddings of a cache entry by image path, and the entry's total row count."""

    embeddings: dict[str, FloatArray] = field(default_factory=dict)
    stored_count: int = 0


def embed_files(
    model: Model, files: Sequence[ImageFile], cached_embeddings: Mapping[str, FloatArray] | None = None
) -> EmbeddingGallery:
    """Embed `files` in order, skipping unreadable ones and reusing the `cached_embeddings`, which are by path."""
    embeddings = dict(cached_embeddings or {})
    new_files = [file for file in files if str(file) not in embeddings]

    skipped_images = SkippedImages(len(files))
    for file, embedding in model.iterate_predictions("embed", new_files, on_unreadable=skipped_images.add):
        embeddings[str(file)] = embedding
    skipped_images.warn_or_raise()

    paths = [path for path in map(str, files) if path in embeddings]
    return EmbeddingGallery(np.stack([embeddings[path] for path in paths]), np.array(paths))


def embed_files_with_cache(model: Model, files: Sequence[ImageFile], input_paths: Sequence[str]) -> EmbeddingGallery:
    """Embed `files` as `embed_files` does, reading and updating the cache.

    Args:
        model: The embedder. Its card and precision are part of the cache key.
        files: The images.
        input_paths: The paths and globs that expanded to `files`. They are the rest of the cache key.
    """
    absolute_paths = [str(Path(path).absolute()) for path in input_paths]
    cache_key = repr((model.card.to_json(), model.runtime.precision, absolute_paths))
    stat_hashes = {str(file): compute_stat_hash(file) for file in files}

    lookup = _read_cache_entry(cache_key, stat_hashes)
    gallery = embed_files(model, files, lookup.embeddings)

    is_entry_current = len(lookup.embeddings) == len(gallery) == lookup.stored_count
    try:
        entry_path = _get_entry_path(cache_key)
        with FileLock(entry_path.with_name(LOCK_FILE)):
            if not is_entry_current:
                row_hashes = np.array([stat_hashes[path] for path in gallery.paths], np.int64)
                gallery.write(entry_path, model.card, **{STAT_HASHES_KEY: row_hashes})
            os.utime(entry_path)
            prune_cache(entry_path.parent, MAX_CACHED_GALLERIES)
    except OSError as error:
        logger.warning(f"The gallery's embeddings cannot be cached for the next search: {error}.")
    return gallery


def _read_cache_entry(cache_key: str, stat_hashes: Mapping[str, int]) -> _CacheLookup:
    """Look up the files whose stat hash is unchanged. A missing or corrupt entry is a cache miss."""
    try:
        arrays = read_npz(_get_entry_path(cache_key))
        rows = zip(arrays["paths"].tolist(), arrays[STAT_HASHES_KEY].tolist(), arrays["embeddings"], strict=True)
        # An unknown stat hash marks a file whose later changes could go undetected, so it never matches.
        embeddings = {
            path: embedding
            for path, stored_hash, embedding in rows
            if stored_hash != UNKNOWN_STAT_HASH and stored_hash == stat_hashes.get(path)
        }
    except (UserError, OSError, KeyError):
        return _CacheLookup()

    logger.info(f"{len(embeddings):,} of {len(stat_hashes):,} gallery images are unchanged; using cached embeddings.")
    return _CacheLookup(embeddings, len(arrays["paths"]))


def _get_entry_path(cache_key: str) -> Path:
    return get_cache_directory("galleries") / f"{compute_hash(ascii(cache_key).encode()):016x}.npz"
