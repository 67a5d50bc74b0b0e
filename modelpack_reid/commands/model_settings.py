"""The settings of every command that runs a model."""

from dataclasses import dataclass
from pathlib import Path

from modelpack_reid.commands.option_types import DEVICE, MODEL, NORMALIZATION, PRECISION, make_shape_type
from modelpack_reid.commands.options import Settings, define_option
from modelpack_reid.errors import UserError
from modelpack_reid.inference.model import Model
from modelpack_reid.inference.preprocessing import Normalization
from modelpack_reid.vision.types import Shape

MODEL_GROUP = "Model"


@dataclass(frozen=True)
class ModelSettings(Settings):
    """Which model to run, and how. From the Python API, `model` may be a loaded `Model`."""

    model: Path | Model | None = define_option(
        None,
        MODEL,
        "A run directory, any export, a PyTorch re-ID checkpoint, or a third-party ONNX embedder or detector.",
        group=MODEL_GROUP,
    )
    crop_shape: Shape | None = define_option(
        None, make_shape_type(8, 2048), "The input size of a third-party embedder.", group=MODEL_GROUP
    )
    normalization: Normalization | None = define_option(
        None, NORMALIZATION, "The RGB input normalisation of a third-party embedder.", group=MODEL_GROUP
    )
    device: str = define_option(
        "auto", DEVICE, "auto selects a GPU if there is one and the model's format supports it.", group=MODEL_GROUP
    )
    precision: str = define_option(
        "auto",
        PRECISION,
        "The compute type of a run directory or an OpenVINO export; auto selects the fastest accurate one.",
        group=MODEL_GROUP,
    )

    def load_model(self) -> Model:
        """Load `model`. A loaded `Model` is returned as it is, and stays on its device."""
        if self.model is None:
            raise UserError("Give --model=PATH: a run directory or an export.")
        if isinstance(self.model, Model):
            if self.crop_shape or self.normalization:
                raise UserError("crop_shape and normalization do not apply to a loaded model. Pass them to load().")
            return self.model

        from modelpack_reid.exporting.cache import load_optimized_model

        return load_optimized_model(
            self.model,
            device=self.device,
            precision=self.precision,
            crop_shape=self.crop_shape,
            normalization=self.normalization,
        )
