"""The default detector's model: YOLOX-S (Ge et al. 2021), which was trained on COCO."""

import logging
from dataclasses import replace

from modelpack_reid.errors import UserError
from modelpack_reid.inference.loading import load_model
from modelpack_reid.inference.model import Model
from modelpack_reid.models.hub import YOLOX_S_SOURCE, download_weights

logger = logging.getLogger(__name__)

YOLOX_NAME = "yolox_s"
DOWNLOAD_HINT = "To use a copy of that file, give it as --detector."


def load_default_yolox(device: str, precision: str) -> Model | None:
    """Load YOLOX-S, downloading it if necessary. If it is unavailable on `device`, log why and return None."""
    try:
        model = load_model(download_weights(YOLOX_S_SOURCE, DOWNLOAD_HINT), device=device, precision=precision)
    except UserError as error:
        logger.warning(f"Using DETR, which is slower than YOLOX. {error}")
        return None
    return replace(model, path=None)
