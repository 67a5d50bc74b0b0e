"""Natural sorting of the file names of frames and recordings."""

import re


def get_natural_sort_key(name: str) -> list[int | str]:
    """Return a case-insensitive sort key that compares digit runs by value, so that `2.jpg` precedes `10.jpg`."""
    parts = re.split(r"([0-9]+)", name)  # The digit runs are at the odd indices.
    return [int(part) if index % 2 else part.casefold() for index, part in enumerate(parts)]
