"""The settings of the `export` command."""

from dataclasses import dataclass
from pathlib import Path

from modelpack_reid.commands.option_types import (
    MODEL,
    NAME_PATTERN,
    NAME_PATTERN_HELP,
    PATH,
    TEXT,
    make_choice_type,
    make_float_type,
    make_shape_type,
)
from modelpack_reid.commands.options import Settings, define_option
from modelpack_reid.errors import UserError
from modelpack_reid.exporting.formats import EXPORT_FORMATS, QUANTIZATIONS, ExportFormat
from modelpack_reid.inference.model import Model
from modelpack_reid.inference.model_card import INPUT_DESCRIPTIONS
from modelpack_reid.vision.types import Shape


@dataclass(frozen=True)
class ExportSettings(Settings):
    """Convert a run to a deployment format, and verify the export against it."""

    model: Path | Model | None = define_option(
        None, MODEL, "The run directory, or a torchreid, fast-reid or Bag of Tricks checkpoint."
    )
    format: str = define_option("savedmodel", make_choice_type(*EXPORT_FORMATS), "The export format.")
    layout: str = define_option(
        "nhwc",
        make_choice_type(*INPUT_DESCRIPTIONS),
        "nchw gives an ONNX embedder with the normalised float input that boxmot and DeepSORT use.",
    )
    crop_shape: Shape | None = define_option(None, make_shape_type(32, 1024), "The input size for a checkpoint.")
    quantize: str | None = define_option(
        None, make_choice_type(*QUANTIZATIONS), "Quantise the export to this type; float32 by default."
    )
    dataset: tuple[str, ...] = define_option(
        (), TEXT, "Labelled data for --quantize; the run's training data by default.", repeatable=True
    )
    name_pattern: tuple[str, ...] = define_option((), NAME_PATTERN, NAME_PATTERN_HELP, repeatable=True)
    max_loss: float = define_option(
        0.02,
        make_float_type(0, 1),
        "The maximum decrease of validation mAP, AP50 or accuracy that --quantize may cause.",
    )
    output: Path | None = define_option(
        None, PATH, "The path of the export; by default inside the run directory, or next to the checkpoint."
    )

    def __post_init__(self) -> None:
        self.get_model_path()
        if self.layout != "nhwc" and self.format != "onnx":
            raise UserError(f"--layout={self.layout} needs --format=onnx.")
        if self.format == "keras" and self.get_output_path().suffix != ".keras":
            raise UserError(f"--output={self.output}: Keras loads only files whose name ends in .keras.")
        if self.quantize and self.quantize not in self.export_format.quantizations:
            formats = [name for name, candidate in EXPORT_FORMATS.items() if self.quantize in candidate.quantizations]
            raise UserError(f"--format={self.format} is always float32. For {self.quantize}, use {', '.join(formats)}.")
        if self.dataset and not self.quantize:
            raise UserError("--dataset is used only for quantisation. Add --quantize=int8, or remove --dataset.")

    @property
    def export_format(self) -> ExportFormat:
        """The row of `EXPORT_FORMATS` that `--format` selects."""
        return EXPORT_FORMATS[self.format]

    def get_model_path(self) -> Path:
        """Return the path of `model`, which the Python API may pass as a loaded `Model`."""
        path = self.model.path if isinstance(self.model, Model) else self.model
        if path is None:
            raise UserError("Give --model=RUN, the directory that `train` wrote.")
        return path

    def get_output_path(self) -> Path:
        """Return the path of the export. A single file goes inside an `output` that is a directory or has no suffix."""
        file_suffix = self.export_format.runtime_spec.file_suffix
        name_parts = [self.export_format.default_stem, self.layout if self.layout != "nhwc" else None, self.quantize]
        default_name = "-".join(filter(None, name_parts)) + file_suffix

        if self.output is None:
            model_path = self.get_model_path()
            return (
                model_path.with_name(f"{model_path.name}-{default_name}")
                if model_path.is_file()
                else model_path / default_name
            )
        if file_suffix and (self.output.is_dir() or not self.output.suffix):
            return self.output / default_name
        return self.output
