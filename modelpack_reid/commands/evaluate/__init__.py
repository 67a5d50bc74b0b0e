"""The `evaluate` command, which scores a model on datasets, or a file of embeddings."""

from typing import Any

from modelpack_reid.commands.evaluate.settings import EvaluateSettings
from modelpack_reid.io.outputs import generate_output_path

SETTINGS = EvaluateSettings


def run(values: dict[str, Any]) -> dict[str, Any]:
    """Run the command with parsed `values` by flag name, and return the content of metrics.json with `output`."""
    settings = EvaluateSettings.from_values({"output": generate_output_path("evaluate"), **values})

    from modelpack_reid.commands.evaluate.job import run_evaluation

    return run_evaluation(settings)
