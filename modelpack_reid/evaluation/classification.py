"""Classification metrics: accuracy, per-class recall and the confusion matrix."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from modelpack_reid.data.datasets import describe_samples
from modelpack_reid.data.samples import Sample
from modelpack_reid.evaluation.evaluator import (
    DEFAULT_SCORING_OPTIONS,
    CalibrationResult,
    ScoringOptions,
    SectionResult,
)
from modelpack_reid.inference.model import Model


@dataclass(frozen=True)
class Misclassification:
    """A crop whose predicted class differs from its label."""

    crop: Sample
    predicted_class: str


class ClassificationEvaluator:
    """The `Evaluator` of a classifier, on labelled crops."""

    primary_metric = "accuracy"

    def __init__(self, crops: Sequence[Sample], split: str) -> None:
        self.split = split
        self._crops = crops

    def __str__(self) -> str:
        return describe_samples(self._crops)

    def calibrate(self, model: Model) -> CalibrationResult:
        """Compute the metrics. A classifier has no threshold."""
        return CalibrationResult(self.evaluate(model, DEFAULT_SCORING_OPTIONS).metrics)

    def evaluate(self, model: Model, options: ScoringOptions) -> SectionResult[list[Misclassification]]:
        """Compute the metrics, and list the misclassified crops, most confident first."""
        classes = model.classes
        class_indices = model.card.get_class_indices()
        true_indices = np.array([class_indices[crop.label or ""] for crop in self._crops])

        probabilities = model.classify([crop.image_source for crop in self._crops], flip=options.use_flip_average)
        predicted_indices = probabilities.argmax(axis=1)

        confusion = np.zeros((len(classes), len(classes)), int)  # [true class, predicted class]
        np.add.at(confusion, (true_indices, predicted_indices), 1)
        class_sizes = confusion.sum(axis=1)
        recall = {
            class_name: float(correct_count / class_size)
            for class_name, correct_count, class_size in zip(classes, confusion.diagonal(), class_sizes, strict=True)
            if class_size
        }
        metrics = {
            "accuracy": float(confusion.trace() / class_sizes.sum()),
            "recall": recall,
            "classes": list(classes),
            "confusion": confusion.tolist(),
            "images": len(self._crops),
        }

        misclassifications = [
            Misclassification(self._crops[index], classes[predicted_indices[index]])
            for index in np.argsort(-probabilities.max(axis=1))
            if predicted_indices[index] != true_indices[index]
        ]
        return SectionResult(metrics, misclassifications)
