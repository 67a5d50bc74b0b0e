"""A per-file log of the problems found in a dataset."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from modelpack_reid.errors import UserError
from modelpack_reid.formatting import format_truncated_list

UNREADABLE_LABELS = "label files or rows cannot be read, and would stop a run"

logger = logging.getLogger(__name__)


class Finding(NamedTuple):
    """One problem with one file.

    Attributes:
        kind: The type of problem, worded to follow a count: "images cannot be used". It is also a key in the
            summary.json of `inspect`, so an existing text must not change.
        file: The path of the file, or another name for the location.
        detail: Further information, such as an error message or the coordinates of a box.
    """

    kind: str
    file: str
    detail: str = ""


class FindingLog:
    """Collects the findings of one or more datasets in `findings`.

    Args:
        collect_errors: Record an unreadable label file as a finding instead of raising, as an audit requires.
    """

    def __init__(self, collect_errors: bool = False) -> None:
        self.findings: list[Finding] = []
        self._collect_errors = collect_errors

    def add(self, kind: str, file: object, detail: str = "") -> None:
        """Record a finding for `str(file)` without logging it."""
        self.findings.append(Finding(kind, str(file), detail))

    def add_and_warn(self, kind: str, files: Sequence[object]) -> None:
        """Record a finding for each of `files`, and log one warning for all of them. Do nothing if there are none."""
        if not files:
            return

        file_names = [str(file) for file in files]
        self.findings += [Finding(kind, file_name) for file_name in file_names]
        logger.warning(f"{len(file_names):,} {kind}: {format_truncated_list(file_names)}.")

    @contextmanager
    def capture_label_errors(self, file: object) -> Iterator[None]:
        """Wrap the parsing of one label file or row: with `collect_errors`, a `UserError` becomes a finding."""
        try:
            yield
        except UserError as error:
            if not self._collect_errors:
                raise
            detail = str(error).removeprefix(str(file)).lstrip(",: ")
            self.add(UNREADABLE_LABELS, file, detail)
