"""Decoding of text files whose encoding is not declared."""

import logging

# Beautiful Soup warns about undecodable characters when a file is empty.
logging.getLogger("bs4.dammit").setLevel(logging.ERROR)


def decode_text(content: bytes) -> str:
    """Decode UTF-8, Windows-1252, or UTF-16 with a byte-order mark."""
    from bs4 import UnicodeDammit  # Imported lazily, so that `predict` runs without it on an edge device.

    return UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
