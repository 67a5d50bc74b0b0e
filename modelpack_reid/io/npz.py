"""An `.npz` reader that never unpickles, and memory-maps large arrays."""

import struct
import zlib
from pathlib import Path
from typing import Any
from zipfile import ZIP_STORED, BadZipFile, ZipFile, ZipInfo

import numpy as np
from numpy.typing import NDArray

from modelpack_reid.errors import UserError

ZIP_LOCAL_HEADER = struct.Struct("<26x2H")
"""The fixed part of a member's local header. It ends with the lengths of the file name and the extra field."""
MIN_MAPPED_BYTES = 2**20
MAX_COMPRESSION_RATIO = 200
"""Embeddings hardly compress, so a higher ratio indicates a decompression bomb."""
MIN_RATIO_CHECKED_BYTES = 2**28
"""Smaller members are decompressed whatever their ratio."""


def read_npz(path: Path, prefixes: tuple[str, ...] = ("",)) -> dict[str, NDArray[Any]]:
    """Return the arrays of `path` whose names start with one of `prefixes`.

    Large uncompressed arrays are memory-mapped read-only, so they may exceed the available memory.

    Raises:
        UserError: If the file is unreadable or truncated, or contains pickled objects.
    """
    try:
        with ZipFile(path) as archive:
            members = [member for member in archive.infolist() if member.filename.startswith(prefixes)]
            return {member.filename.removesuffix(".npy"): _read_member(path, archive, member) for member in members}
    except (OSError, ValueError, EOFError, BadZipFile, zlib.error, RuntimeError, MemoryError) as error:
        reason = getattr(error, "strerror", None) or "it is not a complete .npz file of numeric and string arrays"
        raise UserError(f"{path} cannot be read: {reason}.") from error


def _read_member(path: Path, archive: ZipFile, member: ZipInfo) -> NDArray[Any]:
    if member.file_size > max(MIN_RATIO_CHECKED_BYTES, MAX_COMPRESSION_RATIO * member.compress_size):
        raise UserError(
            f"{path}: {member.filename} has a compression ratio above {MAX_COMPRESSION_RATIO}. Save it uncompressed."
        )

    with archive.open(member) as file:
        is_mappable = (
            member.compress_type == ZIP_STORED
            and member.file_size >= MIN_MAPPED_BYTES
            and np.lib.format.read_magic(file) == (1, 0)
        )
        if not is_mappable:
            file.seek(0)
            return np.lib.format.read_array(file, allow_pickle=False)
        shape, is_fortran_order, dtype = np.lib.format.read_array_header_1_0(file)
        array_header_size = file.tell()

    if dtype.hasobject:
        raise ValueError(f"{member.filename} contains Python objects")
    offset = _read_member_offset(path, member) + array_header_size
    return np.asarray(np.memmap(path, dtype, "r", offset, shape, order="F" if is_fortran_order else "C"))


def _read_member_offset(path: Path, member: ZipInfo) -> int:
    """Return the byte offset of the data of `member` in the archive at `path`."""
    with path.open("rb") as file:
        file.seek(member.header_offset)
        name_length, extra_length = ZIP_LOCAL_HEADER.unpack(file.read(ZIP_LOCAL_HEADER.size))
    return int(member.header_offset + ZIP_LOCAL_HEADER.size + name_length + extra_length)
