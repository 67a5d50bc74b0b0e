"""The flags.txt of a run or a sweep: writing it, and reconciling it with the flags given on resuming."""

import logging
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from modelpack_reid.commands.flags import read_flag_file
from modelpack_reid.commands.train.settings import TrainSettings
from modelpack_reid.data.augmentation.pipeline_file import read_pipeline_file
from modelpack_reid.errors import UserError
from modelpack_reid.io.paths import expand_path
from modelpack_reid.io.writers import write_json, write_text
from modelpack_reid.models.config import DEFAULT_FINEST_STRIDE
from modelpack_reid.models.weight_sources import WEIGHTS_KEYWORDS

logger = logging.getLogger(__name__)

FLAGS_FILE = "flags.txt"
AUGMENTATION_FILE = "augmentation.json"
UNSTORED_FLAGS = frozenset({"output", "resume"})
CHANGEABLE_FLAGS = frozenset({"dataset", "epochs", "device", "devices", "precision", "xla", "convolution", "cache-mb"})
"""The flags that may change on resuming. A dataset may move, because the checkpoint has a hash of its content."""
PER_HOST_FLAGS = UNSTORED_FLAGS | {"dataset", "weights", "augmentation", "device", "cache-mb"}
"""The flags that may differ between the hosts of a run."""
LEGACY_DEFAULTS = {
    "norm-rate": 1.0,
    "layer-decay": 1.0,
    "pooling": "average",
    "neck": "bnneck",
    "stem": "standard",
    "non-local": False,
}
"""The values with which earlier releases trained, for flags that their flags.txt lacks."""

_PATH_FLAGS = ("dataset", "weights")
_DATASET_KEYWORDS = ("demo",)


def has_flags(directory: Path) -> bool:
    """Return whether `directory` contains a flags.txt."""
    return (directory / FLAGS_FILE).is_file()


def read_train_settings(run_directory: Path) -> TrainSettings:
    """Read the settings with which a run was started. Raises `UserError` if there is no run."""
    if not has_flags(run_directory):
        raise UserError(f"There is no run to resume in {run_directory}. Check --output, or omit --resume.")
    values = LEGACY_DEFAULTS | read_flag_file(TrainSettings, run_directory / FLAGS_FILE)
    if values.get("frame-shape"):
        values.setdefault("finest-stride", DEFAULT_FINEST_STRIDE)  # Earlier releases had no other.
    if values.get("augmentation"):
        values["augmentation"] = run_directory / AUGMENTATION_FILE  # The directory may have moved.
    return TrainSettings.from_values(values)


def write_flags(settings: TrainSettings) -> None:
    """Write flags.txt to `settings.output`, as a flag file that repeats the run from any working directory.

    It refers to a copy of the `--augmentation` file in that directory, so later changes to the original have no effect.
    """
    assert settings.output
    pipeline_path = None
    if settings.augmentation:
        pipeline_path = settings.output.absolute() / AUGMENTATION_FILE
        write_json(pipeline_path, read_pipeline_file(settings.augmentation))

    absolute_settings = replace(
        settings,
        augmentation=pipeline_path,
        dataset=tuple(_make_absolute(name, _DATASET_KEYWORDS) for name in settings.dataset),
        weights=settings.weights and _make_absolute(settings.weights, WEIGHTS_KEYWORDS),
    )
    lines = [_quote_value(argument) for argument in format_arguments(absolute_settings, exclude=UNSTORED_FLAGS)]
    write_text(settings.output / FLAGS_FILE, "\n".join(lines) + "\n")


def format_arguments(settings: TrainSettings, *, exclude: Collection[str]) -> list[str]:
    """Return `settings` as `--name=value` arguments, without the flags named in `exclude`."""
    flags = settings.format_flags()
    return [argument for name, arguments in flags.items() if name not in exclude for argument in arguments]


def merge_resume_values[SettingsT: TrainSettings](
    stored_settings: SettingsT, given_values: Mapping[str, Any], *, changeable_flags: Collection[str], hint: str
) -> SettingsT:
    """Return `stored_settings` updated with `given_values`, and log each change.

    Raises:
        UserError: If a flag outside `changeable_flags` differs. The message offers `hint` as the alternative.
    """
    stored_values = stored_settings.get_values()
    settings = stored_settings.from_values({**stored_values, **given_values})
    stored_flags = stored_settings.format_flags()
    new_flags = settings.format_flags()

    for name in sorted(given_values.keys() - UNSTORED_FLAGS):
        stored_text = " ".join(stored_flags.get(name, []))
        new_text = " ".join(new_flags.get(name, []))
        if stored_text == new_text:
            continue
        if name in _PATH_FLAGS and _resolve_paths(stored_values[name]) == _resolve_paths(given_values[name]):
            continue
        pipeline_paths = (stored_settings.augmentation, settings.augmentation)
        if name == "augmentation" and _have_equal_pipelines(*pipeline_paths):
            continue

        stored_text = stored_text or f"no --{name}"
        new_text = new_text or f"no --{name}"
        if name not in changeable_flags:
            raise UserError(
                f"The run was started with {stored_text}, and cannot be resumed with {new_text}. "
                f"Keep the original value, or {hint}."
            )
        logger.info("Resuming with %s instead of %s.", new_text, stored_text)
    return settings


def _have_equal_pipelines(first_path: Path | None, second_path: Path | None) -> bool:
    return bool(first_path and second_path and read_pipeline_file(first_path) == read_pipeline_file(second_path))


def _quote_value(argument: str) -> str:
    """Quote a value that a flag file would otherwise read as ending in a comment."""
    name, _, value = argument.partition("=")
    return f'{name}="{value}"' if re.search(r"\s(#|//)", value) else argument


def _make_absolute(value: str, keywords: Collection[str] = ()) -> str:
    """Return `value` as an absolute path, unless it is one of `keywords` or a hub address."""
    if value in keywords or value.startswith("hf://"):
        return value
    return str(expand_path(value).absolute())


def _resolve_paths(value: str | Sequence[str] | None) -> list[str]:
    paths = [value] if isinstance(value, str) else value or ()
    return [_make_absolute(path) for path in paths]
