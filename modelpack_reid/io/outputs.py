"""Atomic writes and locked output directories: a result is complete or absent, and never overwrites an earlier one."""

import os
import secrets
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from modelpack_reid.errors import UserError
from modelpack_reid.io.paths import expand_path

LOCK_FILE = ".lock"
REPORT_FILE = "report.html"
SUMMARY_FILE = "summary.json"
PENDING_OUTPUTS_FILE = ".arrivals.partial"
"""Lists the outputs that `stage_outputs` is moving into a directory. While it exists, they are uncommitted."""


@contextmanager
def write_atomically(target: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, and rename it to `target` if the block succeeds.

    If `target` is a symbolic link, the file that it points to is replaced.
    """
    target = target.resolve()
    staging_directory = target.with_name(f".{target.name}.partial")
    new_path = staging_directory / f"new{target.suffix}"  # Keras selects a format by the suffix.
    old_path = staging_directory / "old"

    conflict_message = f"Another command is writing {target}. Stop it, or choose another --output."
    with acquire_lock(staging_directory / LOCK_FILE, conflict_message):
        try:
            # A killed process may have left either behind.
            remove_path(new_path)
            remove_path(old_path)

            yield new_path

            if new_path.is_file():
                with new_path.open("r+b") as file:
                    os.fsync(file.fileno())
            elif target.is_dir():
                target.rename(old_path)
            new_path.replace(target)
        except OSError as error:
            set_error_filename(error, target, staging_directory)
            raise
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)


@contextmanager
def acquire_lock(path: Path, conflict_message: str) -> Iterator[None]:
    """Hold the inter-process lock file `path`, creating its directory.

    Raises:
        UserError: With `conflict_message`, without waiting, if another process holds the lock.
    """
    from filelock import FileLock, Timeout

    path.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(path, blocking=False))
        except Timeout as error:
            raise UserError(conflict_message) from error
        yield


@contextmanager
def lock_output_directory(directory: Path, require_empty: bool = True) -> Iterator[None]:
    """Create `directory`, lock it against other processes, and remove the uncommitted outputs of a killed one."""
    if require_empty:
        require_empty_directory(directory)

    conflict_message = f"Another run is writing to {directory}. Stop it, or choose another --output."
    with acquire_lock(directory / LOCK_FILE, conflict_message):
        if require_empty:  # Another process may have finished before the lock was acquired.
            require_empty_directory(directory)
        for path in _list_pending_outputs(directory):
            remove_path(path)
        remove_path(directory / PENDING_OUTPUTS_FILE)

        try:
            yield
        except OSError as error:
            set_error_filename(error, directory)
            raise


@contextmanager
def stage_outputs(directory: Path) -> Iterator[Path]:
    """Yield a staging directory, and move its entries into the locked `directory` if the block succeeds."""
    staging_directory = directory / ".results.partial"
    shutil.rmtree(staging_directory, ignore_errors=True)
    staging_directory.mkdir()
    try:
        yield staging_directory

        names = [entry.name for entry in sorted(staging_directory.iterdir(), key=Path.is_file)]
        new_names = [name for name in names if not (directory / name).exists()]
        with write_atomically(directory / PENDING_OUTPUTS_FILE) as path:
            path.write_text("\n".join(new_names), encoding="utf-8")

        for name in names:
            with write_atomically(directory / name) as path:
                (staging_directory / name).rename(path)
        (directory / PENDING_OUTPUTS_FILE).unlink()
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


@contextmanager
def create_output_directory(directory: Path) -> Iterator[Path]:
    """Lock the new or empty `directory`, and yield a staging directory for its content; see `stage_outputs`."""
    with lock_output_directory(directory), stage_outputs(directory) as staging_directory:
        yield staging_directory


def require_empty_directory(path: Path, hint: str = "Choose another --output.") -> None:
    """Raise `UserError`, ending with `hint`, if `path` is a file or a non-empty directory.

    Lock files and the uncommitted outputs of a killed process do not count.
    """
    entries = set(path.iterdir()) if path.is_dir() else {path}
    entries -= _list_pending_outputs(path)
    entries -= _list_pending_outputs(path.parent)
    if any(entry.exists() and entry.name != LOCK_FILE and not entry.match(".*.partial") for entry in entries):
        raise UserError(f"{path} already exists, and was not modified. {hint}")


def require_outside_datasets(output: Path | None, datasets: Iterable[str]) -> None:
    """Raise `UserError` if `output` is inside one of the directories in `datasets`."""
    if output is None:
        return
    for dataset in map(expand_path, datasets):
        if dataset.is_dir() and output.resolve().is_relative_to(dataset.resolve()):
            raise UserError(
                f"{output} is inside the dataset {dataset}, and would become part of it. Choose another --output."
            )


def generate_output_path(command: str) -> Path:
    """Return a unique path of the form runs/COMMAND-TIMESTAMP-RANDOM, without creating it."""
    timestamp = time.strftime("%Y%m%d-%H%M%S")
    return Path("runs", f"{command}-{timestamp}-{secrets.token_hex(3)}")


def remove_path(path: Path) -> None:
    """Delete the file or directory tree at `path`, if there is one."""
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def set_error_filename(error: OSError, path: str | Path, staging_directory: Path | None = None) -> None:
    """Set `error.filename` to `path` if it is unset, or names a temporary file under `staging_directory`."""
    if not error.errno:
        return
    if not error.filename or (staging_directory and Path(str(error.filename)).is_relative_to(staging_directory)):
        error.filename = str(path)


def _list_pending_outputs(directory: Path) -> set[Path]:
    pending_outputs_path = directory / PENDING_OUTPUTS_FILE
    if not pending_outputs_path.is_file():
        return set()
    names = pending_outputs_path.read_text(encoding="utf-8").splitlines()
    return {path for path in directory.iterdir() if path.name in names}
