"""The `clean` job: decide on each training crop, then write the new dataset, its decisions and its report."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from modelpack_reid.commands.clean.report import write_clean_report
from modelpack_reid.commands.clean.settings import NO_DETECTOR, CleanSettings
from modelpack_reid.curation.crop_detection import create_crop_detector, detect_people_in_crops
from modelpack_reid.curation.crop_filter import (
    REASON_IDENTITY_OUTLIER,
    CropAction,
    CropDecision,
    classify_crops,
    find_identity_outliers,
)
from modelpack_reid.curation.dataset_writer import is_training_crop, open_crops, write_crop_dataset
from modelpack_reid.curation.decisions import DECISIONS_FILE, read_decisions, write_decisions
from modelpack_reid.data.samples import Sample
from modelpack_reid.errors import UserError
from modelpack_reid.inference.model import Model
from modelpack_reid.io.outputs import REPORT_FILE, SUMMARY_FILE, create_output_directory, require_empty_directory
from modelpack_reid.io.writers import write_json
from modelpack_reid.vision.images import FrameCrop

MIN_EXPECTED_KEPT_FRACTION = 0.5
HIGH_DROP_RATE_WARNING = (
    "Most crops were dropped, so the detector or the model may not suit this dataset. Review the dropped crops before "
    "training."
)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _OutlierCheck:
    """An embedder, and the maximum distance of a crop from the other crops of its identity."""

    model: Model
    threshold: float


def clean_dataset(settings: CleanSettings) -> dict[str, Any]:
    """Write the cleaned dataset to `settings.output`, and return the content of summary.json with `output`."""
    assert settings.dataset and settings.output
    require_empty_directory(settings.output)

    crops = open_crops(settings.dataset, settings.name_pattern)
    training_crops = [crop for crop in crops if is_training_crop(crop)]
    unchecked_crops = [crop for crop in crops if not is_training_crop(crop)]

    decisions = _compute_decisions(training_crops, settings)
    kept_crops = list(_apply_decisions(training_crops, decisions).values())
    summary = _build_summary(training_crops, kept_crops, decisions, unchecked_count=len(unchecked_crops))

    warnings = []
    if len(kept_crops) < MIN_EXPECTED_KEPT_FRACTION * len(training_crops):
        warnings.append(HIGH_DROP_RATE_WARNING)
        logger.warning(HIGH_DROP_RATE_WARNING)

    output_crops = kept_crops + unchecked_crops
    with create_output_directory(settings.output) as directory:
        write_crop_dataset(directory, output_crops, len(output_crops))
        write_decisions(directory / DECISIONS_FILE, training_crops, decisions)
        write_json(directory / SUMMARY_FILE, summary)
        write_clean_report(
            directory / REPORT_FILE,
            dataset_name=settings.dataset,
            decisions_path=settings.output / DECISIONS_FILE,
            summary=summary,
            crops=training_crops,
            decisions=decisions,
            warnings=warnings,
        )
    return summary | {"output": str(settings.output)}


def _compute_decisions(crops: Sequence[Sample], settings: CleanSettings) -> list[CropDecision]:
    """Return a decision per crop, from the detector and then the embedder. A row of `--decisions` overrides both."""
    overrides = read_decisions(settings.decisions, crops) if settings.decisions else {}

    # The embedder is loaded before the slow detection pass, so that an unsuitable one fails early.
    outlier_check = _load_outlier_check(settings)
    if len(overrides) == len(crops):
        return [overrides[index] for index in range(len(crops))]

    if settings.detector == NO_DETECTOR:
        decisions = [CropDecision(CropAction.KEEP)] * len(crops)
    else:
        decisions = _compute_detector_decisions(crops, settings)
    for index, decision in overrides.items():
        decisions[index] = decision

    if outlier_check is not None:
        for index in _find_outlier_indices(crops, decisions, outlier_check):
            if index not in overrides:
                decisions[index] = CropDecision(CropAction.DROP, REASON_IDENTITY_OUTLIER)
    return decisions


def _load_outlier_check(settings: CleanSettings) -> _OutlierCheck | None:
    if settings.model is None:
        return None

    model = settings.load_model()
    model.card.architecture.require_signature("embed")

    threshold = model.card.threshold if settings.threshold is None else settings.threshold
    if threshold is None:
        raise UserError(f"{settings.model} has no stored distance threshold. Give one as --threshold.")
    return _OutlierCheck(model, threshold)


def _compute_detector_decisions(crops: Sequence[Sample], settings: CleanSettings) -> list[CropDecision]:
    crop_detector = create_crop_detector(
        settings.detector,
        person_class=settings.person_class,
        score_threshold=settings.score_threshold,
        device=settings.device,
        precision=settings.precision,
    )

    # Fingerprint order does not depend on file names, and rarely puts one person twice in a montage.
    sorted_indices = sorted(range(len(crops)), key=lambda index: crops[index].fingerprint)
    image_sources = [crops[index].image_source for index in sorted_indices]
    crop_detections = list(detect_people_in_crops(image_sources, crop_detector))

    decisions = classify_crops(crop_detections, min_relative_area=settings.least_area, allow_cropping=settings.crop)
    decisions_by_index = dict(zip(sorted_indices, decisions, strict=True))
    return [decisions_by_index[index] for index in range(len(crops))]


def _find_outlier_indices(
    crops: Sequence[Sample], decisions: Sequence[CropDecision], check: _OutlierCheck
) -> list[int]:
    """Return the indices of the identity outliers among the crops that `decisions` keep."""
    kept_crops = _apply_decisions(crops, decisions)
    kept_indices = list(kept_crops)
    outliers = find_identity_outliers(list(kept_crops.values()), check.model, check.threshold)
    return [kept_indices[outlier] for outlier in outliers]


def _apply_decisions(crops: Sequence[Sample], decisions: Sequence[CropDecision]) -> dict[int, Sample]:
    """Return the crops that are not dropped, re-cropped where that was decided, by index into `crops`."""
    kept_crops = {}
    for index, (crop, decision) in enumerate(zip(crops, decisions, strict=True)):
        if decision.action == CropAction.CROP and decision.box:
            image_source = FrameCrop(crop.image_source, decision.box, crop.fingerprint)
            kept_crops[index] = crop.copy_with(image_source=image_source)
        elif decision.action != CropAction.DROP:
            kept_crops[index] = crop
    return kept_crops


def _build_summary(
    checked_crops: Sequence[Sample],
    kept_crops: Sequence[Sample],
    decisions: Sequence[CropDecision],
    unchecked_count: int,
) -> dict[str, Any]:
    drop_counts = Counter(decision.reason for decision in decisions if decision.action == CropAction.DROP)
    lost_identities = {crop.identity for crop in checked_crops} - {crop.identity for crop in kept_crops}
    return {
        "checked": len(checked_crops),
        "kept": len(kept_crops),
        "cropped": sum(decision.action == CropAction.CROP for decision in decisions),
        "dropped": dict(drop_counts.most_common()),
        "identities_lost": len(lost_identities),
        "untouched": unchecked_count,
    }
