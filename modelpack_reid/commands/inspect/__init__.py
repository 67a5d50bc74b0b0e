"""The `inspect` command, which audits datasets and previews their augmentation."""

from typing import Any

from modelpack_reid.commands.inspect.settings import InspectSettings
from modelpack_reid.io.outputs import generate_output_path

SETTINGS = InspectSettings


def run(values: dict[str, Any]) -> dict[str, Any]:
    """Run the command with parsed `values` by flag name, and return the content of summary.json with `output`."""
    settings = InspectSettings.from_values({"output": generate_output_path("inspect"), **values})

    from modelpack_reid.commands.inspect.job import inspect_datasets

    return inspect_datasets(settings)
