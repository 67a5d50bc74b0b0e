"""The data on which a quantised export is calibrated and evaluated. The test split is never used."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from modelpack_reid.data.datasets import extract_crops, merge_datasets, select_frames
from modelpack_reid.data.samples import Sample, Split
from modelpack_reid.data.subsampling import sample_evenly
from modelpack_reid.errors import UserError
from modelpack_reid.evaluation.loading import open_evaluation_datasets
from modelpack_reid.evaluation.selection import create_evaluation_suite
from modelpack_reid.evaluation.suite import EvaluationSuite
from modelpack_reid.exporting.formats import CalibrationImages
from modelpack_reid.inference.model import Model
from modelpack_reid.inference.model_card import ModelCard
from modelpack_reid.inference.preprocessing import preprocess_image

logger = logging.getLogger(__name__)


class MetricKey(NamedTuple):
    """The location of a metric in `metrics.json`."""

    section: str
    name: str


ACCURACY_METRICS = {
    "embed": MetricKey("reid", "map"),
    "classify": MetricKey("classification", "accuracy"),
    "detect": MetricKey("detection", "ap50"),
}
"""For each signature, the metric whose decrease `--max-loss` limits."""

CALIBRATION_IMAGE_COUNTS = {"embed": 128, "classify": 128, "detect": 48}


@dataclass(frozen=True)
class QuantizationPlan:
    """How to quantise a model, and how to decide whether the result is accurate enough.

    Attributes:
        quantization: "int8" or "float16".
        calibration_images: Training images for each signature.
        validation_suite: Measures the accuracy and recalibrates the thresholds.
        max_loss: The maximum absolute decrease of each of `ACCURACY_METRICS`, from 0 to 1.
    """

    quantization: str
    calibration_images: CalibrationImages
    validation_suite: EvaluationSuite
    max_loss: float

    def evaluate_export(self, trained_model: Model, exported_model: Model) -> ModelCard:
        """Return the export's card, with its measured accuracy and its recalibrated thresholds.

        Raises:
            UserError: If a metric decreases by more than `max_loss`.
        """
        logger.info(f"Evaluating the trained network and the {self.quantization} export.")
        trained_result = self.validation_suite.calibrate(trained_model)
        exported_result = self.validation_suite.calibrate(exported_model)

        accuracy = {}
        for signature in trained_model.card.architecture.signatures:
            metric = ACCURACY_METRICS[signature]
            trained_value = trained_result.metrics[metric.section][metric.name]
            exported_value = exported_result.metrics[metric.section][metric.name]
            if trained_value - exported_value > self.max_loss:
                raise UserError(
                    f"In {self.quantization}, {metric.name} falls from {trained_value:.4f} to {exported_value:.4f}, by "
                    f"more than --max-loss={self.max_loss:g}, so the export was not written. Use a float format, or "
                    "raise --max-loss."
                )
            accuracy[metric.name] = {"trained": trained_value, "exported": exported_value}

        card = exported_model.card
        return replace(
            card,
            accuracy=accuracy,
            threshold=exported_result.thresholds.get("threshold", card.threshold),
            score_threshold=exported_result.thresholds.get("score_threshold", card.score_threshold),
        )


def create_quantization_plan(
    card: ModelCard,
    dataset_names: Sequence[str],
    *,
    quantization: str,
    max_loss: float,
    name_patterns: Sequence[str] = (),
) -> QuantizationPlan:
    """Read the datasets, and select their calibration and validation samples.

    Raises:
        UserError: If the data has only a test split, or has no labels for one of the model's signatures.
    """
    datasets = [
        [sample for sample in samples if sample.split != Split.TEST]
        for samples in open_evaluation_datasets(card, dataset_names, name_patterns=name_patterns)
    ]
    if not any(datasets):
        raise UserError("The data has only a test split, which must not calibrate a model. Give training data.")

    validation_suite = create_evaluation_suite(card, datasets)
    for signature in card.architecture.signatures:
        if ACCURACY_METRICS[signature].section not in validation_suite.evaluators:
            raise UserError(
                f"The data has no labels to evaluate the export's {signature} signature. Add a --dataset that has them."
            )

    calibration_images = _load_calibration_images(card, merge_datasets(datasets))
    return QuantizationPlan(quantization, calibration_images, validation_suite, max_loss)


def _load_calibration_images(card: ModelCard, samples: list[Sample]) -> CalibrationImages:
    """Return evenly spaced training images for each signature, or validation images if it has no others."""
    validation_fingerprints = set(card.validation_fingerprints)
    training_samples = [
        sample
        for sample in samples
        if sample.split != Split.VALIDATION and sample.fingerprint not in validation_fingerprints
    ]

    calibration_images = {}
    for signature in card.architecture.signatures:
        select_inputs = select_frames if signature == "detect" else extract_crops
        candidates = select_inputs(training_samples) or select_inputs(samples)
        images = [
            preprocess_image(card.architecture, signature, sample.image_source.load_image()).image
            for sample in sample_evenly(candidates, CALIBRATION_IMAGE_COUNTS[signature])
        ]
        calibration_images[signature] = np.stack(images)
    return calibration_images
