"""Read access to regular files and to members of zip archives, through one type."""

import io
import lzma
import math
import os
import posixpath
import shutil
import stat
import zlib
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

from modelpack_reid.errors import UserError
from modelpack_reid.io.text import decode_text

BYTES_PER_MIB = 2**20
MAX_DECOMPRESSED_BYTES = 512 * BYTES_PER_MIB
"""Size limit for one member of an archive."""
COMPRESSED_CHUNK_BYTES = 128
"""Read size for bzip2 and LZMA members. This many bytes of bzip2 decompress to at most 200 MB."""

_ARCHIVE_ERRORS = (KeyError, BadZipFile, zlib.error, lzma.LZMAError, RuntimeError, EOFError, ValueError)


class ZipArchive(ZipFile):
    """A zip archive that forked workers can read.

    Each process reopens the file, because an inherited descriptor shares its offset with the parent.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._path = path.absolute()
        self._process_id = os.getpid()

    def read_member(self, name: str) -> bytes:
        """Return the decompressed content of a member, up to the size that its header declares."""
        if self._process_id != os.getpid():
            self.fp = self._path.open("rb")
            self._process_id = os.getpid()

        member_info = self.getinfo(name)
        with self.open(member_info) as member:
            if member_info.compress_type in (ZIP_STORED, ZIP_DEFLATED):
                return member.read(member_info.file_size)

            # zipfile decompresses each bzip2 or LZMA read in full, whatever size the header declares.
            member.MIN_READ_SIZE = COMPRESSED_CHUNK_BYTES  # type: ignore[attr-defined]
            content = io.BytesIO()
            shutil.copyfileobj(member, content, COMPRESSED_CHUNK_BYTES)
            return content.getvalue()


@dataclass(frozen=True, slots=True)
class File:
    """A file on disk, or a member of a zip archive.

    Attributes:
        path: The path on disk, or the member name if `archive` is set. It is a string, because constructing a
            `Path` takes longer than reading a small file.
        archive: The archive that contains the file.
    """

    path: str
    archive: ZipArchive | None = None

    def __str__(self) -> str:
        return f"{self.archive.filename}/{self.path}" if self.archive else self.path

    def read_bytes(self, max_bytes: float = math.inf) -> bytes:
        """Return the content of the file.

        Args:
            max_bytes: Size limit for a file on disk. An archive member is limited to `MAX_DECOMPRESSED_BYTES`.

        Raises:
            OSError: If the file is missing, corrupt, too large or not a regular file.
        """
        if self.archive is None:
            return _read_regular_file(self.path, max_bytes)
        return _read_archive_member(self.archive, self.path)

    def read_text(self) -> str:
        """Return the content, decoded by `decode_text`. Raises `UserError` if the file cannot be read."""
        try:
            content = self.read_bytes()
        except OSError as error:
            raise UserError(f"{self} cannot be read: {error.strerror or error}.") from error
        return decode_text(content)

    def read_lines(self) -> list[str]:
        """Return the non-blank lines, stripped of surrounding whitespace."""
        return [line for line in map(str.strip, self.read_text().splitlines()) if line]

    def exists(self) -> bool:
        """Return whether the path refers to a regular file or an archive member."""
        if self.archive:
            return self.path in self.archive.NameToInfo
        return os.path.isfile(self.path)  # noqa: PTH113

    def get_sibling(self, name: str) -> "File":
        """Return the file at the path `name`, relative to this file's directory."""
        path = posixpath.join(posixpath.dirname(self.path), name)
        return File(posixpath.normpath(path) if self.archive else path, self.archive)


def _read_regular_file(path: str, max_bytes: float) -> bytes:
    try:
        status = os.stat(path)  # noqa: PTH116
    except ValueError as error:
        raise OSError("invalid file name") from error

    if not stat.S_ISREG(status.st_mode):  # Reading a pipe or a device may never finish.
        raise OSError("not a regular file")
    if status.st_size > max_bytes:
        raise OSError(f"file size exceeds {max_bytes / BYTES_PER_MIB:g} MiB")

    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        return file.read()


def _read_archive_member(archive: ZipArchive, name: str) -> bytes:
    try:
        if archive.getinfo(name).file_size > MAX_DECOMPRESSED_BYTES:
            raise OSError(f"decompressed size exceeds {MAX_DECOMPRESSED_BYTES // BYTES_PER_MIB} MiB")
        return archive.read_member(name)
    except _ARCHIVE_ERRORS as error:
        raise OSError(error.args[0] if error.args else "the archive is truncated") from error
