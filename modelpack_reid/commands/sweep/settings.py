"""The settings of `sweep`: those of `train`, and the grid."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

from modelpack_reid.commands.option_types import BOOLEAN, PATH
from modelpack_reid.commands.options import Option, OptionType, define_option, describe_unknown_flag
from modelpack_reid.commands.train.settings import TrainSettings
from modelpack_reid.errors import UserError

MAX_TRIAL_COUNT = 1000
UNSWEEPABLE_FLAG_REASONS = {
    "output": "each trial gets its own directory",
    "resume": "trials resume automatically",
    "validation-split": "trials are compared on one validation split",
}


class SweepAxis(NamedTuple):
    """A flag of `train`, and its distinct values as canonical flag text."""

    flag_name: str
    values: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.flag_name}={','.join(self.values)}"


def _parse_axis(text: str) -> SweepAxis:
    """Parse `FLAG=VALUE,VALUE,...`."""
    flag_name, _, values_text = text.partition("=")
    value_texts = [value_text for value_text in values_text.split(",") if value_text.strip()]
    if not value_texts:
        raise ValueError

    option = _get_sweepable_option(flag_name.strip().lstrip("-"))
    return _create_axis(option, map(option.parse, value_texts))


def _convert_axis(entry: Any) -> SweepAxis:
    """Convert a `(name, values)` pair from the Python API. The name may have underscores, as a keyword does."""
    name, values = entry
    if not isinstance(name, str):
        raise TypeError
    if isinstance(values, str):
        return _parse_axis(f"{name.replace('_', '-')}={values}")

    option = _get_sweepable_option(name.replace("_", "-"))
    if option.repeatable:
        converted_values = [item for value in values for item in option.convert([value])]
    else:
        converted_values = [option.convert(value) for value in values]

    axis = _create_axis(option, converted_values)
    if not axis.values or any("," in value for value in axis.values):  # flags.txt separates the values by commas.
        raise ValueError
    return axis


def _get_sweepable_option(flag_name: str) -> Option:
    options = TrainSettings.get_options()
    if flag_name not in options:
        raise UserError(f"--over takes a flag of `train`. {describe_unknown_flag(flag_name, options)}")
    if flag_name in UNSWEEPABLE_FLAG_REASONS:
        raise UserError(f"--over cannot vary --{flag_name}: {UNSWEEPABLE_FLAG_REASONS[flag_name]}. Omit it.")
    return options[flag_name]


def _create_axis(option: Option, values: Iterable[Any]) -> SweepAxis:
    distinct_texts = dict.fromkeys(option.type.format(value) for value in values)
    return SweepAxis(option.name, tuple(distinct_texts))


SWEEP_AXIS = OptionType("FLAG=VALUE,VALUE,...", _parse_axis, convert=_convert_axis)


@dataclass(frozen=True)
class SweepSettings(TrainSettings):
    """Train over a grid of flag values, and rank the trials on validation data."""

    output: Path | None = define_option(None, PATH, "Sweep directory; by default a new one under runs/.")
    resume: bool = define_option(False, BOOLEAN, "Continue the sweep in --output, with its stored flags.")
    over: tuple[SweepAxis, ...] = define_option((), SWEEP_AXIS, "A flag to vary, and its values.", repeatable=True)

    @classmethod
    def list_given_flags(cls, values: Mapping[str, Any]) -> set[str]:
        """Return the names of the flags that have a value in every trial."""
        return super().list_given_flags(values) | {axis.flag_name for axis in values.get("over", ())}

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.over and not self.resume:
            raise UserError("A sweep needs a flag to vary, such as --over=margin=0.3,0.7,0.9.")
        if len({axis.flag_name for axis in self.over}) < len(self.over):
            raise UserError("--over names a flag twice. List all of its values in one --over, separated by commas.")

        trial_count = prod(len(axis.values) for axis in self.over)
        if trial_count > MAX_TRIAL_COUNT:
            raise UserError(
                f"The grid has {trial_count:,} trials, and the limit is {MAX_TRIAL_COUNT:,}. Use fewer values."
            )
        if not self.validation_split:
            raise UserError("Trials are ranked on validation data. Set --validation-split above 0.")

    def expand_grid(self) -> list[dict[str, str]]:
        """Return the swept values of each trial by flag name. The last axis varies fastest."""
        flag_names = [axis.flag_name for axis in self.over]
        combinations = product(*(axis.values for axis in self.over))
        return [dict(zip(flag_names, values, strict=True)) for values in combinations]
