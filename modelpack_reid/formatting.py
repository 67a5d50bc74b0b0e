"""Formatting of values in log and error messages."""

from collections.abc import Sequence

MAX_LISTED_ITEMS = 5


def format_truncated_list(items: Sequence[str]) -> str:
    """Join the first `MAX_LISTED_ITEMS` of `items` with commas, followed by the number omitted."""
    text = ", ".join(items[:MAX_LISTED_ITEMS])
    omitted_count = len(items) - MAX_LISTED_ITEMS
    if omitted_count > 0:
        text += f" and {omitted_count:,} more"
    return text
