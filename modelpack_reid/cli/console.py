"""Log messages and progress bars on standard error."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from modelpack_reid.progress import Progress, use_progress_callback

if TYPE_CHECKING:
    from rich.live import Live

BAR_REFRESHES_PER_SECOND = 2


def print_message(message: str) -> None:
    """Print `message` to standard error."""
    with suppress(OSError):  # A closed terminal or pipe must not prevent results from being saved.
        print(message, file=sys.stderr, flush=True)


@contextmanager
def log_to_console() -> Iterator[None]:
    """Print the package's log records from INFO up, and draw progress bars if standard error is a terminal."""
    logger = logging.getLogger("modelpack_reid")
    previous_level = logger.level
    previous_propagate = logger.propagate
    handler = _ConsoleHandler()

    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False  # A dependency may add a root handler, which would repeat each message.
    progress_bar = _ProgressBar()
    try:
        with use_progress_callback(progress_bar.update if sys.stderr.isatty() else None):
            yield
    finally:
        progress_bar.close()
        logger.removeHandler(handler)
        logger.setLevel(previous_level)
        logger.propagate = previous_propagate


class _ConsoleHandler(logging.Handler):
    """Writes to the current `sys.stderr`, which a progress bar redirects while it is visible."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        print_message(prefix + record.getMessage())


class _ProgressBar:
    """Draws the outermost task as a bar with a status line. A bar for a nested task would overwrite it."""

    def __init__(self) -> None:
        self._display: Live | None = None

    def update(self, progress: Progress) -> None:
        """Draw `progress`; a `ProgressHandler`."""
        if progress.depth > 0:
            return
        if progress.is_finished:
            self.close()
            return

        from rich.console import Group
        from rich.text import Text

        display = self._display or self._open(progress)
        self._bar.update(self._task_id, completed=progress.completed)
        display.update(Group(self._bar, Text(progress.status)))

    def close(self) -> None:
        """Remove the bar, if one is visible."""
        if self._display is not None:
            self._display.stop()
            self._display = None

    def _open(self, progress: Progress) -> "Live":
        from rich import progress as rich_progress
        from rich.console import Console
        from rich.live import Live

        self._bar = rich_progress.Progress(
            rich_progress.TextColumn("{task.description}", markup=False),
            rich_progress.BarColumn(),
            rich_progress.MofNCompleteColumn(),
            rich_progress.TimeRemainingColumn(),
        )
        self._task_id = self._bar.add_task(progress.title, total=progress.total)
        self._display = Live(
            self._bar,
            console=Console(stderr=True),
            transient=True,
            refresh_per_second=BAR_REFRESHES_PER_SECOND,
            redirect_stdout=False,
        )
        self._display.start(refresh=True)
        return self._display
