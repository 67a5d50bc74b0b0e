"""Parsing of input values into named addresses: a URL, a local camera, an image directory or video files."""

import glob
import logging
import os
import re
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from modelpack_reid.data.readers.tree import is_system_file
from modelpack_reid.errors import UserError
from modelpack_reid.formatting import format_truncated_list
from modelpack_reid.io.mot import FRAME_DIRECTORY, SEQUENCE_INFO_FILE
from modelpack_reid.io.paths import expand_path
from modelpack_reid.io.urls import URL_START, find_host, redact_url
from modelpack_reid.video.ordering import get_natural_sort_key
from modelpack_reid.vision.images import IMAGE_SUFFIXES

logger = logging.getLogger(__name__)

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv", ".ogv", ".mxf", ".dav"),
    *(".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".ps", ".vob", ".h264", ".264", ".h265", ".265", ".hevc"),
    *(".mjpeg", ".mjpg"),
)

CAMERA_DEVICE_PREFIX = "/dev/video"

NAMED_INPUT = re.compile(r"(?P<name>\w[\w. -]*)=(?P<address>.+)")

MALFORMED_URL = re.compile(r"@|&|\w\w:/|\?.*=|^\d+\.\d+\.\d+\.\d+[:/]|pass(word|wd)?=|pwd=", re.IGNORECASE)
"""Matches text that may be a mistyped URL with a password, which must not be repeated in a message."""


@dataclass(frozen=True)
class InputAddress:
    """The location of one input. Exactly one of `stream_address`, `image_directory` and `video_files` is set.

    Attributes:
        label: Identifies the input in results. It never contains a URL's credentials, path or query.
        default_name: The input's name if the user gives none: that of its file, directory, host or camera.
        stream_address: A URL, or a local camera's index or device path.
        image_directory: A MOTChallenge sequence, or a directory of frames.
        video_files: The consecutive files of one recording.
    """

    label: str
    default_name: str
    stream_address: str | None = None
    image_directory: Path | None = None
    video_files: tuple[Path, ...] = ()

    def __repr__(self) -> str:
        # The default would show `stream_address`, which may contain a password.
        return f"InputAddress({self.label!r})"

    @property
    def is_single_image(self) -> bool:
        """Whether the input is a still image. A GIF may be animated, so it is treated as a video."""
        if not self.video_files:
            return False
        suffix = self.video_files[0].suffix.lower()
        return suffix in IMAGE_SUFFIXES and suffix != ".gif"

    def list_identifiers(self) -> list[Hashable]:
        """Return one key per file, directory or stream, which is the same for every spelling of it and link to it."""
        if self.stream_address:
            return [self.stream_address.removeprefix(CAMERA_DEVICE_PREFIX).rstrip("/")]
        if self.image_directory:
            return [_get_file_identifier(self.image_directory)]
        return [_get_file_identifier(path) for path in self.video_files]


def parse_input_addresses(values: Sequence[str]) -> dict[str, InputAddress]:
    """Parse values of the form `ADDRESS` or `NAME=ADDRESS`, and return the addresses by unique input name.

    Raises:
        UserError: If an address does not exist, or if two addresses refer to the same footage.
    """
    addresses: dict[str, InputAddress] = {}
    names_by_identifier: dict[Hashable, str] = {}
    for value in values:
        requested_name, address_text = _split_name(value)
        address = _parse_address(address_text)
        name = _make_unique_name(requested_name or address.default_name, addresses)

        for identifier in address.list_identifiers():
            if identifier in names_by_identifier:
                raise UserError(
                    f"The footage of {name} is given twice, also in {names_by_identifier[identifier]}, and would be "
                    "counted twice. Remove one of them."
                )
            names_by_identifier[identifier] = name
        addresses[name] = address
    return addresses


def _path_exists(path: str | Path) -> bool:
    # Unlike `Path.exists` before Python 3.14, this never raises for an overlong or inaccessible path.
    return os.path.exists(path)  # noqa: PTH110


def _get_file_identifier(path: Path) -> Hashable:
    status = path.stat()
    return status.st_dev, status.st_ino or path.resolve()  # Some file systems report every inode as 0.


def _split_name(value: str) -> tuple[str | None, str]:
    """Return the name, or None, and the address. An existing path is never split, even if it contains `=`."""
    match = NAMED_INPUT.fullmatch(value)
    if match and not _path_exists(value):
        return match["name"], match["address"]
    return None, value


def _make_unique_name(base_name: str, used_names: Iterable[str]) -> str:
    """Append -2, -3 and so on if `base_name` is in use. Names become file names, so letter case is ignored."""
    folded_names = {name.casefold() for name in used_names}
    name = base_name
    suffix_number = 1
    while name.casefold() in folded_names:
        suffix_number += 1
        name = f"{base_name}-{suffix_number}"
    return name


def _parse_address(text: str) -> InputAddress:
    if URL_START.match(text) and "://" in text:
        return _parse_url(text)

    path = expand_path(text)
    if text.startswith(CAMERA_DEVICE_PREFIX):
        return InputAddress(text, path.name, stream_address=text)
    if not _path_exists(path):
        if text.isascii() and text.isdigit():
            return InputAddress(text, f"camera{text}", stream_address=text)
        return _parse_glob(text, path)

    if path.resolve().match(f"{CAMERA_DEVICE_PREFIX}*"):  # A stable link, such as those in /dev/v4l/by-id.
        return InputAddress(text, path.name, stream_address=str(path.resolve()))
    if path.is_dir():
        return _parse_directory(text, path)
    return InputAddress(text, path.stem, video_files=(path,))


def _parse_url(url: str) -> InputAddress:
    scheme, _, remainder = url.partition("://")
    host_name = re.sub(r"[^\w.-]", "-", find_host(url) or "").strip("-.")
    return InputAddress(redact_url(url), host_name or "stream", stream_address=f"{scheme.lower()}://{remainder}")


def _parse_glob(text: str, pattern: Path) -> InputAddress:
    matches = [Path(match) for match in glob.glob(str(pattern), recursive=True)]  # noqa: PTH207
    video_files = _select_video_files(matches)
    if video_files:
        common_directory = Path(os.path.commonpath([file.absolute().parent for file in video_files]))
        return _make_recording_address(text, common_directory.name or "video", video_files)

    if MALFORMED_URL.search(text):
        raise UserError(
            "An --input does not exist as a path. Its value is not shown, because it may contain a password. "
            "A URL must start with its scheme, such as rtsp:// or http://."
        )
    if matches:
        raise UserError(f"--input={text} matches no video file. For frames, give their directory.")
    raise UserError(f"--input={text} does not exist. Give a video, a directory, a glob, a camera's index or a URL.")


def _parse_directory(text: str, directory: Path) -> InputAddress:
    """Treat `directory` as a multi-file recording, unless it is a MOTChallenge sequence or has more images."""
    name = directory.resolve().name
    entries = list(directory.iterdir())
    video_files = _select_video_files(entries)
    is_mot_sequence = (directory / FRAME_DIRECTORY).is_dir() or (directory / SEQUENCE_INFO_FILE).is_file()

    if video_files and not is_mot_sequence:
        image_count = sum(_has_suffix(entry, IMAGE_SUFFIXES) for entry in entries)
        if image_count <= len(video_files):
            return _make_recording_address(text, name, video_files)

        video_pattern = directory / f"*{video_files[0].suffix}"
        logger.warning(
            f"{text} is read as {image_count:,} frames, and its {len(video_files):,} video files are ignored. "
            f"To read the videos, give a glob such as '{video_pattern}'."
        )
    return InputAddress(text, name, image_directory=directory)


def _has_suffix(path: Path, suffixes: Iterable[str]) -> bool:
    return path.suffix.lower() in suffixes and not is_system_file(path.name)


def _select_video_files(paths: Sequence[Path]) -> list[Path]:
    video_files = [path for path in paths if _has_suffix(path, VIDEO_SUFFIXES) and path.is_file()]
    return sorted(video_files, key=lambda path: get_natural_sort_key(str(path)))


def _make_recording_address(label: str, default_name: str, video_files: Sequence[Path]) -> InputAddress:
    if len(video_files) > 1:
        file_names = format_truncated_list([file.name for file in video_files])
        logger.info("%s is read as one camera's consecutive files, in this order: %s.", label, file_names)
    return InputAddress(label, default_name, video_files=tuple(video_files))
