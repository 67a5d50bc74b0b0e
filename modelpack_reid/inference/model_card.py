"""The model card, `model.json`: the description that a run directory and each of its exports contain."""

import base64
import json
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self
from zipfile import BadZipFile, ZipFile

import numpy as np

from modelpack_reid.data.provenance import Provenance
from modelpack_reid.errors import UserError
from modelpack_reid.io.versions import require_supported_version
from modelpack_reid.io.writers import write_text
from modelpack_reid.models.config import FINEST_STRIDES, NECKS, POOLINGS, STEMS, Architecture
from modelpack_reid.vision.embeddings import DISTANCE_METRICS

FORMAT_VERSION = 6
MODEL_CARD_FILE = "model.json"
BEST_WEIGHTS_FILE = Path("checkpoints", "best.safetensors")
INPUT_DESCRIPTIONS = {
    "nhwc": "RGB, uint8, [batch, height, width, 3], 0 to 255",
    "nchw": "RGB, float32, [batch, 3, height, width], normalised with ImageNet's mean and standard deviation",
}
"""The input of each `--layout`."""
MAX_DIMENSION = 16_384
"""The maximum image height, image width and embedding length."""

# The keys of model.json, in file order, and the field that each one stores. The keys are a public format.
ARCHITECTURE_FIELDS_BY_KEY = {
    "backbone": "backbone",
    "crop_shape": "crop_shape",
    "embedding_dim": "embedding_dim",
    "frame_shape": "frame_shape",
    "classes": "classes",
    "last_stride": "last_stride",
    "pooling": "pooling",
    "neck": "neck",
    "stem": "stem",
    "non_local": "non_local",
    "finest_stride": "finest_stride",
}
CARD_FIELDS_BY_KEY = {
    "layout": "layout",
    "distance": "distance",
    "threshold": "threshold",
    "score_threshold": "score_threshold",
    "merged_classes": "merged_classes",
    "held_out": "validation_fingerprints",
    "origin": "weights_digest",
    "quantization": "quantization",
    "accuracy": "accuracy",
    "trained_on": "training_fingerprints",
}
FINGERPRINT_KEYS = ("held_out", "trained_on")
"""The keys whose value is a sorted array of `FINGERPRINT_DTYPE` in base64."""

FINGERPRINT_DTYPE = "<u8"


@dataclass(frozen=True)
class ModelCard:
    """A model's architecture, calibrated thresholds and provenance.

    Attributes:
        architecture: The backbone, input shapes and head sizes.
        distance: The metric between embeddings: "cosine" or "euclidean".
        threshold: The maximum distance between two embeddings of the same person.
        score_threshold: The minimum score of a detection.
        merged_classes: The dataset classes that a class-agnostic detector reports as one class.
        validation_fingerprints: Identify the validation images, so that `evaluate` finds that split at any path.
        weights_digest: A hash of the trained weights, which a run and all its exports share.
        quantization: "int8", "float16" or None.
        accuracy: For a quantised export, each validation metric's `trained` and `exported` value.
        training_fingerprints: Identify the training images, which `evaluate` excludes.
        layout: A key of `INPUT_DESCRIPTIONS`. Only an ONNX embedder can be "nchw".
    """

    architecture: Architecture
    distance: str
    threshold: float | None = None
    score_threshold: float | None = None
    merged_classes: tuple[str, ...] = ()
    validation_fingerprints: tuple[int, ...] = field(default=(), repr=False)
    weights_digest: str = ""
    quantization: str | None = None
    accuracy: dict[str, dict[str, float]] = field(default_factory=dict)
    training_fingerprints: tuple[int, ...] = field(default=(), repr=False)
    layout: str = "nhwc"

    def get_class_indices(self) -> dict[str, int]:
        """Return the model's output index for each class name of the training data."""
        if self.merged_classes:
            return dict.fromkeys(self.merged_classes, 0)
        return {name: index for index, name in enumerate(self.architecture.classes)}

    def get_provenance(self) -> Provenance:
        """Return the sets of images that the model was validated and trained on."""
        return Provenance(held_out=set(self.validation_fingerprints), trained_on=set(self.training_fingerprints))

    def to_json(self) -> str:
        """Return the text of `model.json`."""
        content: dict[str, Any] = {"format_version": FORMAT_VERSION, "input": INPUT_DESCRIPTIONS[self.layout]}
        for key, field_name in ARCHITECTURE_FIELDS_BY_KEY.items():
            content[key] = getattr(self.architecture, field_name)
        for key, field_name in CARD_FIELDS_BY_KEY.items():
            value = getattr(self, field_name)
            content[key] = _encode_fingerprints(value) if key in FINGERPRINT_KEYS else value
        return json.dumps(content, indent=2) + "\n"

    @classmethod
    def from_json(cls, text: str | bytes, source: Path) -> Self:
        """Parse a `model.json` of this or any earlier format version, which was read from `source`.

        Raises:
            UserError: If the content is invalid, or its format version is newer than `FORMAT_VERSION`.
        """
        try:
            content = json.loads(text)
            require_supported_version(source, content.pop("format_version"), FORMAT_VERSION)
            content.pop("input", None)

            architecture = Architecture(**_pop_fields(content, ARCHITECTURE_FIELDS_BY_KEY))
            card = cls(architecture, **_pop_fields(content, CARD_FIELDS_BY_KEY))
            if content:
                raise ValueError(f"unknown key {next(iter(content))!r}")
            _validate_architecture(architecture)
            _validate_card(card)
            return card
        except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError) as error:
            raise UserError(f"{source} is damaged ({error}). Restore it, or export the model again.") from error

    def write(self, directory: Path) -> None:
        """Write `model.json` in `directory`."""
        write_text(directory / MODEL_CARD_FILE, self.to_json())

    @classmethod
    def read(cls, directory: Path) -> Self:
        """Read `model.json` in `directory`."""
        path = directory / MODEL_CARD_FILE
        if not path.is_file():
            raise UserError(f"{directory} is not a run directory or an export: it has no {MODEL_CARD_FILE}.")
        return cls.from_json(path.read_bytes(), path)

    @classmethod
    def read_from_archive(cls, path: Path) -> Self:
        """Read `model.json` in a file that is a zip archive, or ends with one."""
        try:
            with ZipFile(path) as archive:
                return cls.from_json(archive.read(MODEL_CARD_FILE), path)
        except (BadZipFile, KeyError) as error:
            raise UserError(
                f"{path} has no {MODEL_CARD_FILE}: it is truncated, or was not written by `export`."
            ) from error


def _pop_fields(content: dict[str, Any], fields_by_key: dict[str, str]) -> dict[str, Any]:
    """Remove the keys of `fields_by_key` from `content`, and return their decoded values by field name."""
    fields = {}
    for key, field_name in fields_by_key.items():
        if key not in content:
            continue
        value = content.pop(key)
        if key in FINGERPRINT_KEYS:
            value = _decode_fingerprints(value)
        fields[field_name] = tuple(value) if isinstance(value, list) else value
    return fields


def _encode_fingerprints(fingerprints: Iterable[int]) -> str:
    return base64.b64encode(np.array(sorted(fingerprints), FINGERPRINT_DTYPE).tobytes()).decode()


def _decode_fingerprints(text: str) -> tuple[int, ...]:
    return tuple(np.frombuffer(base64.b64decode(text), FINGERPRINT_DTYPE).tolist())


def _validate_architecture(architecture: Architecture) -> None:
    if not architecture.signatures:
        raise ValueError("expected a crop_shape or a frame_shape")
    if type(architecture.last_stride) is not int or architecture.last_stride not in (1, 2):
        raise ValueError("expected a last_stride of 1 or 2")
    choices_by_key = {
        "pooling": POOLINGS,
        "neck": NECKS,
        "stem": STEMS,
        "non_local": (False, True),
        "finest_stride": FINEST_STRIDES,
    }
    for key, choices in choices_by_key.items():
        if getattr(architecture, key) not in choices:
            raise ValueError(f"expected one of {json.dumps(choices)} for {key}")

    shapes = [shape for shape in (architecture.crop_shape, architecture.frame_shape) if shape is not None]
    if any(len(shape) != 2 for shape in shapes):
        raise ValueError("expected [height, width] for crop_shape and frame_shape")

    dimensions = [length for shape in shapes for length in shape]
    dimensions.append(architecture.embedding_dim or 1)
    if not all(isinstance(dimension, int) and 0 < dimension <= MAX_DIMENSION for dimension in dimensions):
        raise ValueError(f"expected integers from 1 to {MAX_DIMENSION} for crop_shape, frame_shape and embedding_dim")


def _validate_card(card: ModelCard) -> None:
    if card.layout not in INPUT_DESCRIPTIONS:
        raise ValueError(f"expected a layout of {' or '.join(INPUT_DESCRIPTIONS)}")
    if card.distance not in DISTANCE_METRICS:
        raise ValueError(f"expected a distance of {' or '.join(DISTANCE_METRICS)}")
    if not all(value is None or math.isfinite(value) for value in (card.threshold, card.score_threshold)):
        raise ValueError("expected finite numbers for threshold and score_threshold")

    classes = card.architecture.classes
    names = [card.architecture.backbone, *classes, *card.merged_classes, card.weights_digest]
    if not isinstance(classes, tuple) or not all(isinstance(name, str) for name in names):
        raise ValueError("expected strings for backbone and origin, and lists of strings for the classes")
