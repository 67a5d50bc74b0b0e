"""Identities, cameras and file types that are encoded in file names."""

import re
from typing import NamedTuple

JUNK_IDENTITY = "-1"
MARKET_DISTRACTOR_IDENTITY = "0000"
JUNK_IMAGES = "images have the junk identity -1"

CAMERA_DIRECTORY_PATTERN = re.compile(r"c\d+|cam(era)?(\d+|[a-z]|[ _-].+)", re.IGNORECASE)
MISSING_VALUES = ("", "-", "nan", "na", "n/a", "#n/a", "none", "null")
"""How spreadsheets and data frames write an empty cell."""

_MARKET_NAME = re.compile(r"(?P<identity>-1|\d+)_c\d+(?:s\d+)?[_.]", re.IGNORECASE | re.ASCII)
_CAMERA_IN_NAME = re.compile(r"(?:^|[_-])(?:c|cam|camera)(?P<camera>\d+)(?:s\d+)?[_.-]", re.IGNORECASE | re.ASCII)
_DOCUMENTATION_NAME = re.compile(
    r"(^|/)(read_?me|licen[cs]e|copying|citation)[^/]*$|\.(md|rst|pdf|docx?|html?|py|ipynb|m|sh|bat|log|cache|lock)$",
    re.IGNORECASE,
)


class MarketName(NamedTuple):
    """The label in a Market-1501 file name. `identity` has no leading zeros, and is None for a distractor."""

    identity: str | None
    is_junk: bool


def parse_market_name(file_name: str) -> MarketName | None:
    """Parse a name like `0001_c12s1_0.jpg`; None for any other form.

    Only in names of this form does `-1` mean junk, and `0000` a distractor.
    """
    match = _MARKET_NAME.match(file_name)
    if match is None:
        return None

    identity_text = match["identity"]
    identity = None if identity_text == MARKET_DISTRACTOR_IDENTITY else str(int(identity_text))
    return MarketName(identity, is_junk=identity_text == JUNK_IDENTITY)


def parse_camera(file_name: str) -> str | None:
    """Return the camera number in a name like `0001_c12s1_0.jpg` or `anna_cam2_007.png`; None if there is none."""
    match = _CAMERA_IN_NAME.search(file_name)
    return str(int(match["camera"])) if match else None


def normalize_camera(text: str) -> str | None:
    """Return a lower-case camera name in which `1`, `01` and `1.0` are equal; None for a missing value."""
    if text.lower() in MISSING_VALUES:
        return None
    if re.fullmatch(r"\d{1,9}(\.0*)?", text):
        return str(int(float(text)))
    return text.lower()


def is_documentation(name: str) -> bool:
    """Return whether the file `name` is a document, a script or a log, and therefore holds no labels."""
    return bool(_DOCUMENTATION_NAME.search(name))
