"""Splitting of a numeric text line into cells, for any common delimiter and decimal mark."""

import re

MIN_CELL_COUNT = 5
"""A label row has at least a class or a frame number, and four coordinates."""

_PLAIN_CSV = re.compile(r"[-\d.,]*")
_QUOTED_NUMBER = re.compile(r'"[-\d.]+,[\d.]+"')
_COMMENT = re.compile(r"(^|\s)#.*")
_COMMA_BETWEEN_DIGITS = re.compile(r"(?<=\d),(?=\d)")
_DELIMITER = re.compile(r"\s*[,;]\s*|\s+")
_ESCAPED_COMMA = "\ue000"
"""A private-use character that replaces a comma inside a number while the line is split."""


def split_cells(line: str) -> list[str]:
    """Return the cells of `line`. `#` starts a comment.

    An empty cell within the line is kept, so that later cells keep their column. A comma inside a number is also
    kept, because only the caller can distinguish a decimal mark from a thousands separator.
    """
    if _PLAIN_CSV.fullmatch(line):
        line = line.strip(",")
        return line.split(",") if line else []

    line = _QUOTED_NUMBER.sub(lambda match: match[0].replace(",", _ESCAPED_COMMA), line)
    line = line.replace('"', "").strip()
    line = _COMMENT.sub("", line).strip(" \t,;")
    if not line:
        return []

    if "," in line and _has_non_comma_delimiter(line):
        line = _COMMA_BETWEEN_DIGITS.sub(_ESCAPED_COMMA, line)
    return [cell.replace(_ESCAPED_COMMA, ",") for cell in _DELIMITER.split(line)]


def _has_non_comma_delimiter(line: str) -> bool:
    """Return whether whitespace or semicolons delimit the cells, so that a comma between digits is in a number."""
    return len(re.findall(r"[^\s;]+", line)) >= MIN_CELL_COUNT and not re.search(r",\s", line)
