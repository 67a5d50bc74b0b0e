"""The detections of one image, with non-maximum suppression (NMS) and rescaling."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modelpack_reid.vision.boxes import compute_iou
from modelpack_reid.vision.types import Shape

MIN_DETECTION_SCORE = 0.01
"""The score threshold for evaluating a detector: average precision needs the low-scoring boxes too."""

FALLBACK_SCORE_THRESHOLD = 0.5
"""The score threshold of a detector for which none has been calibrated."""

CONFIDENT_SCORE = 0.5
"""Each detector's scores are rescaled so that its own score threshold maps to this value."""

NMS_IOU_THRESHOLD = 0.6

MAX_DETECTIONS = 300
"""The maximum number of boxes that NMS keeps per image."""


@dataclass(frozen=True)
class Detections:
    """The objects detected in one image. Index it with a slice, a boolean mask or an index array for a subset.

    Attributes:
        boxes: `[boxes, 4]`, xyxy in pixels.
        scores: `[boxes]`, from 0 to 1.
        classes: `[boxes]`, indices into the model's class names.
        embeddings: `[boxes, embedding_dim]`, or None unless embeddings were requested.
        is_static: `[boxes]`, whether nothing moves in the box; None unless the frame's motion was analysed.
    """

    boxes: NDArray[np.float32]
    scores: NDArray[np.float32]
    classes: NDArray[np.int32]
    embeddings: NDArray[np.float32] | None = None
    is_static: NDArray[np.bool_] | None = None

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, selection: Any) -> "Detections":
        embeddings = None if self.embeddings is None else self.embeddings[selection]
        is_static = None if self.is_static is None else self.is_static[selection]
        return Detections(self.boxes[selection], self.scores[selection], self.classes[selection], embeddings, is_static)

    def rescale_to_source(self, source_shape: Shape, resized_shape: Shape) -> "Detections":
        """Return the detections of a resized image in the pixels of its source, clipped to the source.

        Args:
            source_shape: Height and width of the original image.
            resized_shape: Height and width of the resized image, without any letterbox padding.
        """
        source_height, source_width = source_shape
        scale_y, scale_x = np.divide(source_shape, resized_shape)

        boxes = self.boxes * np.array([scale_x, scale_y, scale_x, scale_y])
        boxes = np.clip(boxes, 0, np.array([source_width, source_height, source_width, source_height]))
        return replace(self, boxes=boxes.astype(np.float32))

    def apply_nms(self, min_score: float) -> "Detections":
        """Return the detections that remain after per-class NMS, by descending score.

        Boxes that score below `min_score` or have no area are removed first.
        """
        has_area = (self.boxes[:, 2:] > self.boxes[:, :2]).all(axis=1)
        candidates = np.flatnonzero((self.scores >= min_score) & has_area)
        candidates = candidates[np.argsort(-self.scores[candidates], kind="stable")]

        kept_indices: list[int] = []
        while len(candidates) and len(kept_indices) < MAX_DETECTIONS:
            best_index = candidates[0]
            kept_indices.append(best_index)

            candidates = candidates[1:]
            is_separate = compute_iou(self.boxes[best_index], self.boxes[candidates]) <= NMS_IOU_THRESHOLD
            is_other_class = self.classes[candidates] != self.classes[best_index]
            candidates = candidates[is_separate | is_other_class]
        return self[kept_indices]
