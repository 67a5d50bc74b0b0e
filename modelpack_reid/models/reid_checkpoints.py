"""Checkpoints of torchreid, fast-reid and Bag of Tricks: their architecture, and their weights under our names.

This module does not import Keras.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from modelpack_reid.errors import UserError
from modelpack_reid.formatting import format_truncated_list
from modelpack_reid.io.pytorch_file import read_pytorch_state_dict
from modelpack_reid.models.backbones.registry import BACKBONES, IMAGENET_PIXEL_MEAN, IMAGENET_PIXEL_STD
from modelpack_reid.models.backbones.weight_conversion import BATCH_NORM_WEIGHT_NAMES, convert_pytorch_cnn_weights
from modelpack_reid.models.config import DEFAULT_GEM_EXPONENT, NON_LOCAL_PREFIX, Architecture
from modelpack_reid.models.types import NamedArrays

DEFAULT_CROP_SHAPE = (256, 128)
SBS_CROP_SHAPE = (384, 128)
"""The input of fast-reid's "stronger baseline" (SBS) models, which are those with a learned GeM exponent."""

WRAPPER_PREFIX = re.compile(r"^(module\.|_orig_mod\.)+")
"""The key prefixes that `DataParallel` and `torch.compile` add."""
UNUSED_KEYS = re.compile(
    r".*\.num_batches_tracked|(heads\.)?classifier\..*|heads\.weight|(base\.)?fc\.(weight|bias)|pixel_(mean|std)"
)
"""Counters, classifiers, and normalisation constants that equal ours."""

PROJECTION_NAME = "embedding/kernel"
NECK_LAYER = "embedding.neck"
GEM_EXPONENT_NAME = "pooling/exponent"
HEAD_NAME_PREFIXES = ("embedding", "pooling")
OSNET_STEM_KEY = "conv1.conv.weight"
OSNET_FULL_WIDTH_STEM_CHANNELS = 64


@dataclass(frozen=True, kw_only=True)
class ReidLibrary:
    """The conventions of one library's checkpoints.

    Attributes:
        backbone_prefix: The start of each key of the backbone.
        neck_pattern: Matches the layer names of the projection and the batch norm after pooling.
        neck_layer: The usual name of that batch norm, for messages.
        projection_layer: That of the projection.
        neck: The `Architecture.neck` of a checkpoint that has those layers.
        resnet_stem: The `Architecture.stem` of its plain ResNets.
        ibn_stem: That of its ResNet50-IBN-a.
    """

    name: str
    backbone_prefix: str
    neck_pattern: str
    neck_layer: str
    projection_layer: str
    neck: str
    resnet_stem: str = "standard"
    ibn_stem: str = "standard"


FAST_REID = ReidLibrary(
    name="fast-reid",
    backbone_prefix="backbone.",
    neck_pattern=r"heads\.(bottleneck\.\d|bnneck)",
    neck_layer="heads.bottleneck.0",
    projection_layer="heads.bottleneck.0",
    neck="bnneck",
    resnet_stem="ceil",
    ibn_stem="ceil",
)
BAG_OF_TRICKS = ReidLibrary(
    name="Bag of Tricks",
    backbone_prefix="base.",
    neck_pattern="bottleneck",
    neck_layer="bottleneck",
    projection_layer="bottleneck",
    neck="bnneck",
    resnet_stem="linear",
)
TORCHREID = ReidLibrary(
    name="torchreid",
    backbone_prefix="",
    neck_pattern=r"fc\.[01]",
    neck_layer="fc.1",
    projection_layer="fc.0",
    neck="fc",
)
"""Its backbones have the keys of torchvision and IBN-Net, so it also covers their ImageNet checkpoints."""


@dataclass(frozen=True)
class ReidCheckpoint:
    """A recognised checkpoint.

    Attributes:
        architecture: The embedder that computes the library's test-time features.
        arrays: The weights, under this package's tensor names.
        source_keys: The key in the file for each of `arrays`.
    """

    path: Path
    library: ReidLibrary
    architecture: Architecture
    arrays: NamedArrays
    source_keys: Mapping[str, str]

    def require_match(self, expected_shapes: Mapping[str, tuple[int, ...]], *, includes_head: bool) -> None:
        """Raise `UserError`, naming the file's keys, unless it has exactly the tensors of `expected_shapes`."""
        names = [name for name in self.arrays if includes_head or not name.startswith(HEAD_NAME_PREFIXES)]
        keys_by_problem = {
            "Missing keys": [self._get_source_key(name) for name in expected_shapes if name not in self.arrays],
            "Unexpected keys": [self.source_keys[name] for name in names if name not in expected_shapes],
            "Keys with another shape": [
                self.source_keys[name]
                for name in names
                if name in expected_shapes and self.arrays[name].shape != expected_shapes[name]
            ],
        }
        problems = [
            f"{problem} ({len(keys)}): {format_truncated_list(keys)}."
            for problem, keys in keys_by_problem.items()
            if keys
        ]
        if problems:
            raise UserError(
                f"{self.path} does not match the network. It resembles {self.architecture.backbone} of "
                f"{self.library.name}. {' '.join(problems)}"
            )

    def _get_source_key(self, name: str) -> str:
        """Return the key that the library would give to the tensor `name`."""
        layer_name, _, weight_name = name.rpartition("/")
        source_suffixes = {name: source_suffix for source_suffix, name in BATCH_NORM_WEIGHT_NAMES.items()}
        source_layer = self.library.backbone_prefix + layer_name
        if name.startswith(HEAD_NAME_PREFIXES):
            source_layer = self.library.neck_layer if layer_name == NECK_LAYER else self.library.projection_layer
        return f"{source_layer}.{source_suffixes.get(weight_name, 'weight')}"


def read_reid_checkpoint(path: Path) -> ReidCheckpoint:
    """Read a PyTorch checkpoint, and recognise its library and architecture from its keys.

    Raises:
        UserError: If the file is not readable, or its backbone is not one of `BACKBONES`.
    """
    state_dict = {WRAPPER_PREFIX.sub("", key): array for key, array in read_pytorch_state_dict(path).items()}
    for key, expected_values in (("pixel_mean", IMAGENET_PIXEL_MEAN), ("pixel_std", IMAGENET_PIXEL_STD)):
        values = state_dict.get(key, np.array(expected_values)).ravel()
        if len(values) != len(expected_values) or not np.allclose(values, expected_values, rtol=1e-3):
            raise UserError(f"{path} has a {key} of {values.tolist()}. Only ImageNet's is supported.")

    state_dict = {key: array for key, array in state_dict.items() if not UNUSED_KEYS.fullmatch(key)}
    for key, array in state_dict.items():
        if not np.isfinite(array).all():
            raise UserError(f"{path} has non-finite values in {key}. Use a checkpoint from before the run diverged.")

    library = next(
        (
            library
            for library in (FAST_REID, BAG_OF_TRICKS)
            if any(key.startswith(library.backbone_prefix) for key in state_dict)
        ),
        TORCHREID,
    )
    backbone = _recognize_backbone(state_dict, library.backbone_prefix, path)
    _fold_biases(state_dict)

    arrays = {}
    source_keys = {}
    for key, array in state_dict.items():
        [(name, converted_array)] = _convert_tensor(key, array, library).items()
        arrays[name] = converted_array
        source_keys[name] = key

    architecture = _recognize_architecture(arrays, backbone, library)
    if architecture.pooling == "gem":
        arrays.setdefault(GEM_EXPONENT_NAME, np.full(1, DEFAULT_GEM_EXPONENT, np.float32))
    return ReidCheckpoint(path, library, architecture, arrays, source_keys)


def _recognize_backbone(state_dict: NamedArrays, prefix: str, path: Path) -> str:
    if prefix + OSNET_STEM_KEY in state_dict:
        width_multiplier = len(state_dict[prefix + OSNET_STEM_KEY]) / OSNET_FULL_WIDTH_STEM_CHANNELS
        for name, spec in BACKBONES.items():
            if name.startswith("osnet") and spec.width_multiplier == width_multiplier:
                return name
    if _has_prefix(state_dict, f"{prefix}layer1.0.bn1.IN."):
        return "resnet50_ibn_a"
    if _has_prefix(state_dict, f"{prefix}layer1.0.conv3."):
        return "resnet50"
    if _has_prefix(state_dict, f"{prefix}layer1.0.conv1."):
        return "resnet18"
    raise UserError(
        f"{path} is not a supported checkpoint: expected OSNet, ResNet18, ResNet50 or ResNet50-IBN-a from torchreid, "
        f"fast-reid or Bag of Tricks. Its keys are: {format_truncated_list(list(state_dict)) or 'none'}."
    )


def _recognize_architecture(arrays: NamedArrays, backbone: str, library: ReidLibrary) -> Architecture:
    neck_scale = arrays.get(f"{NECK_LAYER}/scale")
    architecture = Architecture(
        backbone,
        crop_shape=DEFAULT_CROP_SHAPE,
        embedding_dim=BACKBONES[backbone].pooled_channels if neck_scale is None else neck_scale.size,
        neck="none" if neck_scale is None else library.neck,
    )
    if backbone.startswith("osnet"):
        return architecture

    # fast-reid's AGW models have non-local blocks, and GeM pooling with a fixed exponent that they do not store.
    has_non_local_blocks = _has_prefix(arrays, NON_LOCAL_PREFIX)
    has_learned_exponent = GEM_EXPONENT_NAME in arrays
    is_ibn = backbone == "resnet50_ibn_a"
    # Of torchreid's ResNets, only `resnet50_fc512` has a last stride of 1.
    has_last_stride_2 = library is TORCHREID and (neck_scale is None or is_ibn)
    return replace(
        architecture,
        crop_shape=SBS_CROP_SHAPE if has_learned_exponent else DEFAULT_CROP_SHAPE,
        last_stride=2 if has_last_stride_2 else 1,
        pooling="gem" if has_learned_exponent or has_non_local_blocks else "average",
        stem=library.ibn_stem if is_ibn else library.resnet_stem,
        non_local=has_non_local_blocks,
    )


def _fold_biases(state_dict: NamedArrays) -> None:
    """Subtract each bias that directly precedes a batch norm from its running mean, and remove it."""
    for key in list(state_dict):
        mean_key = f"{key.removesuffix('.0.bias')}.1.running_mean"
        if key.endswith(".0.bias") and mean_key in state_dict and state_dict[mean_key].shape == state_dict[key].shape:
            state_dict[mean_key] = state_dict[mean_key] - state_dict.pop(key)


def _convert_tensor(key: str, array: np.ndarray, library: ReidLibrary) -> NamedArrays:
    """Return one entry, with our name and layout. An unknown tensor keeps its key."""
    layer_name, _, weight_name = key.rpartition(".")
    if key == "heads.pool_layer.p":
        return {GEM_EXPONENT_NAME: array.ravel()}
    if re.fullmatch(library.neck_pattern, layer_name):
        if array.ndim > 1:
            return {PROJECTION_NAME: array.reshape(len(array), -1).T}
        key = f"{NECK_LAYER}.{weight_name}"
    return convert_pytorch_cnn_weights({key.removeprefix(library.backbone_prefix): array}) or {key: array}


def _has_prefix(keys: Collection[str], prefix: str) -> bool:
    return any(key.startswith(prefix) for key in keys)
