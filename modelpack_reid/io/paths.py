"""Expansion of user-supplied paths."""

import os
from pathlib import Path


def expand_path(path: str | os.PathLike[str]) -> Path:
    """Expand a leading `~`. As in a shell, `~name` of an unknown user is kept, where `Path.expanduser` raises."""
    return Path(os.path.expanduser(path))  # noqa: PTH111
