"""`--detector=detr`: facebook/detr-resnet-50 (Carion et al. 2020), which was trained on COCO."""

import math
from functools import lru_cache
from typing import TYPE_CHECKING

from modelpack_reid.exporting.cache import open_fastest_runtime
from modelpack_reid.inference.model import Model, log_runtime
from modelpack_reid.inference.model_card import ModelCard
from modelpack_reid.models.config import Architecture
from modelpack_reid.models.hub import COCO_REPOSITORY, download_weights
from modelpack_reid.vision.embeddings import COSINE
from modelpack_reid.vision.types import Box, Shape

if TYPE_CHECKING:
    from modelpack_reid.models.detr import Detr

# On the tuning sequences, larger frames and lower score thresholds found no more line crossings.
DETR_SCORE_THRESHOLD = 0.92
DETR_INPUT_PIXEL_COUNT = 960 * 576
MAX_UPSCALE_FACTOR = 2
MAX_CACHED_MODELS = 4


def compute_detr_input_shape(view: Box, max_shape: Shape | None = None) -> Shape:
    """Return an input `(height, width)` with the aspect ratio of `view`, as DETR misplaces boxes in a padded image.

    Args:
        view: The xyxy region of the frame in which to detect.
        max_shape: If given, the result is the largest that fits in this `(height, width)`. Otherwise it has about
            `DETR_INPUT_PIXEL_COUNT` pixels, and enlarges the view by at most `MAX_UPSCALE_FACTOR`.
    """
    left, top, right, bottom = view
    width = right - left
    height = bottom - top
    if max_shape:
        max_height, max_width = max_shape
        scale = min(max_height / height, max_width / width)
    else:
        scale = min(math.sqrt(DETR_INPUT_PIXEL_COUNT / (width * height)), MAX_UPSCALE_FACTOR)
    return max(1, round(height * scale)), max(1, round(width * scale))


def load_detr_model(input_shape: Shape, device: str, precision: str) -> Model:
    """Load DETR for one input shape, downloading its weights if necessary, and log its runtime.

    The model has the single class `person`. Recently loaded models are reused.
    """
    previous_hit_count = _load_cached_model.cache_info().hits
    model = _load_cached_model(input_shape, device, precision)

    # A cache miss has logged the runtime already.
    if _load_cached_model.cache_info().hits > previous_hit_count:
        log_runtime(model.card, model.runtime)
    return model


@lru_cache(maxsize=MAX_CACHED_MODELS)
def _load_cached_model(input_shape: Shape, device: str, precision: str) -> Model:
    weights_path = download_weights(COCO_REPOSITORY, "Run once with network access, or pass another --detector.")
    architecture = Architecture("detr", frame_shape=input_shape, classes=("person",))

    # In the hub's cache, the path is a link to a file that is named by the hash of its content.
    weights_digest = weights_path.resolve().name
    card = ModelCard(architecture, COSINE, score_threshold=DETR_SCORE_THRESHOLD, weights_digest=weights_digest)

    def build_network() -> "Detr":
        from modelpack_reid.models.detr import Detr  # It imports Keras, which a cached conversion does not need.

        return Detr(architecture, weights_path)

    return Model(card, open_fastest_runtime(card, build_network, device=device, precision=precision))
