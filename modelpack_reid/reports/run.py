"""The report.html of `train` and `evaluate`: warnings, metric summaries, training curves, then per-task figures."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from modelpack_reid.evaluation.ranking import RankingResult
from modelpack_reid.evaluation.suite import EvaluationResults
from modelpack_reid.evaluation.summary import SectionMetrics
from modelpack_reid.io.outputs import REPORT_FILE
from modelpack_reid.reports.classification import build_classification_sections
from modelpack_reid.reports.detection import build_detection_sections
from modelpack_reid.reports.pages import ReportSection, write_sections_page
from modelpack_reid.reports.reid import build_reid_sections
from modelpack_reid.reports.training import build_training_section
from modelpack_reid.training.diagnostics import COLLAPSE_MESSAGE, COLLAPSED_DISTANCE, diagnose_training
from modelpack_reid.training.history import HISTORY_FILE, STEPS_FILE, Rows, read_rows

logger = logging.getLogger(__name__)

SECTION_BUILDERS: dict[str, Callable[[SectionMetrics, Any], list[ReportSection]]] = {
    "detection": build_detection_sections,
    "reid": build_reid_sections,
    "classification": build_classification_sections,
}
"""For each section of metrics.json, a function of its metrics and details. The first section built is the summary."""

MAX_COLLAPSED_AUC = 0.9
"""With a higher AUC, small distances reflect the scale of the embeddings and not a collapse."""
NEAR_CHANCE_AUC = 0.6
NEAR_CHANCE_MESSAGE = (
    "The model is barely better than chance on these identities. Check the labels, or train on data from this domain."
)


def write_run_report(
    output_directory: Path,
    subtitle: str,
    *,
    run_directory: Path | None,
    results: EvaluationResults | None = None,
    is_live: bool = False,
) -> None:
    """Write report.html.

    Args:
        output_directory: Where the file is written.
        subtitle: Names the model and the data.
        run_directory: Where history.csv and steps.csv are, if the model has them.
        results: None if the model has not been evaluated yet.
        is_live: Whether training is in progress. The page then reloads itself.
    """
    epoch_rows, step_rows = _read_history(run_directory)
    warnings = list(diagnose_training(epoch_rows).values())

    summary_sections = []
    detail_sections = []
    if results is not None:
        for section, build_sections in SECTION_BUILDERS.items():
            if section in results.details:
                summary, *details = build_sections(results.metrics[section], results.details[section])
                summary_sections.append(summary)
                detail_sections += details

        if "reid" in results.details:
            warning = diagnose_ranking(results.details["reid"])
            if warning and warning not in warnings:
                warnings.append(warning)

    training_sections = [build_training_section(epoch_rows, step_rows)] if epoch_rows else []
    sections = [*summary_sections, *training_sections, *detail_sections]
    title = "Training in progress" if is_live else "Model report"
    write_sections_page(output_directory / REPORT_FILE, title, subtitle, sections, warnings=warnings, is_live=is_live)


def diagnose_ranking(result: RankingResult) -> str | None:
    """Return a warning if the embeddings have collapsed or are barely better than chance."""
    auc = result.metrics["auc"]
    if auc is None:
        return None

    can_detect_collapse = not result.metrics["reranked"] and auc < MAX_COLLAPSED_AUC
    if can_detect_collapse and np.median(result.pairs.negative_distances) < COLLAPSED_DISTANCE:
        return COLLAPSE_MESSAGE
    if auc < NEAR_CHANCE_AUC:
        return NEAR_CHANCE_MESSAGE
    return None


def _read_history(run_directory: Path | None) -> tuple[Rows, Rows]:
    """Return the epoch rows and the step rows; both empty if the files are missing or malformed."""
    if run_directory is None:
        return [], []
    try:
        return read_rows(run_directory / HISTORY_FILE), read_rows(run_directory / STEPS_FILE)
    except ValueError:
        logger.warning(
            f"{HISTORY_FILE} or {STEPS_FILE} in {run_directory} is malformed, so the report has no training curves."
        )
        return [], []
