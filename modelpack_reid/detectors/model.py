"""A detector that runs a `Model`: a training run, an export or DETR."""

from collections.abc import Sequence

from modelpack_reid.detectors.scores import compute_min_score, create_person_detections, postprocess_detections
from modelpack_reid.inference.model import Model
from modelpack_reid.inference.preprocessing import PreprocessedImage, preprocess_image
from modelpack_reid.models.backbones.registry import BACKBONES
from modelpack_reid.vision.detections import FALLBACK_SCORE_THRESHOLD, Detections
from modelpack_reid.vision.images import crop_image
from modelpack_reid.vision.types import Box, ImageArray

TRACKING_THRESHOLD_FACTOR = 0.8
"""Lowers a model's calibrated threshold, which is for single images: the tracker rejects many false positives."""


def is_trained_model(model: Model) -> bool:
    """Return whether `model` was trained with this package, and is not a third party's."""
    return model.card.architecture.backbone in BACKBONES


def get_tracking_threshold(model: Model) -> float:
    """Return the default raw score from which a detection of `model` is confident."""
    threshold = model.card.score_threshold or FALLBACK_SCORE_THRESHOLD
    return TRACKING_THRESHOLD_FACTOR * threshold if is_trained_model(model) else threshold


class ModelDetector:
    """The `Detector` for a model with a `detect` signature.

    Args:
        model: The loaded model.
        view: The xyxy region of each image to which the model is applied.
        person_class_index: Detections of other classes are dropped.
        score_threshold: Raw score from which a detection is confident.
    """

    def __init__(self, model: Model, view: Box, *, person_class_index: int, score_threshold: float) -> None:
        self.batch_size = model.get_batch_size("detect")
        self._model = model
        self._view = view
        self._person_class_index = person_class_index
        self._score_threshold = score_threshold

    def preprocess(self, image: ImageArray) -> PreprocessedImage:
        """Crop `image` to the view, and letterbox it to the model's input shape."""
        return preprocess_image(self._model.card.architecture, "detect", crop_image(image, self._view))

    def detect(self, inputs: Sequence[PreprocessedImage]) -> list[Detections]:
        """Return the people in each preprocessed image."""
        results = []
        for detections in self._model.detect_batch(inputs, min_score=compute_min_score(self._score_threshold)):
            people = detections[detections.classes == self._person_class_index]
            people = create_person_detections(people.boxes, people.scores)
            results.append(postprocess_detections(people, self._score_threshold, self._view))
        return results
