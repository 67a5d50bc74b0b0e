"""Progress reporting. Library code calls `track_progress`; the caller chooses the callback that receives it."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Protocol

LOG_INTERVAL_SECONDS = 20

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Progress:
    """The state of one task.

    Attributes:
        title: The task's name, such as "Training".
        completed: Items processed so far. A resumed task does not start at 0.
        total: Number of items, or None if unknown.
        status: A line of detail, such as the current loss.
        depth: Number of enclosing tasks; 1 for validation within training.
        is_finished: True in the task's last report, whether it succeeded or failed.
    """

    title: str
    completed: int
    total: int | None
    status: str = ""
    depth: int = 0
    is_finished: bool = False


ProgressHandler = Callable[[Progress], None]


class UpdateProgress(Protocol):
    """The function that `track_progress` yields."""

    def __call__(self, completed: int, status: str = "", /) -> None: ...


_current_callback: ContextVar[ProgressHandler | None] = ContextVar("progress_callback", default=None)
_current_depth: ContextVar[int] = ContextVar("progress_depth", default=0)


@contextmanager
def use_progress_callback(callback: ProgressHandler | None) -> Iterator[None]:
    """Send the progress of tasks that the calling thread starts in this block to `callback`, or to the log if None."""
    token = _current_callback.set(callback)
    try:
        yield
    finally:
        _current_callback.reset(token)


@contextmanager
def track_progress(title: str, total: int | None) -> Iterator[UpdateProgress]:
    """Start a task of `total` items, and yield `update(completed, status)` to report on it."""
    callback = _current_callback.get() or _ProgressLogger()
    progress = Progress(title, completed=0, total=total, depth=_current_depth.get())

    def update(completed: int, status: str = "") -> None:
        nonlocal progress
        progress = Progress(title, completed, total, status, progress.depth)
        callback(progress)

    callback(progress)
    _current_depth.set(progress.depth + 1)
    try:
        yield update
    finally:
        # Tasks in generators need not end in the reverse order of their start, so the token is not reset.
        _current_depth.set(max(_current_depth.get() - 1, 0))
        callback(replace(progress, is_finished=True))


class _ProgressLogger:
    """Logs one task's progress every `LOG_INTERVAL_SECONDS`, with an estimate of the remaining time."""

    def __init__(self) -> None:
        self._start_time = time.monotonic()
        self._last_log_time = self._start_time
        self._initial_count: int | None = None

    def __call__(self, progress: Progress) -> None:
        if self._initial_count is None and progress.completed:
            self._initial_count = progress.completed - 1

        now = time.monotonic()
        if progress.is_finished or now - self._last_log_time < LOG_INTERVAL_SECONDS:
            return
        self._last_log_time = now

        line = f"{progress.title} {progress.completed:,}"
        if progress.total:
            processed_count = max(progress.completed - (self._initial_count or 0), 1)
            remaining_count = max(progress.total - progress.completed, 0)
            remaining_seconds = round((now - self._start_time) * remaining_count / processed_count)
            line += f"/{progress.total:,}, {timedelta(seconds=remaining_seconds)} left"
        logger.info(f"{line}  {progress.status}".rstrip())
