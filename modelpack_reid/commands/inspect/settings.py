"""The settings of the `inspect` command."""

from dataclasses import dataclass
from pathlib import Path

from modelpack_reid.commands.option_types import PATH
from modelpack_reid.commands.options import define_option
from modelpack_reid.commands.train.settings import TrainSettings


@dataclass(frozen=True)
class InspectSettings(TrainSettings):
    """Audit a dataset, and preview its augmentation with the flags of `train`."""

    output: Path | None = define_option(
        None, PATH, "The directory for the audit; by default, a new directory under runs/."
    )
