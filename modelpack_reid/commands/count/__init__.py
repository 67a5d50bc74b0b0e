"""The `count` command."""

from typing import Any

from modelpack_reid.commands.count.settings import CountSettings
from modelpack_reid.io.outputs import generate_output_path

SETTINGS = CountSettings


def run(values: dict[str, Any]) -> dict[str, Any]:
    """Run `count` with the parsed `values` by flag name, and return its summary."""
    settings = CountSettings.from_values({"output": generate_output_path("count"), **values})

    from modelpack_reid.commands.count.job import run_count_job

    return run_count_job(settings)
