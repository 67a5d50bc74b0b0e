"""The `clean` command, which writes a copy of a crop dataset without its bad training crops."""

from typing import Any

from modelpack_reid.commands.clean.settings import CleanSettings
from modelpack_reid.io.outputs import generate_output_path

SETTINGS = CleanSettings


def run(values: dict[str, Any]) -> dict[str, Any]:
    """Run the command with parsed `values` by flag name, and return the content of summary.json with `output`."""
    settings = CleanSettings.from_values({"output": generate_output_path("clean"), **values})

    from modelpack_reid.commands.clean.job import clean_dataset

    return clean_dataset(settings)
