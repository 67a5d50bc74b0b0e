"""The settings of the `predict` command."""

from dataclasses import dataclass
from pathlib import Path

from modelpack_reid.commands.model_settings import ModelSettings
from modelpack_reid.commands.option_types import BOOLEAN, PATH, PROBABILITY, TEXT, make_choice_type
from modelpack_reid.commands.options import define_option
from modelpack_reid.errors import UserError


@dataclass(frozen=True)
class PredictSettings(ModelSettings):
    """Write the embeddings, detections or classes of images."""

    input: tuple[str, ...] = define_option((), TEXT, "An image, a directory, a zip file or a glob.", repeatable=True)
    output: Path | None = define_option(
        None, PATH, "The directory for the results; by default, a new directory under runs/."
    )
    task: str = define_option(
        "auto",
        make_choice_type("auto", "detect", "embed", "classify"),
        "What to predict. With embed, a joint model takes the images as crops instead of frames.",
    )
    score_threshold: float | None = define_option(
        None, PROBABILITY, "The minimum detection score; by default, the model's calibrated threshold."
    )
    flip_average: bool = define_option(False, BOOLEAN, "Average each crop's output with that of its horizontal flip.")
    draw: bool = define_option(False, BOOLEAN, "Also write each image annotated with its boxes or its class.")

    def __post_init__(self) -> None:
        if not (self.model and self.input):
            raise UserError("Give --model=PATH, and --input=PATH with an image, a directory or a glob.")
