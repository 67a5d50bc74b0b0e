"""A detector that runs a resizable ONNX model on a canvas of regions."""

from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING

import cv2
import numpy as np

from modelpack_reid.detectors.regions import CanvasPlan, CanvasPlanner, Tile
from modelpack_reid.detectors.scores import (
    NO_DETECTIONS,
    OTHER_CLASS,
    PERSON_CLASS,
    WEAK_THRESHOLD_FRACTION,
    rescale_scores,
    select_people,
)
from modelpack_reid.inference.runtimes.detector_layouts import Candidates
from modelpack_reid.video.frame import Frame
from modelpack_reid.vision.boxes import has_center_inside
from modelpack_reid.vision.detections import Detections
from modelpack_reid.vision.types import Box, ImageArray, Shape

if TYPE_CHECKING:  # An edge device that runs our exports has neither onnx nor OpenVINO.
    from modelpack_reid.inference.runtimes.onnx_detector import OnnxDetectorRuntime

PADDING_GRAY_LEVEL = 114
"""YOLOX and Ultralytics both train with this padding."""


class CanvasDetector:
    """The `Detector` for a model that accepts any input shape. `MotionFusion` also gives it regions.

    Args:
        runtime: The model, which must be resizable.
        view: The xyxy region of each image in which to detect.
        person_class_index: The model's class for people.
        score_threshold: Raw score from which a detection is confident.
        max_shape: The height and width into which the whole view is fitted, if not the default.

    Attributes:
        planner: Plans canvases within `view`.
    """

    batch_size = 8

    def __init__(
        self,
        runtime: "OnnxDetectorRuntime",
        view: Box,
        *,
        person_class_index: int,
        score_threshold: float,
        max_shape: Shape | None = None,
    ) -> None:
        self.planner = CanvasPlanner(view, max_shape)
        self._runtime = runtime
        self._person_class_index = person_class_index
        self._score_threshold = score_threshold

    def preprocess(self, image: ImageArray) -> ImageArray:
        """Return the canvas of the whole view."""
        return _draw_canvas(image, self.planner.whole_view)

    def detect(self, inputs: Sequence[ImageArray]) -> list[Detections]:
        """Return the people in each preprocessed image."""
        results = self._runtime.executor.map(partial(self._detect_in_canvas, plan=self.planner.whole_view), inputs)
        return [select_people(result) for result in results]

    def submit_frame(self, frame: Frame, plan: CanvasPlan | None) -> Future[Detections]:
        """Start to detect in the tiles of `plan`. The result includes weak boxes, and other classes' confident ones."""

        def detect_in_frame() -> Detections:
            return self._detect_in_canvas(_draw_canvas(frame.load_image(), plan), plan) if plan else NO_DETECTIONS

        return self._runtime.executor.submit(detect_in_frame)

    def _detect_in_canvas(self, canvas: ImageArray, plan: CanvasPlan) -> Detections:
        candidates = self._select_candidates(self._runtime.detect_candidates(canvas))
        boxes = np.zeros_like(candidates.boxes)  # NMS drops the boxes that belong to no tile.
        for tile in plan.tiles:
            is_inside = has_center_inside(candidates.boxes, tile.target)
            boxes[is_inside] = _map_to_source(candidates.boxes[is_inside], tile)

        detections = Detections(boxes, candidates.scores, candidates.classes).apply_nms(min_score=0)
        return rescale_scores(detections, self._score_threshold, keep_weak=True)

    def _select_candidates(self, candidates: Candidates) -> Detections:
        person_scores = candidates.class_scores[:, self._person_class_index]
        max_scores = candidates.class_scores.max(axis=1)
        is_other_class = (max_scores >= self._score_threshold) & (max_scores > person_scores)
        detections = Detections(
            candidates.boxes.astype(np.float32),
            np.where(is_other_class, max_scores, person_scores),
            np.where(is_other_class, OTHER_CLASS, PERSON_CLASS).astype(np.int32),
        )
        return detections[detections.scores >= WEAK_THRESHOLD_FRACTION * self._score_threshold]


def _draw_canvas(image: ImageArray, plan: CanvasPlan) -> ImageArray:
    canvas = np.full((*plan.shape, 3), PADDING_GRAY_LEVEL, np.uint8)
    for (left, top, right, bottom), (target_left, target_top, target_right, target_bottom) in plan.tiles:
        target = canvas[target_top:target_bottom, target_left:target_right]
        source = image[top:bottom, left:right]
        # Halving before the last step prevents aliasing, in a fraction of the time of an area filter.
        while min(np.divide(source.shape[:2], target.shape[:2])) > 2:
            source = np.asarray(cv2.resize(source, None, fx=0.5, fy=0.5), np.uint8)
        target[:] = cv2.resize(source, target.shape[1::-1])
    return canvas


def _map_to_source(boxes: np.ndarray, tile: Tile) -> np.ndarray:
    """Convert xyxy boxes from canvas pixels to frame pixels, clipped to the tile."""
    source_min, source_max = np.tile(np.reshape(tile.source, (2, 2)), 2)
    target_min, target_max = np.tile(np.reshape(tile.target, (2, 2)), 2)
    fractions = np.clip((boxes - target_min) / (target_max - target_min), 0, 1)
    return np.asarray(source_min + fractions * (source_max - source_min))
