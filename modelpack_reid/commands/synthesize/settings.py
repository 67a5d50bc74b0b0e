"""The settings of `synthesize`."""

from dataclasses import dataclass
from pathlib import Path

from modelpack_reid.commands.option_types import (
    BOOLEAN,
    DEVICE,
    NAME_PATTERN,
    NAME_PATTERN_HELP,
    PATH,
    PRECISION,
    TEXT,
    make_integer_type,
    make_shape_type,
)
from modelpack_reid.commands.options import Settings, define_option
from modelpack_reid.commands.train.settings import SEED
from modelpack_reid.errors import UserError
from modelpack_reid.io.outputs import require_outside_datasets
from modelpack_reid.vision.types import Shape


@dataclass(frozen=True)
class SynthesizeSettings(Settings):
    """Train a GAN on a crop dataset, and write a copy with generated images added to each training identity."""

    dataset: str | None = define_option(
        None, TEXT, "A crop dataset: a directory, zip archive or description file, or demo."
    )
    output: Path | None = define_option(None, PATH, "Directory of the new dataset; by default a new one under runs/.")
    name_pattern: tuple[str, ...] = define_option((), NAME_PATTERN, NAME_PATTERN_HELP, repeatable=True)
    resume: bool = define_option(False, BOOLEAN, "Continue from the checkpoint in --output, with the same --dataset.")
    per_identity: int = define_option(
        100, make_integer_type(2, 10_000), "Target number of real and generated images per training identity."
    )
    crop_shape: Shape = define_option((128, 64), make_shape_type(32, 256, multiple=16), "Size of the generated images.")
    steps: int = define_option(5000, make_integer_type(1), "Number of GAN training steps.")
    batch_size: int = define_option(16, make_integer_type(2, 1024), "Images per step.")
    seed: int = define_option(0, SEED, "Seed for weight initialisation, sampling and generation.")
    device: str = define_option("auto", DEVICE, "auto uses a GPU if there is one.")
    precision: str = define_option(
        "auto", PRECISION, "Compute precision of the GAN; auto selects the fastest safe one."
    )

    def __post_init__(self) -> None:
        if self.dataset is None:
            raise UserError("`synthesize` needs --dataset=PATH, a dataset of crops with identities.")
        if self.resume and self.output is None:
            raise UserError("--resume needs --output=DIRECTORY, the directory with the checkpoint.")
        require_outside_datasets(self.output, [self.dataset])
