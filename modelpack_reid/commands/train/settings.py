"""The settings of `train`. A default of None is filled in by `defaults`, from the data and the device."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from modelpack_reid.commands.option_types import (
    BOOLEAN,
    CLASS_NAMES,
    DEVICE,
    DISTANCE,
    NAME_PATTERN,
    NAME_PATTERN_HELP,
    PATH,
    PRECISION,
    PROBABILITY,
    TEXT,
    allow_keyword,
    make_choice_type,
    make_float_type,
    make_integer_choice_type,
    make_integer_type,
    make_shape_type,
)
from modelpack_reid.commands.options import Option, Settings, define_option, define_option_table
from modelpack_reid.data.augmentation.catalog import CATALOG_AUGMENTATIONS, REPLACED_FLAGS
from modelpack_reid.data.augmentation.core import CORE_AUGMENTATIONS
from modelpack_reid.data.tasks import REQUIRED_LABELS
from modelpack_reid.devices import CONVOLUTION_METHODS
from modelpack_reid.errors import UserError
from modelpack_reid.losses.terms import LOSS_TERMS
from modelpack_reid.models.backbones.registry import BACKBONES
from modelpack_reid.models.config import FINEST_STRIDES, FRAME_SIDE_RANGE, MAX_STRIDE, NECKS, POOLINGS, STEMS
from modelpack_reid.vision.types import Shape

DATA = "Data"
AUGMENTATION = "Augmentation"
NETWORK = "Network"
LOSS = "Loss"
TRAINING = "Training"
HARDWARE = "Hardware"
MORE_AUGMENTATION = "More augmentations, by their class names in Albumentations"

FRACTION = make_float_type(0, 1)
POSITIVE_NUMBER = make_float_type(0, exclusive=True)
NON_NEGATIVE_NUMBER = make_float_type(0)
SEED = make_integer_type(0, 2**31 - 1)

AUGMENTATION_OPTIONS = {
    spec.name: Option(
        spec.name, spec.default_probability, PROBABILITY, f"Probability of {spec.description}.", AUGMENTATION
    )
    for spec in CORE_AUGMENTATIONS
}
CATALOG_OPTIONS = {
    spec.name: Option(spec.name, None, PROBABILITY, f"Probability of {spec.description}.", MORE_AUGMENTATION)
    for spec in CATALOG_AUGMENTATIONS
}
TERM_WEIGHT_OPTIONS = {
    term.name: Option(f"weighted-{term.name}", 1.0, NON_NEGATIVE_NUMBER, f"Weight of {term.description}.", LOSS)
    for term in LOSS_TERMS
}


@dataclass(frozen=True)
class TrainSettings(Settings):
    """Train a network, evaluate it, and export it as a SavedModel."""

    output: Path | None = define_option(None, PATH, "Run directory; by default a new one under runs/.")
    resume: bool = define_option(False, BOOLEAN, "Continue the run in --output, with its stored flags.")

    dataset: tuple[str, ...] = define_option(
        ("demo",), TEXT, "A dataset directory, zip archive or description file, or demo.", group=DATA, repeatable=True
    )
    name_pattern: tuple[str, ...] = define_option((), NAME_PATTERN, NAME_PATTERN_HELP, group=DATA, repeatable=True)
    task: str = define_option(
        "auto", make_choice_type("auto", *REQUIRED_LABELS), "Task to train; auto infers it from the labels.", group=DATA
    )
    classes: tuple[str, ...] = define_option(
        (), CLASS_NAMES, "Classes to keep; by default all.", group=DATA, repeatable=True
    )
    validation_split: float = define_option(
        0.1,
        make_float_type(0, 0.99),
        "Fraction held out from a dataset without a validation split; 0 trains on all data.",
        group=DATA,
    )
    generated_share: float = define_option(
        0.25, FRACTION, "Fraction of each batch for images that are marked as generated.", group=DATA
    )

    core_probabilities: Mapping[str, float] = define_option_table(AUGMENTATION_OPTIONS)
    augmentation: Path | None = define_option(
        None,
        PATH,
        "A JSON or YAML pipeline from albumentations.save. It sets the defaults above to 0.",
        group=AUGMENTATION,
    )

    backbone: str | None = define_option(
        None,
        make_choice_type(*BACKBONES),
        "Feature extractor; by default that of --weights, or resnet50.",
        group=NETWORK,
    )
    weights: str | None = define_option(
        None,
        TEXT,
        "Initial weights: imagenet, coco, none, hf://REPO[/FILE][@REVISION], a run directory, a safetensors file, "
        "YOLOX in ONNX, or a torchreid, fast-reid or Bag of Tricks checkpoint; by default imagenet, lvd142m for "
        "DINOv2, or coco for YOLOX.",
        group=NETWORK,
    )
    embedding_dim: int | None = define_option(
        None,
        make_integer_type(128, 4096),
        "Embedding dimension; by default 2048, or the native one of OSNet, DINOv2 and YOLOX.",
        group=NETWORK,
    )
    pooling: str | None = define_option(
        None,
        make_choice_type(*POOLINGS),
        "Global pooling of an embedder; gem is a learned generalised mean.",
        group=NETWORK,
    )
    neck: str | None = define_option(
        None,
        make_choice_type(*NECKS),
        "Layers after pooling; by default bnneck, or torchreid's fc from its checkpoints.",
        group=NETWORK,
    )
    stem: str | None = define_option(
        None,
        make_choice_type(*STEMS),
        "ResNet stem: ceil as in fast-reid, linear as in Bag of Tricks; by default that of --weights.",
        group=NETWORK,
    )
    non_local: bool | None = define_option(
        None, BOOLEAN, "Add fast-reid's non-local blocks to a ResNet.", group=NETWORK
    )
    crop_shape: Shape | None = define_option(
        None, make_shape_type(32, 1024), "Size to which crops are resized.", group=NETWORK
    )
    last_stride: int = define_option(
        1, make_integer_type(1, 2), "Stride of an embedder's last backbone stage; 2 is faster.", group=NETWORK
    )
    frame_shape: Shape | None = define_option(
        None,
        make_shape_type(*FRAME_SIDE_RANGE, multiple=MAX_STRIDE),
        "Size to which frames are letterboxed; by default from their aspect ratio and the sizes of their boxes.",
        group=NETWORK,
    )
    finest_stride: int | None = define_option(
        None,
        make_integer_choice_type(*FINEST_STRIDES),
        "Cell size of a detector's finest level; by default 4 only for very small boxes.",
        group=NETWORK,
    )
    freeze: int | None = define_option(
        None, make_integer_type(0, 4), "Number of frozen backbone stages; the first includes the stem.", group=NETWORK
    )
    freeze_3x3: bool = define_option(False, BOOLEAN, "Also freeze the 3x3 kernels of the other stages.", group=NETWORK)

    term_weights: Mapping[str, float] = define_option_table(TERM_WEIGHT_OPTIONS)
    mining: str = define_option(
        "hard", make_choice_type("hard", "semihard", "all"), "Triplet mining strategy within a batch.", group=LOSS
    )
    distance: str = define_option(
        "euclidean", DISTANCE, "Distance between L2-normalised embeddings, for triplets and the threshold.", group=LOSS
    )
    margin: float | str = define_option(0.3, allow_keyword("soft", NON_NEGATIVE_NUMBER), "Triplet margin.", group=LOSS)
    identity_loss: str = define_option(
        "cosface", make_choice_type("cosface", "circle"), "Margin function of the identity loss.", group=LOSS
    )
    identity_scale: float | None = define_option(
        None, POSITIVE_NUMBER, "Factor from cosine similarities to logits; by default 14, or 64 for circle.", group=LOSS
    )
    identity_margin: float | None = define_option(
        None, FRACTION, "Margin of the identity loss; by default 0.2, or 0.35 for circle.", group=LOSS
    )
    label_smoothing: float = define_option(
        0.1, FRACTION, "Fraction of each target that is distributed over all classes.", group=LOSS
    )

    epochs: int | None = define_option(None, make_integer_type(1), "Passes over the training data.", group=TRAINING)
    batch_size: int | None = define_option(
        None, make_integer_type(1, 4096), "Crops per step, or frames per step for detection only.", group=TRAINING
    )
    joint_frames: int | None = define_option(
        None, make_integer_type(1, 1024), "Frames per step of a joint run, in addition to the crops.", group=TRAINING
    )
    images_per_identity: int | None = define_option(
        None, make_integer_type(2), "K, in batches of P identities by K images.", group=TRAINING
    )
    accumulate: int = define_option(
        1, make_integer_type(1), "Number of steps whose gradients are averaged into one update.", group=TRAINING
    )
    learning_rate: float | None = define_option(None, POSITIVE_NUMBER, "Peak learning rate of AdamW.", group=TRAINING)
    backbone_rate: float | None = define_option(
        None, POSITIVE_NUMBER, "Learning rate multiplier for the backbone.", group=TRAINING
    )
    norm_rate: float | None = define_option(
        None,
        POSITIVE_NUMBER,
        "Additional learning rate multiplier for the backbone's normalisation layers.",
        group=TRAINING,
    )
    layer_decay: float | None = define_option(
        None,
        make_float_type(0.01, 1),
        "Learning rate of each transformer block or CNN stage, relative to the next one.",
        group=TRAINING,
    )
    min_learning_rate: float = define_option(
        0.0, NON_NEGATIVE_NUMBER, "Learning rate at the end of cosine annealing.", group=TRAINING
    )
    warmup_epochs: float | None = define_option(
        None, NON_NEGATIVE_NUMBER, "Length of the linear warm-up; by default a tenth of the run.", group=TRAINING
    )
    weight_decay: float = define_option(
        0.0, NON_NEGATIVE_NUMBER, "Weight decay of AdamW, applied to kernels only.", group=TRAINING
    )
    drop_path: float = define_option(
        0.0,
        make_float_type(0, 0.9),
        "Probability that a crop skips a branch of the last transformer block; earlier blocks have less.",
        group=TRAINING,
    )
    ema: float = define_option(
        0.0,
        make_float_type(0, 0.99999),
        "Decay per step of averaged weights, such as 0.999, which are then validated and kept; 0 disables it.",
        group=TRAINING,
    )
    seed: int = define_option(0, SEED, "Seed for weight initialisation, sampling and augmentation.", group=TRAINING)

    device: str = define_option(
        "auto", DEVICE, "auto uses the GPUs if there are any; gpu:N uses only that GPU.", group=HARDWARE
    )
    devices: int | None = define_option(
        None,
        make_integer_type(1, 64),
        "Number of this host's devices that share a batch; by default one GPU, and more only for a large batch.",
        group=HARDWARE,
    )
    precision: str = define_option(
        "auto", PRECISION, "Compute precision of the backbone; auto selects the fastest safe one.", group=HARDWARE
    )
    xla: str = define_option(
        "auto",
        make_choice_type("auto", "on", "off"),
        "Compile the training step with XLA; auto does so on a single GPU.",
        group=HARDWARE,
    )
    convolution: str = define_option(
        "auto",
        make_choice_type("auto", *CONVOLUTION_METHODS),
        "How the training step computes convolutions; auto measures each method once per CPU and network.",
        group=HARDWARE,
    )
    cache_mb: int = define_option(
        2048, make_integer_type(0), "Memory for decoded training images, in MiB.", group=HARDWARE
    )

    catalog_probabilities: Mapping[str, float | None] = define_option_table(CATALOG_OPTIONS)

    @classmethod
    def from_values(cls, values: Mapping[str, Any]) -> Self:
        """Create settings in which the default augmentations that `values` replaces have a probability of 0."""
        given_names = cls.list_given_flags(values)
        replaced_names = [name for class_name, name in REPLACED_FLAGS.items() if class_name in given_names]
        if "augmentation" in given_names:
            replaced_names = list(AUGMENTATION_OPTIONS)
        return super().from_values({**dict.fromkeys(replaced_names, 0.0), **values})

    @classmethod
    def list_given_flags(cls, values: Mapping[str, Any]) -> set[str]:
        """Return the names of the flags that have a value."""
        return {name for name, value in values.items() if value is not None}

    def __post_init__(self) -> None:
        if not any(self.term_weights.values()):
            raise UserError(
                "Every loss weight is 0, so nothing would be learned. Set one, such as --weighted-triplet=1."
            )
        if self.resume and self.output is None:
            raise UserError("--resume needs --output=RUN, the directory of the run to continue.")
        if self.learning_rate and self.min_learning_rate > self.learning_rate:
            raise UserError(
                f"--min-learning-rate={self.min_learning_rate:g} is above the peak rate of {self.learning_rate:g}. "
                "Lower it."
            )
        if self.epochs and self.warmup_epochs and self.warmup_epochs > self.epochs:
            raise UserError(f"--warmup-epochs={self.warmup_epochs:g} is more than --epochs={self.epochs}. Lower it.")
