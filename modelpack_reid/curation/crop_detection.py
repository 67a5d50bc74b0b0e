"""Person detection in crops.

Detectors are trained on whole scenes and perform badly on a single crop, so several crops are tiled into one montage,
and the detections are mapped back to each crop.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from modelpack_reid.data.parallel import map_in_threads
from modelpack_reid.detectors.factory import DEFAULT_DETECTOR, DETR_DETECTOR, DetectorFactory
from modelpack_reid.detectors.protocol import Detector
from modelpack_reid.inference.model import Model
from modelpack_reid.progress import track_progress
from modelpack_reid.vision.boxes import compute_ioa
from modelpack_reid.vision.detections import Detections
from modelpack_reid.vision.images import MEAN_COLOR, resize_to_fit
from modelpack_reid.vision.types import ImageSource, Shape

DEFAULT_MONTAGE_SHAPE = (448, 640)
"""For a detector that has no fixed input shape."""

TARGET_CELL_SHAPE = (224, 128)

CELL_FILL_FRACTION = 0.87
"""A crop is resized to fit this fraction of its cell's height and width. The margin separates adjacent crops."""

MIN_IOA_WITH_CROP = 0.5
"""A detection belongs to a crop if more than this fraction of its box is inside the crop."""

DEFAULT_SCORE_THRESHOLD = 0.98
"""For DETR, which scores a person higher in a crop than in a scene. Selected by F0.5 on the junk and
distractor labels of Market-1501."""


@dataclass(frozen=True)
class CropDetector:
    """A person detector, and the height and width of the montages to give it."""

    detector: Detector
    montage_shape: Shape


@dataclass(frozen=True)
class CropDetections:
    """The people detected in one crop.

    Attributes:
        crop_shape: Height and width of the crop.
        detections: Boxes in pixels of the crop. A score of `CONFIDENT_SCORE` corresponds to the detector's threshold.
    """

    crop_shape: Shape
    detections: Detections


class _CropPlacement(NamedTuple):
    """A crop's original shape, and the xyxy box that it occupies in a montage."""

    crop_shape: Shape
    montage_box: NDArray[Any]


class _Montage(NamedTuple):
    """A preprocessed montage, and the placement of each crop in it."""

    detector_input: Any
    placements: list[_CropPlacement]


def create_crop_detector(
    detector: str | Model = "default",
    *,
    person_class: str | None = None,
    score_threshold: float | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> CropDetector:
    """Load a person detector for `detect_people_in_crops`. The arguments are those of `DetectorFactory`."""
    factory = DetectorFactory(
        DETR_DETECTOR if detector == DEFAULT_DETECTOR else detector,  # The crop filter is calibrated for DETR.
        score_threshold=score_threshold,
        person_class=person_class,
        device=device,
        precision=precision,
        max_shape=DEFAULT_MONTAGE_SHAPE,
        detr_score_threshold=DEFAULT_SCORE_THRESHOLD,
    )
    montage_shape = factory.model_input_shape or DEFAULT_MONTAGE_SHAPE
    return CropDetector(factory.create_detector(montage_shape), montage_shape)


def detect_people_in_crops(
    image_sources: Sequence[ImageSource], crop_detector: CropDetector
) -> Iterator[CropDetections]:
    """Yield the detections of each crop, in order. Consecutive crops share a montage, which can affect their scores."""
    detector = crop_detector.detector
    row_count, column_count = _compute_grid_shape(crop_detector.montage_shape)
    source_groups = batched(image_sources, row_count * column_count)

    def build_montages(groups: Sequence[Sequence[ImageSource]]) -> list[_Montage]:
        return [_build_montage(group, crop_detector) for group in groups]

    processed_count = 0
    with track_progress("Detecting people", len(image_sources)) as update_progress:
        for montages in map_in_threads(build_montages, batched(source_groups, detector.batch_size)):
            batch_detections = detector.detect([montage.detector_input for montage in montages])
            for montage, detections in zip(montages, batch_detections, strict=True):
                for placement in montage.placements:
                    yield _select_crop_detections(detections, placement)
                processed_count += len(montage.placements)
            update_progress(processed_count)


def _compute_grid_shape(montage_shape: Shape) -> tuple[int, int]:
    """Return the number of rows and of columns that gives cells closest to `TARGET_CELL_SHAPE`."""
    montage_height, montage_width = montage_shape
    cell_height, cell_width = TARGET_CELL_SHAPE
    return max(1, round(montage_height / cell_height)), max(1, round(montage_width / cell_width))


def _build_montage(image_sources: Sequence[ImageSource], crop_detector: CropDetector) -> _Montage:
    """Centre each crop in a grid cell, row by row, and preprocess the result for the detector."""
    montage_height, montage_width = crop_detector.montage_shape
    row_count, column_count = _compute_grid_shape(crop_detector.montage_shape)
    cell_height = montage_height // row_count
    cell_width = montage_width // column_count
    max_crop_shape: Any = (CELL_FILL_FRACTION * cell_height, CELL_FILL_FRACTION * cell_width)

    image = np.full((montage_height, montage_width, 3), MEAN_COLOR, np.uint8)
    placements = []
    for index, image_source in enumerate(image_sources):
        crop = image_source.load_image()
        resized_crop = resize_to_fit(crop, max_crop_shape)
        height, width = resized_crop.shape[:2]

        row, column = divmod(index, column_count)
        top = row * cell_height + (cell_height - height) // 2
        left = column * cell_width + (cell_width - width) // 2
        image[top : top + height, left : left + width] = resized_crop
        placements.append(_CropPlacement(crop.shape[:2], np.array([left, top, left + width, top + height])))
    return _Montage(crop_detector.detector.preprocess(image), placements)


def _select_crop_detections(montage_detections: Detections, placement: _CropPlacement) -> CropDetections:
    """Return the detections that belong to one crop of a montage, in the pixels of the original crop."""
    is_inside_crop = compute_ioa(montage_detections.boxes, placement.montage_box) > MIN_IOA_WITH_CROP
    detections = montage_detections[is_inside_crop]

    left, top, right, bottom = placement.montage_box
    detections = replace(detections, boxes=detections.boxes - np.array([left, top, left, top]))
    detections = detections.rescale_to_source(placement.crop_shape, resized_shape=(bottom - top, right - left))
    return CropDetections(placement.crop_shape, detections)
