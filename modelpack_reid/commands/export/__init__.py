"""The `export` command: convert a run to a deployment format."""

from typing import Any

from modelpack_reid.commands.export.settings import ExportSettings
from modelpack_reid.io.outputs import require_empty_directory

SETTINGS = ExportSettings


def run(values: dict[str, Any]) -> dict[str, Any]:
    """Run the command with the given flag values, and return the export's path, accuracy and thresholds."""
    settings = ExportSettings.from_values(values)
    settings.export_format.require_modules()
    require_empty_directory(settings.get_output_path())

    from modelpack_reid.commands.export.job import run_export

    return run_export(settings)
