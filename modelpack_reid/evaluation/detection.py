"""Detection metrics: COCO AP, the F1-optimal score threshold, and precision and recall at a threshold."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from modelpack_reid.data.datasets import describe_samples
from modelpack_reid.data.samples import Sample
from modelpack_reid.evaluation.coco import IOU_50_INDEX, CocoMatches, match_detections
from modelpack_reid.evaluation.evaluator import CalibrationResult, Metrics, ScoringOptions, SectionResult
from modelpack_reid.inference.model import Model
from modelpack_reid.inference.model_card import ModelCard
from modelpack_reid.vision.detections import FALLBACK_SCORE_THRESHOLD, MIN_DETECTION_SCORE, Detections


@dataclass(frozen=True)
class DetectionResult:
    """The detections in some frames, matched to their labels.

    Attributes:
        detections: For each frame, all detections down to `MIN_DETECTION_SCORE`.
        classes: The class names that `Detections.classes` indexes.
    """

    frames: Sequence[Sample]
    detections: Sequence[Detections]
    classes: Sequence[str]
    matches: CocoMatches

    @property
    def labelled_box_count(self) -> int:
        return sum(len(frame.annotations) for frame in self.frames)

    def compute_average_precision(self) -> Metrics:
        """Return AP and AP50, overall and per class, with the numbers of frames and labelled boxes."""
        per_class = {
            class_name: {"ap": float(curves.mean()), "ap50": float(curves[IOU_50_INDEX].mean())}
            for class_name, curves in self.matches.precision_curves.items()
        }
        return {
            "ap": float(np.mean([class_metrics["ap"] for class_metrics in per_class.values()])),
            "ap50": float(np.mean([class_metrics["ap50"] for class_metrics in per_class.values()])),
            "per_class": per_class,
            "frames": len(self.frames),
            "boxes": self.labelled_box_count,
        }

    def select_score_threshold(self) -> float:
        """Return the threshold with the highest F1: midway between the last accepted score and the next one."""
        scores = self.matches.scores
        if not self.matches.is_true_positive.any():
            return FALLBACK_SCORE_THRESHOLD

        true_positive_counts = np.cumsum(self.matches.is_true_positive)
        accepted_counts = np.arange(1, len(scores) + 1)
        f1_scores = 2 * true_positive_counts / (accepted_counts + self.labelled_box_count)
        best_index = np.argmax(f1_scores)

        next_score = scores[best_index + 1] if best_index + 1 < len(scores) else MIN_DETECTION_SCORE
        return float(scores[best_index] + next_score) / 2

    def compute_precision_recall(self, score_threshold: float) -> Metrics:
        """Return the precision and recall, at an IoU of 0.5, of the detections that reach `score_threshold`."""
        is_accepted = self.matches.scores >= score_threshold
        accepted_count = int(is_accepted.sum())
        true_positive_count = int(self.matches.is_true_positive[is_accepted].sum())
        return {
            "score_threshold": score_threshold,
            "precision": true_positive_count / max(accepted_count, 1),
            "recall": true_positive_count / self.labelled_box_count,
        }


def evaluate_detections(frames: Sequence[Sample], detections: Sequence[Detections], card: ModelCard) -> DetectionResult:
    """Match the `detections` of each of `frames`, which the model of `card` produced, to the frame's labels."""
    return DetectionResult(frames, detections, card.architecture.classes, match_detections(frames, detections, card))


class DetectionEvaluator:
    """The `Evaluator` of a detector, on labelled frames."""

    primary_metric = "ap"

    def __init__(self, frames: Sequence[Sample], split: str) -> None:
        self.split = split
        self._frames = frames

    def __str__(self) -> str:
        return describe_samples(self._frames)

    def calibrate(self, model: Model) -> CalibrationResult:
        """Compute AP, and select the score threshold."""
        result = self._detect_and_match(model)
        thresholds = {"score_threshold": result.select_score_threshold()}
        return CalibrationResult(result.compute_average_precision(), thresholds)

    def evaluate(self, model: Model, options: ScoringOptions) -> SectionResult[DetectionResult]:
        """Compute AP, and the precision and recall at the model's score threshold."""
        result = self._detect_and_match(model)
        score_threshold = model.card.score_threshold or FALLBACK_SCORE_THRESHOLD
        metrics = result.compute_average_precision() | result.compute_precision_recall(score_threshold)
        return SectionResult(metrics, result)

    def _detect_and_match(self, model: Model) -> DetectionResult:
        detections = model.detect([frame.image_source for frame in self._frames], least_score=MIN_DETECTION_SCORE)
        return evaluate_detections(self._frames, detections, model.card)
