"""The `predict` command, which writes a model's embeddings, detections or classes for images."""

from typing import Any

from modelpack_reid.commands.predict.settings import PredictSettings
from modelpack_reid.io.outputs import generate_output_path

SETTINGS = PredictSettings


def run(values: dict[str, Any]) -> dict[str, Any]:
    """Run the command with parsed `values` by flag name, and return the counts and the names of the output files."""
    settings = PredictSettings.from_values({"output": generate_output_path("predict"), **values})

    from modelpack_reid.commands.predict.job import run_prediction

    return run_prediction(settings)
