"""The settings of the `evaluate` command."""

from dataclasses import dataclass
from pathlib import Path

from modelpack_reid.commands.model_settings import ModelSettings
from modelpack_reid.commands.option_types import (
    BOOLEAN,
    CLASS_NAMES,
    DISTANCE,
    NAME_PATTERN,
    NAME_PATTERN_HELP,
    PATH,
    TEXT,
)
from modelpack_reid.commands.options import define_option
from modelpack_reid.errors import UserError


@dataclass(frozen=True)
class EvaluateSettings(ModelSettings):
    """Evaluate a model on a dataset, or precomputed embeddings from any model."""

    dataset: tuple[str, ...] = define_option((), TEXT, "The dataset to evaluate --model on.", repeatable=True)
    name_pattern: tuple[str, ...] = define_option((), NAME_PATTERN, NAME_PATTERN_HELP, repeatable=True)
    classes: tuple[str, ...] = define_option(
        (), CLASS_NAMES, "The classes to evaluate; by default, all of the model's.", repeatable=True
    )
    embeddings: Path | None = define_option(
        None, PATH, "An .npz file of query and gallery embeddings, to evaluate instead of a model."
    )
    output: Path | None = define_option(
        None, PATH, "The directory for the metrics and the report; by default, a new directory under runs/."
    )
    distance: str | None = define_option(
        None, DISTANCE, "The distance metric; by default the model's own, or cosine with --embeddings."
    )
    flip_average: bool = define_option(False, BOOLEAN, "Average each crop's output with that of its horizontal flip.")
    rerank: bool = define_option(False, BOOLEAN, "Apply k-reciprocal re-ranking.")

    def __post_init__(self) -> None:
        if self.embeddings and (self.model or self.dataset or self.flip_average):
            raise UserError("--embeddings runs no model. Remove --model, --dataset and --flip-average.")
        if not self.embeddings and not (self.model and self.dataset):
            raise UserError("Give --model=RUN with --dataset=PATH, or --embeddings=FILE.npz.")
