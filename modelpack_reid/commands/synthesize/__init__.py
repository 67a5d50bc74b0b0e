"""The `synthesize` command: extend a crop dataset with images from a GAN."""

from typing import Any

from modelpack_reid.commands.synthesize.settings import SynthesizeSettings
from modelpack_reid.dependencies import import_keras
from modelpack_reid.io.outputs import generate_output_path

SETTINGS = SynthesizeSettings


def run(values: dict[str, Any]) -> dict[str, Any]:
    """Run the command with parsed option `values` by flag name, and return the content of summary.json and `output`."""
    default_values = {} if values.get("resume") else {"output": generate_output_path("synthesize")}
    settings = SynthesizeSettings.from_values(default_values | values)
    import_keras()
    from modelpack_reid.commands.synthesize.job import run_synthesis

    return run_synthesis(settings)
