"""The metric summary that opens each task's report sections."""

from collections.abc import Sequence

from modelpack_reid.evaluation.summary import METRIC_LABELS, SectionMetrics, format_section_heading
from modelpack_reid.reports.pages import MetricTile, ReportSection

METRIC_DESCRIPTIONS = {
    "rank1": "The fraction of queries whose nearest gallery image has the correct identity.",
    "rank5": "The fraction of queries with a correct match among the nearest five.",
    "map": "Mean average precision over all matches of each query. Use it to compare models.",
    "minp": "The mean precision at the rank of each query's hardest match.",
    "auc": "The probability that a positive pair is closer than a negative pair. Chance is 50%.",
    "ap50": "Average precision at an IoU threshold of 0.5.",
    "ap": "Average precision over IoU thresholds from 0.5 to 0.95. It rewards accurate localisation.",
    "precision": "The fraction of detections that are correct, at the score threshold.",
    "recall": "The fraction of labelled objects that are detected, at the score threshold.",
    "accuracy": "The fraction of images that are classified correctly.",
}


def build_summary_section(section: str, metrics: SectionMetrics, sentences: Sequence[str] = ()) -> ReportSection:
    """Build a task's first section, with a tile for each of its scalar metrics. Each sentence gets a full stop."""
    tiles = [
        MetricTile(f"{metrics[key]:.1%}", METRIC_LABELS[key], description)
        for key, description in METRIC_DESCRIPTIONS.items()
        if isinstance(metrics.get(key), float)
    ]
    text = " ".join(f"{sentence}." for sentence in sentences)
    return ReportSection(format_section_heading(section, metrics), text, tiles)
