"""The file listing of a dataset, with one interface for a directory and a zip archive."""

import logging
import os
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from zipfile import BadZipFile

from modelpack_reid.data.findings import FindingLog
from modelpack_reid.errors import UserError
from modelpack_reid.io.files import File, ZipArchive
from modelpack_reid.vision.images import IMAGE_SUFFIXES, UNSUPPORTED_IMAGE_SUFFIXES, ImageFile

logger = logging.getLogger(__name__)

SYSTEM_FILE_NAMES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir"}
UNSUPPORTED_IMAGES = "images are of an unsupported type, and are skipped; convert them to JPEG or PNG"


class DatasetTree:
    """The files of a dataset, without system files, and a record of those that a reader has used.

    A *name* is a path relative to the dataset's root, with forward slashes. Listings are sorted.

    Attributes:
        path: A directory, a zip archive, or a description file, whose directory is then the root.
        findings: Receives the files that are skipped or malformed.
        name_patterns: The values of `--name-pattern`.
        description_name: The name of the description file, if `path` is one.
        read_names: The files that need no report as unread, other than the images of samples.
    """

    def __init__(self, path: Path, findings: FindingLog | None = None, name_patterns: Sequence[str] = ()) -> None:
        if not path.exists():
            raise UserError(
                f"The dataset {path} does not exist. Give a directory, a zip archive or a description file."
            )

        self.path = path
        self.findings = findings or FindingLog()
        self.name_patterns = name_patterns
        self.description_name: str | None = None
        self.read_names: set[str] = set()
        self._archive: ZipArchive | None = None
        self._root = path.as_posix()

        if path.is_file() and path.suffix.lower() == ".zip":
            self._archive = _open_archive(path)
            self._root = ""
        elif path.is_file():
            self.description_name = path.name
            self._root = path.parent.as_posix()

    @cached_property
    def names(self) -> list[str]:
        """The names of all files."""
        if self._archive is None:
            return sorted(_walk_directory(self._root))

        member_names = {name for name in self._archive.namelist() if not name.endswith("/")}
        return sorted(name for name in member_names if not any(map(is_system_file, name.split("/"))))

    @cached_property
    def image_names(self) -> list[str]:
        """The names of the images of a supported type."""
        return self._select_images(self.names)

    @cached_property
    def non_image_names(self) -> list[str]:
        """The names of all files that are not in `image_names`."""
        return [name for name in self.names if not name.lower().endswith(IMAGE_SUFFIXES)]

    @cached_property
    def common_root(self) -> str:
        """The deepest directory that contains every file, with a trailing slash; empty if that is the root."""
        directory, slash, _ = posixpath.commonprefix(self.names).rpartition("/")
        return directory + slash

    @cached_property
    def _name_set(self) -> set[str]:
        return set(self.names)

    def has_file(self, name: str) -> bool:
        """Return whether the file exists. `name` may lie outside the root."""
        # The directory of a description file may be large and unrelated, so it is listed only on demand.
        if not self.description_name and name in self._name_set:
            return True
        return self.get_file(name).exists()

    def get_file(self, name: str) -> File:
        """Return the file `name`, which may be absolute or use backslashes, and need not exist."""
        return File(self._resolve_path(name), self._archive)

    def get_image_file(self, name: str) -> ImageFile:
        """Return the file `name` as an image source; see `get_file`."""
        return ImageFile(self._resolve_path(name), self._archive)

    def find_by_suffix(self, *suffixes: str) -> list[str]:
        """Return the non-image names that end in one of the lower-case `suffixes`, in any letter case."""
        return [name for name in self.non_image_names if name.lower().endswith(suffixes)]

    def find_description_candidates(self, *suffixes: str) -> list[str]:
        """Return the result of `find_by_suffix`, restricted to the description file if there is one."""
        if self.description_name is None:
            return self.find_by_suffix(*suffixes)
        return [self.description_name] if self.description_name.lower().endswith(suffixes) else []

    def find_images_under(self, directory: str) -> list[str]:
        """Return the names of the images in and below `directory`, which may lie outside the root."""
        path = self._resolve_path(directory)
        if self._archive:
            return [name for name in self.image_names if path == "." or name.startswith(path + "/")]

        # Unlike `Path.is_dir` in Python 3.12, `isdir` returns False for a name that is too long.
        if not os.path.isdir(path):  # noqa: PTH112
            return []
        is_file_system_root = not Path(path).resolve().name
        if is_file_system_root:
            return []
        return self._select_images(sorted(_walk_directory(path, prefix=posixpath.normpath(directory) + "/")))

    def mark_as_read(self, names: Iterable[str]) -> None:
        """Record files that a reader has used, or that only repeat what it has read."""
        self.read_names.update(names)

    def exclude_files(self, reason: str, names: Sequence[str]) -> None:
        """Mark as read, and log the count of, files that the layout's own protocol excludes.

        Args:
            reason: The text that follows the count, such as "images are segmentation masks".
            names: The excluded files. Those already marked as read are not counted.
        """
        unread_names = [name for name in names if name not in self.read_names]
        self.mark_as_read(unread_names)
        if unread_names:
            logger.info(f"{len(unread_names):,} {reason}, and are excluded.")

    def report_files(self, finding: str, names: Iterable[str]) -> None:
        """Record `finding` for each of `names`, and log one warning if there are any."""
        self.findings.add_and_warn(finding, [self.get_file(name) for name in names])

    def _resolve_path(self, name: str) -> str:
        """Return the path on disk, or the member name in the archive, for `name`."""
        name = name.replace("\\", "/")
        path = posixpath.join(self._root, name)

        # `Path` is slow, so it is used only for a path that it could change.
        if not path or "//" in path or "./" in path or ":" in path or path.endswith(("/", ".")):
            path = Path(self._root, name).as_posix()
        return posixpath.normpath(path) if self._archive else path

    def _select_images(self, names: Sequence[str]) -> list[str]:
        """Return the supported images among `names`, and report each unsupported one once."""
        unsupported_names = [name for name in names if name.lower().endswith(UNSUPPORTED_IMAGE_SUFFIXES)]
        self.report_files(UNSUPPORTED_IMAGES, (name for name in unsupported_names if name not in self.read_names))
        self.mark_as_read(unsupported_names)
        return [name for name in names if name.lower().endswith(IMAGE_SUFFIXES)]


def is_system_file(name: str) -> bool:
    """Return whether a file or directory name is hidden, an Office lock file, or operating-system metadata."""
    return name.startswith((".", "~$")) or name.lower() in SYSTEM_FILE_NAMES


def _open_archive(path: Path) -> ZipArchive:
    try:
        return ZipArchive(path)
    except (BadZipFile, ValueError, NotImplementedError) as error:
        raise UserError(f"{path} is not a valid zip archive. Download or create it again.") from error


def _walk_directory(directory: str, prefix: str = "", ancestors: frozenset[str] = frozenset()) -> Iterator[str]:
    """Yield `prefix` plus the relative path of each file below `directory`.

    Symbolic links are followed, because datasets are often assembled from them. `ancestors`, the real paths of the
    enclosing directories, stops a cycle.
    """
    real_path = os.path.realpath(directory)
    if real_path in ancestors:
        return

    with os.scandir(directory) as listing:
        entries = [entry for entry in listing if not is_system_file(entry.name)]
    for entry in entries:
        if entry.is_dir():
            yield from _walk_directory(entry.path, f"{prefix}{entry.name}/", ancestors | {real_path})
        else:
            yield prefix + entry.name
