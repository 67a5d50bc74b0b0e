"""The `search` command, which ranks a gallery of images for each query image."""

from typing import Any

from modelpack_reid.commands.search.settings import SearchSettings
from modelpack_reid.io.outputs import generate_output_path

SETTINGS = SearchSettings


def run(values: dict[str, Any]) -> dict[str, Any]:
    """Run the command with parsed `values` by flag name, and return the content of results.json with `output`."""
    settings = SearchSettings.from_values({"output": generate_output_path("search"), **values})

    from modelpack_reid.commands.search.job import run_search

    return run_search(settings)
