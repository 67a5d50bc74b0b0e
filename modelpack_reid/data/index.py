"""A per-dataset index of image properties in the user's cache, so that an unchanged image is verified only once."""

import os
import time
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modelpack_reid.errors import UserError
from modelpack_reid.io.cache import get_cache_directory, prune_cache
from modelpack_reid.io.hashing import compute_hash
from modelpack_reid.io.npz import read_npz
from modelpack_reid.io.outputs import write_atomically
from modelpack_reid.io.paths import expand_path
from modelpack_reid.vision.images import ImageFile
from modelpack_reid.vision.types import ImageSource

RECORD_DTYPE = np.dtype(
    [("stat_hash", "i8"), ("fingerprint", "u8"), ("height", "i4"), ("width", "i4"), ("max_value", "u1")]
)
"""One image. `height` is 0 if it is unreadable or has not been decoded; `max_value` is its largest pixel value."""

STORED_ARRAY_NAME = "facts"
STORED_DTYPE = np.dtype([("stamp", "i8"), ("fingerprint", "u8"), ("height", "i4"), ("width", "i4"), ("peak", "u1")])
"""`RECORD_DTYPE` with the field names of the index file."""

UNKNOWN_STAT_HASH = 0
MAX_CACHED_INDEXES = 32

MIN_FILE_AGE_NANOSECONDS = 2 * 10**9
"""Some file systems round timestamps to two seconds, so a newer file could change again without a new timestamp."""


def compute_stat_hash(image_source: ImageSource) -> int:
    """Return a hash of the file's name and metadata, which changes whenever its content may have changed.

    The result is `UNKNOWN_STAT_HASH` if the source is not a file, is missing, or was modified too recently.
    """
    if not isinstance(image_source, ImageFile):
        return UNKNOWN_STAT_HASH

    if image_source.archive:
        disk_path = image_source.archive.filename or ""
        name = image_source.path
    else:
        disk_path = image_source.path
        name = image_source.path.rpartition("/")[2]

    try:
        status = os.stat(disk_path)  # noqa: PTH116 (constructing a Path takes longer than the system call)
    except (OSError, ValueError):
        return UNKNOWN_STAT_HASH

    age_nanoseconds = time.time_ns() - max(status.st_mtime_ns, status.st_ctime_ns)
    if abs(age_nanoseconds) < MIN_FILE_AGE_NANOSECONDS:
        return UNKNOWN_STAT_HASH

    # `hash` of a string differs between processes, while that of integers does not.
    name_hash = zlib.crc32(os.fsencode(name))
    return hash((name_hash, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


def read_index(dataset_name: str, records: NDArray[Any]) -> None:
    """Fill in, in place, the `records` whose `stat_hash` is in the dataset's index. A damaged index is ignored."""
    try:
        stored_records = read_npz(_get_index_path(dataset_name))[STORED_ARRAY_NAME]
    except (OSError, UserError, KeyError):
        return
    if stored_records.dtype != STORED_DTYPE or not len(stored_records):
        return

    cached_records = stored_records.view(RECORD_DTYPE)
    insertion_indices = np.searchsorted(cached_records["stat_hash"], records["stat_hash"])
    candidates = cached_records.take(insertion_indices, mode="wrap")
    is_match = candidates["stat_hash"] == records["stat_hash"]
    records[is_match] = candidates[is_match]


def write_index(dataset_name: str, records: NDArray[Any]) -> None:
    """Replace the dataset's index with `records`. The index is only a cache, so a failure to write is ignored."""
    is_cacheable = (records["stat_hash"] != UNKNOWN_STAT_HASH) & (records["height"] > 0)
    records = records[is_cacheable]
    sorted_records = records[np.argsort(records["stat_hash"])]
    arrays: dict[str, Any] = {STORED_ARRAY_NAME: sorted_records.view(STORED_DTYPE)}

    with suppress(OSError, UserError):
        index_path = _get_index_path(dataset_name)
        with write_atomically(index_path) as temporary_path, temporary_path.open("wb") as file:
            np.savez(file, **arrays)
        prune_cache(index_path.parent, MAX_CACHED_INDEXES)


def _get_index_path(dataset_name: str) -> Path:
    path_hash = compute_hash(os.fsencode(expand_path(dataset_name).absolute()))
    return get_cache_directory("indexes") / f"{path_hash:016x}.npz"
