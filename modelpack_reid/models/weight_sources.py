"""Resolution of a `--weights` value to a local file. This module does not import Keras."""

from pathlib import Path

from modelpack_reid.errors import UserError
from modelpack_reid.io.paths import expand_path
from modelpack_reid.models.backbones.registry import BACKBONES
from modelpack_reid.models.hub import HUB_URL_PREFIX, HUB_WEIGHTS_FILE, download_weights

OFFLINE_HINT = "Use --weights=PATH with a copy of that file, or --weights=none to train from scratch."
WEIGHTS_KEYWORDS = frozenset({"none"}.union(*(spec.pretrained_weights for spec in BACKBONES.values())))


def resolve_weights_file(weights: str, backbone: str) -> Path | None:
    """Return the file that the `--weights` value names, downloading it if necessary, or None for `none`."""
    if weights == "none":
        return None
    if weights.startswith(HUB_URL_PREFIX):
        return download_weights(weights.removeprefix(HUB_URL_PREFIX), OFFLINE_HINT)

    repositories = BACKBONES[backbone].pretrained_weights
    if weights in repositories:
        return download_weights(repositories[weights], OFFLINE_HINT)

    compatible_backbones = [name for name, spec in BACKBONES.items() if weights in spec.pretrained_weights]
    if compatible_backbones:
        raise UserError(
            f"--weights={weights} is not available for {backbone}. Use --backbone={'|'.join(compatible_backbones)}, "
            f"or --weights={'|'.join([*repositories, 'none'])}."
        )

    path = expand_path(weights)
    if path.is_dir():
        path /= HUB_WEIGHTS_FILE
    if not path.is_file():
        raise UserError(
            f"--weights={weights}: expected {', '.join([*repositories, 'none'])}, hf://REPO, a run directory, "
            "a safetensors file, a PyTorch checkpoint or YOLOX in ONNX."
        )
    return path
