"""Writers for UTF-8 text, JSON and CSV files."""

import csv
import io
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from modelpack_reid.io.outputs import set_error_filename, write_atomically

FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
"""A spreadsheet evaluates a cell that starts with one of these as a formula."""


def write_text(target: Path, text: str) -> None:
    """Write `text` to `target` atomically."""
    with write_atomically(target) as path:
        path.write_text(text, encoding="utf-8")


def write_json(target: Path, content: Mapping[str, Any]) -> None:
    """Write `content` to `target` atomically, as indented JSON. NaN and infinity raise `ValueError`."""
    write_text(target, json.dumps(content, indent=2, allow_nan=False) + "\n")


def open_text_output(path: Path, line_buffering: bool = False) -> TextIO:
    """Open a UTF-8 file for streamed output. Unlike those of `open`, its write errors name `path`."""
    file = io.BufferedWriter(_OutputFile(path, "w"))
    return io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="", line_buffering=line_buffering)


@contextmanager
def open_csv_writer(path: Path, header: Sequence[str]) -> Iterator[Callable[[Iterable[object]], None]]:
    """Write `header`, and yield a function that writes and flushes one row. Formula-like text gets a leading `'`."""
    with open_text_output(path, line_buffering=True) as file:
        writer = csv.writer(file)

        def write_row(row: Iterable[object]) -> None:
            writer.writerow(map(_escape_formula, row))

        write_row(header)
        yield write_row


def _escape_formula(cell: object) -> object:
    if isinstance(cell, str) and cell.lstrip(" ").startswith(FORMULA_PREFIXES):
        return f"'{cell}"
    return cell


class _OutputFile(io.FileIO):
    """A file that adds its name to write errors, such as a full disk."""

    def write(self, content: Any) -> int:
        try:
            return super().write(content)
        except OSError as error:
            set_error_filename(error, str(self.name))
            raise
