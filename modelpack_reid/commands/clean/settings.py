"""The settings of the `clean` command."""

from dataclasses import dataclass
from pathlib import Path

from modelpack_reid.commands.model_settings import ModelSettings
from modelpack_reid.commands.option_types import (
    BOOLEAN,
    DETECTOR,
    NAME_PATTERN,
    NAME_PATTERN_HELP,
    PATH,
    PROBABILITY,
    TEXT,
    make_float_type,
)
from modelpack_reid.commands.options import define_option
from modelpack_reid.errors import UserError
from modelpack_reid.inference.model import Model
from modelpack_reid.io.outputs import require_outside_datasets

NO_DETECTOR = "none"


@dataclass(frozen=True)
class CleanSettings(ModelSettings):
    """Write a copy of a crop dataset without its bad training crops."""

    dataset: str | None = define_option(None, TEXT, "The crop dataset: a directory, zip or description file, or demo.")
    output: Path | None = define_option(
        None, PATH, "The directory for the new dataset; by default, a new directory under runs/."
    )
    name_pattern: tuple[str, ...] = define_option((), NAME_PATTERN, NAME_PATTERN_HELP, repeatable=True)
    detector: str | Model = define_option(
        "default", DETECTOR, "The person detector: default, a run directory, an export, an Ultralytics .pt, or none."
    )
    person_class: str | None = define_option(
        None, TEXT, "The detector's class for people, if it cannot be inferred from the class names."
    )
    score_threshold: float | None = define_option(
        None, PROBABILITY, "The minimum detection score of a clearly visible person."
    )
    # The default was selected by F0.5 on the junk and distractor labels of Market-1501.
    least_area: float = define_option(
        0.6,
        make_float_type(0, 1),
        "The minimum fraction of its crop that a person covers, relative to the dataset's median.",
    )
    threshold: float | None = define_option(
        None, make_float_type(0), "With --model, the maximum distance of a crop from its identity's mean embedding."
    )
    crop: bool = define_option(False, BOOLEAN, "Re-crop a loose crop to its person, if there is exactly one.")
    decisions: Path | None = define_option(
        None, PATH, "An edited decisions.csv, whose rows override the automatic decisions."
    )

    def __post_init__(self) -> None:
        if self.dataset is None:
            raise UserError("Give --dataset=PATH: a dataset of crops with identities.")
        if self.detector == NO_DETECTOR and self.model is None and self.decisions is None:
            raise UserError("With --detector=none nothing would be checked. Add --model or --decisions.")
        if self.threshold is not None and self.model is None:
            raise UserError("--threshold requires --model=PATH, a trained embedder.")
        require_outside_datasets(self.output, [self.dataset])
