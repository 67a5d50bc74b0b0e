"""A detector that runs a `.pt` checkpoint with the optional `ultralytics` package."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from modelpack_reid.dependencies import require_extra, suppress_output
from modelpack_reid.detectors.person_class import find_person_class_index
from modelpack_reid.detectors.scores import (
    compute_min_score,
    create_person_detections,
    postprocess_detections,
)
from modelpack_reid.errors import UserError
from modelpack_reid.vision.detections import FALLBACK_SCORE_THRESHOLD, Detections
from modelpack_reid.vision.images import crop_image
from modelpack_reid.vision.types import Box, ImageArray

logger = logging.getLogger(__name__)

BOX_COLUMNS = slice(0, 4)
SCORE_COLUMN = 4
"""Columns of an Ultralytics result's `boxes.data`. The box is xyxy."""


class UltralyticsDetector:
    """The `Detector` for an Ultralytics YOLO checkpoint.

    Args:
        path: The `.pt` file.
        view: The xyxy region of each image to which the model is applied.
        person_class: Name of the person class, if it is not in `PERSON_CLASS_NAMES`.
        score_threshold: Raw score from which a detection is confident; `FALLBACK_SCORE_THRESHOLD` by default.
        device: `auto`, `cpu`, `gpu` or `gpu:INDEX`.

    Raises:
        UserError: If `ultralytics` is not installed, cannot load `path`, or the model has no person class.
    """

    batch_size = 4

    def __init__(
        self,
        path: Path,
        view: Box,
        *,
        person_class: str | None = None,
        score_threshold: float | None = None,
        device: str = "auto",
    ) -> None:
        self._network = _load_network(path)
        self._view = view
        self._score_threshold = score_threshold or FALLBACK_SCORE_THRESHOLD
        self._person_class_index = find_person_class_index(list(self._network.names.values()), person_class, str(path))
        self._device = _convert_device_name(device)
        self._has_logged_device = False

    def preprocess(self, image: ImageArray) -> ImageArray:
        """Crop `image` to the view, and convert it to BGR, which Ultralytics expects of arrays."""
        return crop_image(image[..., ::-1], self._view)

    def detect(self, inputs: Sequence[ImageArray]) -> list[Detections]:
        """Return the people in each preprocessed image."""
        predictions = self._network.predict(
            list(inputs),
            classes=[self._person_class_index],
            conf=compute_min_score(self._score_threshold),
            device=self._device,
        )
        results = []
        for prediction in predictions:
            rows = prediction.boxes.data.cpu().numpy()
            people = create_person_detections(rows[:, BOX_COLUMNS], rows[:, SCORE_COLUMN])
            results.append(postprocess_detections(people, self._score_threshold, self._view))

        # Ultralytics selects its device in the first call of `predict`.
        if not self._has_logged_device:
            self._has_logged_device = True
            logger.info("Running the detector on %s, Ultralytics.", self._network.predictor.device)
        return results


def _load_network(path: Path) -> Any:
    require_extra("yolo", ["ultralytics"], "An Ultralytics detector")

    # In offline mode Ultralytics sends no analytics. It must not install packages either.
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")
    try:
        with suppress_output():
            from ultralytics import YOLO

            return YOLO(path.absolute())
    except Exception as error:  # Unpickling can raise any exception.
        raise UserError(f"{path} cannot be loaded by Ultralytics: {error}") from error


def _convert_device_name(device: str) -> str | None:
    """Convert a `--device` value to the `device` argument of Ultralytics."""
    if device == "auto":
        return None
    if device == "gpu":
        return "0"
    return device.removeprefix("gpu:")
