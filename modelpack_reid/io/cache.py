"""The per-user cache directory."""

from pathlib import Path

from modelpack_reid.io.outputs import remove_path


def get_cache_directory(name: str) -> Path:
    """Create and return the cache subdirectory `name`. Only this user can read it; it may be deleted at any time."""
    from platformdirs import user_cache_path

    directory = user_cache_path("modelpack-reid") / name
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    return directory


def prune_cache(directory: Path, max_entries: int) -> None:
    """Delete all but the `max_entries` most recently modified entries of `directory`. Hidden entries are kept."""
    entries = sorted(directory.glob("[!.]*"), key=lambda path: path.stat().st_mtime)
    for entry in entries[:-max_entries]:
        remove_path(entry)
