"""The `sweep` command: train over a grid of flag values, and rank the trials."""

from typing import Any

from modelpack_reid.commands.flags import read_flag_file
from modelpack_reid.commands.sweep.settings import SweepSettings
from modelpack_reid.commands.train.network_defaults import apply_network_defaults
from modelpack_reid.commands.train.run_directory import FLAGS_FILE, has_flags, merge_resume_values
from modelpack_reid.errors import UserError
from modelpack_reid.io.outputs import generate_output_path, require_empty_directory

SETTINGS = SweepSettings
CHANGEABLE_FLAGS = frozenset({"over", "device", "devices", "cache-mb"})
"""The flags that may change on resuming."""


def run(values: dict[str, Any]) -> dict[str, Any]:
    """Run the command with parsed option `values` by flag name, and return the result of `job.run_sweep`."""
    settings = _resolve_settings(values)
    from modelpack_reid.commands.sweep.job import run_sweep

    return run_sweep(settings)


def _resolve_settings(values: dict[str, Any]) -> SweepSettings:
    """Return the settings of a new sweep, or of the one in `--output`, which resumes even without `--resume`."""
    default_values = {} if values.get("resume") else {"output": generate_output_path("sweep")}
    settings = SweepSettings.from_values(default_values | values)
    output_directory = settings.output
    assert output_directory

    stored_values = read_flag_file(SweepSettings, output_directory / FLAGS_FILE) if has_flags(output_directory) else {}
    if "over" in stored_values:
        # Without --resume, an omitted flag means its default value, which must also match.
        given_values = values
        if not settings.resume:
            derived_values = apply_network_defaults(settings).get_values()
            given_values = settings.get_values() | {name: derived_values[name] for name in stored_values}
        return merge_resume_values(
            SweepSettings.from_values(stored_values),
            given_values,
            changeable_flags=CHANGEABLE_FLAGS,
            hint="choose another --output",
        )

    if settings.resume:
        raise UserError(f"There is no sweep to resume in {output_directory}. Check --output, or omit --resume.")
    require_empty_directory(output_directory)
    return settings
