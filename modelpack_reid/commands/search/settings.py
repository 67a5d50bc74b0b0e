"""The settings of the `search` command."""

from dataclasses import dataclass
from pathlib import Path

from modelpack_reid.commands.model_settings import ModelSettings
from modelpack_reid.commands.option_types import BOOLEAN, PATH, TEXT, make_float_type, make_integer_type
from modelpack_reid.commands.options import define_option
from modelpack_reid.errors import UserError


@dataclass(frozen=True)
class SearchSettings(ModelSettings):
    """Find the nearest gallery images for each query image."""

    query: tuple[str, ...] = define_option(
        (), TEXT, "An image, a directory, a zip file, a glob, or an .npz file from `predict`.", repeatable=True
    )
    gallery: tuple[str, ...] = define_option(
        (), TEXT, "The images to search, in the same forms as --query.", repeatable=True
    )
    top: int = define_option(10, make_integer_type(1, 10_000), "The number of results per query.")
    threshold: float | None = define_option(
        None, make_float_type(0), "The maximum distance of a match; by default, the model's calibrated threshold."
    )
    strips: int = define_option(100, make_integer_type(0), "The number of queries whose results are drawn as an image.")
    cache: bool = define_option(
        True, BOOLEAN, "Cache the gallery's embeddings for later searches; --nocache disables this."
    )
    output: Path | None = define_option(
        None, PATH, "The directory for the results; by default, a new directory under runs/."
    )

    def __post_init__(self) -> None:
        if not (self.model and self.query and self.gallery):
            raise UserError("Give --model=PATH, --query=PATH and --gallery=PATH.")
