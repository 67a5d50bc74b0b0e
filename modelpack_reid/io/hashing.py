"""Content hashes for fingerprints and cache keys. They are stable across processes, unlike the built-in `hash`."""

import hashlib
from pathlib import Path


def compute_hash(content: bytes) -> int:
    """Return the first 64 bits of the SHA-256 of `content`, as an unsigned integer."""
    return int.from_bytes(hashlib.sha256(content).digest()[:8])


def compute_file_hash(path: Path) -> str:
    """Return the first 64 bits of the SHA-256 of a file, as 16 hexadecimal digits."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
