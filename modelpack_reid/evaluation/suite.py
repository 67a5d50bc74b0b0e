"""The set of evaluators for one model: one for each section of metrics.json."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from modelpack_reid.data.datasets import extract_crops, select_frames
from modelpack_reid.data.samples import Sample
from modelpack_reid.evaluation.classification import ClassificationEvaluator
from modelpack_reid.evaluation.detection import DetectionEvaluator
from modelpack_reid.evaluation.evaluator import (
    DEFAULT_SCORING_OPTIONS,
    CalibrationResult,
    Evaluator,
    Metrics,
    ScoringOptions,
)
from modelpack_reid.evaluation.reid import ReidEvaluator
from modelpack_reid.inference.model import Model
from modelpack_reid.inference.model_card import ModelCard

METRICS_FILE = "metrics.json"
MIXED_SPLIT = "mixed"
NO_SPLIT = "none"

EVALUATOR_TYPES: dict[str, Callable[[Sequence[Sample], str], Evaluator]] = {
    "reid": ReidEvaluator,
    "detection": DetectionEvaluator,
    "classification": ClassificationEvaluator,
}
"""For each section of metrics.json, the constructor that takes its samples and the name of their split."""


@dataclass(frozen=True)
class EvaluationResults:
    """The content of metrics.json, and the `SectionResult.details` of each of its sections."""

    metrics: Metrics
    details: Mapping[str, Any]


@dataclass(frozen=True)
class EvaluationSuite:
    """Evaluators by section name."""

    evaluators: Mapping[str, Evaluator] = field(default_factory=dict)

    def add_missing_evaluators(self, samples_by_section: Mapping[str, list[Sample]], split: str) -> "EvaluationSuite":
        """Return a suite with an additional evaluator for each section that has samples and no evaluator yet."""
        evaluators = dict(self.evaluators)
        for section, samples in samples_by_section.items():
            if samples and section not in evaluators:
                evaluators[section] = EVALUATOR_TYPES[section](samples, split)
        return EvaluationSuite(evaluators)

    def calibrate(self, model: Model) -> CalibrationResult:
        """Return the metrics by section, and the thresholds of all evaluators."""
        metrics = {}
        thresholds: dict[str, float] = {}
        for section, evaluator in self.evaluators.items():
            result = evaluator.calibrate(model)
            metrics[section] = result.metrics
            thresholds |= result.thresholds
        return CalibrationResult(metrics, thresholds)

    def compute_overall_score(self, metrics: Metrics) -> float:
        """Return the mean of the evaluators' primary metrics in `metrics`, or 0 for an empty suite."""
        if not self.evaluators:
            return 0.0
        return fmean(metrics[section][evaluator.primary_metric] for section, evaluator in self.evaluators.items())

    def evaluate(self, model: Model, options: ScoringOptions = DEFAULT_SCORING_OPTIONS) -> EvaluationResults:
        """Run every evaluator. Each section gets a `split` key, and the top-level `split` summarises them."""
        metrics: Metrics = {}
        details = {}
        for section, evaluator in self.evaluators.items():
            result = evaluator.evaluate(model, options)
            metrics[section] = result.metrics | {"split": evaluator.split}
            details[section] = result.details

        metrics["split"] = combine_split_names({evaluator.split for evaluator in self.evaluators.values()})
        return EvaluationResults(metrics, details)


def combine_split_names(splits: set[str]) -> str:
    """Return the only name in `splits`; "mixed" if there are several, and "none" if there are none."""
    if len(splits) > 1:
        return MIXED_SPLIT
    return next(iter(splits), NO_SPLIT)


def select_evaluation_samples(samples: list[Sample], card: ModelCard) -> dict[str, list[Sample]]:
    """Return the samples to score for each section that the model supports and that `samples` have labels for."""
    signatures = card.architecture.signatures
    samples_by_section = {}

    if "embed" in signatures:
        crops = extract_crops(samples)
        if any(crop.identity is not None for crop in crops):
            samples_by_section["reid"] = crops
    if "detect" in signatures:
        frames = select_frames(samples)
        if any(frame.annotations for frame in frames):
            samples_by_section["detection"] = frames
    if "classify" in signatures:
        samples_by_section["classification"] = [sample for sample in samples if sample.label is not None]
    return samples_by_section
