"""Locating and reading the files that `--flagfile` names."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from modelpack_reid.errors import UserError
from modelpack_reid.io.files import File
from modelpack_reid.io.paths import expand_path
from modelpack_reid.io.urls import redact_url

PACKAGE_DIRECTORY = Path(__file__).parents[1]
RECIPE_DIRECTORIES = (PACKAGE_DIRECTORY / "flags", PACKAGE_DIRECTORY.parent / "flags")
"""The location of the shipped recipes in a wheel, and in a clone."""

FLAG_LINE = re.compile(
    r"""
    (?P<name>--?[\w-]+)
    (?:
        (?:\s*=\s*?|\s+(?![\s\#]|//\s))                                # "=", or a space that no comment follows
        (?:\s*(?P<quote>["'])(?P<quoted>.*?)(?P=quote)|(?P<bare>.*))   # the value
    )?
    (?:\s+(?:\#|//).*)?                                                # a comment
    """,
    re.VERBOSE,
)
TRAILING_COMMENT = re.compile(r"\s(?:#|//(?!\S))(?P<first_character>\S?)")


def find_flag_file(name: str, include_stack: Sequence[Path]) -> Path:
    """Resolve a `--flagfile` value.

    Args:
        name: A path. If there is no such file, `flags/NAME` is looked up next to the including file, and then among
            the shipped recipes.
        include_stack: The flag files that are being read, outermost first.

    Raises:
        UserError: If there is no such file, or it is in `include_stack`.
    """
    path = expand_path(name)
    candidates = [path]
    if path.parent == Path("flags"):
        if include_stack:
            candidates.append(include_stack[-1].parent / path.name)
        candidates += [directory / path.name for directory in RECIPE_DIRECTORIES]

    resolved_path = next((candidate for candidate in candidates if candidate.is_file()), None)
    if resolved_path is None:
        raise UserError(f"--flagfile={redact_url(name)}: there is no such file.")
    if any(map(resolved_path.samefile, include_stack)):
        raise UserError(f"The flag file {resolved_path} includes itself. Remove that line.")
    return resolved_path


def read_arguments(path: Path) -> dict[int, str]:
    """Return the `--name=value` arguments of a flag file by 1-based line number.

    As in a shell, a value may follow a space, be quoted, or precede a comment.
    """
    arguments = {}
    for line_number, line in enumerate(File(str(path)).read_text().splitlines(), 1):
        if not line.strip() or line.strip().startswith(("#", "//")):
            continue

        location = f"{path}, line {line_number}"
        match = FLAG_LINE.fullmatch(line.strip())
        if match is None:
            raise UserError(f"{location}: expected --name=value or a # comment, and found {redact_url(line)!r}.")

        value = match["quoted"] if match["bare"] is None else _strip_comment(match["bare"], location)
        arguments[line_number] = match["name"] if value is None else f"{match['name']}={value}"
    return arguments


def _strip_comment(value: str, location: str) -> str:
    """Return an unquoted `value` without its trailing comment. The path of an existing file is kept whole."""
    comment = TRAILING_COMMENT.search(value)
    if comment is None or os.path.exists(expand_path(value.strip())):  # noqa: PTH110 (it never raises)
        return value.strip()
    if comment["first_character"] not in ("", "#"):
        raise UserError(
            f"{location}: the # in {redact_url(value)!r} may start a comment or be part of the value. "
            "Put a space after it for a comment, or put the value in quotes."
        )
    return value[: comment.start()].strip()
