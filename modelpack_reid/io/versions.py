"""Format version checks for stored files."""

from pathlib import Path

from modelpack_reid.errors import UserError


def require_supported_version(source: Path, version: int, max_version: int) -> None:
    """Raise `UserError` if the format `version` of the file `source` is newer than `max_version`."""
    if version > max_version:
        raise UserError(
            f"{source} has format version {version}, and this release reads up to {max_version}. "
            "Upgrade modelpack-reid."
        )
