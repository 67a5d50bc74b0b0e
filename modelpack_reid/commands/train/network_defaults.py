"""Defaults of the network's flags, from the file that `--weights` names and from the backbone."""

from pathlib import Path
from typing import Any

from modelpack_reid.commands.train.defaults import fill_missing
from modelpack_reid.commands.train.settings import TrainSettings
from modelpack_reid.errors import UserError
from modelpack_reid.inference.model_card import MODEL_CARD_FILE, ModelCard
from modelpack_reid.io.paths import expand_path
from modelpack_reid.io.pytorch_file import is_pytorch_file
from modelpack_reid.models.backbones.registry import BACKBONES
from modelpack_reid.models.backbones.yolox_weights import is_onnx_file, read_yolox_file
from modelpack_reid.models.config import DEFAULT_FINEST_STRIDE
from modelpack_reid.models.hub import download_weights, parse_hub_source
from modelpack_reid.models.reid_checkpoints import read_reid_checkpoint
from modelpack_reid.models.weight_sources import HUB_URL_PREFIX, OFFLINE_HINT, WEIGHTS_KEYWORDS

NETWORK_DEFAULTS = {
    "backbone": "resnet50",
    "pooling": "average",
    "neck": "bnneck",
    "stem": "standard",
    "non_local": False,
}
IDENTITY_LOSS_DEFAULTS = {
    # Larger scales lowered validation mAP on Market-1501: from 37.1 to 35.7 at 20 with ResNet18, and from 62.6 at 16
    # to about 61.3 at 24 with ResNet50.
    "cosface": {"identity_scale": 14.0, "identity_margin": 0.2},
    "circle": {"identity_scale": 64.0, "identity_margin": 0.35},  # Those of fast-reid.
}


def apply_network_defaults(settings: TrainSettings) -> TrainSettings:
    """Fill in the backbone, its initial weights, the layers after it, and the identity loss's parameters."""
    # A resumed run has stored all these values, and its initial weights may no longer exist.
    if settings.weights and any(getattr(settings, name) is None for name in NETWORK_DEFAULTS):
        settings = fill_missing(settings, _read_source_defaults(settings.weights, settings.backbone))
    settings = fill_missing(settings, NETWORK_DEFAULTS | IDENTITY_LOSS_DEFAULTS[settings.identity_loss])

    assert settings.backbone
    spec = BACKBONES[settings.backbone]
    default_weights = next(iter(spec.pretrained_weights), "none")
    return fill_missing(settings, {"weights": default_weights, "embedding_dim": spec.embedding_dim})


def require_supported_flags(settings: TrainSettings) -> None:
    """Raise `UserError` if a flag of the resolved `settings` does not apply to their backbone."""
    assert settings.backbone
    spec = BACKBONES[settings.backbone]
    unsupported_flags = {
        f"--stem={settings.stem}": settings.stem != "standard" and not spec.is_resnet,
        "--non-local": settings.non_local and not spec.is_resnet,
        "--pooling=gem": settings.pooling == "gem" and spec.is_transformer,
        "--freeze-3x3": settings.freeze_3x3 and spec.is_transformer,
        f"--finest-stride={settings.finest_stride}": settings.finest_stride
        not in (None, DEFAULT_FINEST_STRIDE, *spec.feature_strides),
        "--drop-path": settings.drop_path and not spec.is_transformer,
    }
    for flag, is_unsupported in unsupported_flags.items():
        if is_unsupported:
            raise UserError(f"{flag} does not apply to --backbone={settings.backbone}. Omit it.")


def _read_source_defaults(weights: str, backbone: str | None) -> dict[str, Any]:
    """Return the architecture of the run, PyTorch checkpoint or ONNX file that `weights` names, by field name."""
    if weights in WEIGHTS_KEYWORDS:
        return {}

    path = expand_path(weights)
    if weights.startswith(HUB_URL_PREFIX):
        hub_source = weights.removeprefix(HUB_URL_PREFIX)
        if parse_hub_source(hub_source).filename.endswith(".safetensors"):
            return {}  # That format supplies no architecture, so `inspect` need not download it.
        path = download_weights(hub_source, OFFLINE_HINT)

    if is_onnx_file(path):
        return {"backbone": _find_yolox_backbone(path, backbone)}

    defaults: dict[str, Any] = {}
    if (path / MODEL_CARD_FILE).is_file():
        architecture = ModelCard.read(path).architecture
        defaults |= {"neck": architecture.neck, "embedding_dim": architecture.embedding_dim}
        if architecture.frame_shape:
            defaults["finest_stride"] = architecture.finest_stride
    elif is_pytorch_file(path):
        architecture = read_reid_checkpoint(path).architecture
        if architecture.neck != "none":  # Otherwise the network gets a new BNNeck.
            defaults |= {"neck": architecture.neck, "embedding_dim": architecture.embedding_dim}
    else:
        return {}

    if architecture.backbone not in BACKBONES or backbone not in (None, architecture.backbone):
        return {}  # Loading the weights reports the mismatch.
    return defaults | {name: getattr(architecture, name) for name in ("backbone", "pooling", "stem", "non_local")}


def _find_yolox_backbone(path: Path, requested_backbone: str | None) -> str:
    """Return the backbone of the ONNX file. Raises `UserError` if there is none, or another one is requested."""
    file = read_yolox_file(path)
    for name, spec in BACKBONES.items():
        if spec.is_yolox and (spec.width_multiplier, spec.is_separable) == (file.width_multiplier, file.is_separable):
            if requested_backbone not in (None, name):
                raise UserError(f"{path} holds {name}, not {requested_backbone}. Omit --backbone.")
            return name
    raise UserError(f"{path} is a YOLOX of width {file.width_multiplier:g}. Use YOLOX-S or YOLOX-Nano.")
