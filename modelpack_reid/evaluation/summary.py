"""Text summaries of metrics.json, for the terminal and the report."""

from collections.abc import Mapping
from typing import Any

METRIC_LABELS = {
    "rank1": "Rank-1",
    "rank5": "Rank-5",
    "rank10": "Rank-10",
    "map": "mAP",
    "minp": "mINP",
    "auc": "AUC",
    "ap": "AP",
    "ap50": "AP50",
    "precision": "Precision",
    "recall": "Recall",
    "accuracy": "Accuracy",
}
SECTION_TITLES = {"detection": "Detection", "reid": "Re-identification", "classification": "Classification"}
"""In display order."""
SPLIT_DESCRIPTIONS = {
    "embeddings": "the given embeddings",
    "all": "the whole dataset",
    "untrained": "the images not used in training",
    "mixed": "the splits of several datasets",
}
EXCLUSION_DESCRIPTIONS = {
    "trained_on": "used in training",
    "other_split": "in other splits",
    "generated": "generated",
    "unused": "with no applicable labels",
}
MAX_LISTED_CLASSES = 20

SectionMetrics = Mapping[str, Any]


def format_metrics(metrics: Mapping[str, Any]) -> str:
    """Format every section of metrics.json, and the counts of excluded images, as lines of text."""
    lines = []
    for section in SECTION_TITLES:
        if section in metrics:
            lines.append(f"{format_section_heading(section, metrics[section])}:")
            lines += [f"  {line}" for line in _LINE_FORMATTERS[section](metrics[section])]

    if excluded_counts := metrics.get("left_out"):
        counts = ", ".join(f"{count:,} {EXCLUSION_DESCRIPTIONS[reason]}" for reason, count in excluded_counts.items())
        lines.append(f"Excluded images: {counts}")
    return "\n".join(lines)


def format_section_heading(section: str, metrics: SectionMetrics) -> str:
    """Format a section's task and data, as in "Detection on the test split"."""
    split = metrics["split"]
    split_description = SPLIT_DESCRIPTIONS.get(split, f"the {split} split")
    return f"{SECTION_TITLES[section]} on {split_description}"


def format_reid_conditions(metrics: SectionMetrics) -> list[str]:
    """Format the counts, the protocol and the threshold of the `reid` section, one sentence per item."""
    query_count = metrics["queries"] + metrics["unscored_queries"]
    protocol_line = (
        f"{metrics['queries']:,} of {query_count:,} queries scored against {metrics['gallery']:,} gallery images; "
        f"protocol: {metrics['protocol']}"
    )
    if metrics["reranked"]:
        protocol_line += "; re-ranked"
    lines = [protocol_line]

    if "identities" in metrics:  # A run of an earlier release does not have these counts.
        lines.append(f"{metrics['identities']:,} identities, {metrics['cameras'] or 'no known'} cameras")
    if "threshold" in metrics:
        lines.append(
            f"Same-person threshold {metrics['threshold']:.3f} ({metrics['distance']} distance): "
            f"TAR {metrics['true_accept_rate']:.1%}, FAR {metrics['false_accept_rate']:.2%}"
        )
    return lines


def format_detection_operating_point(metrics: SectionMetrics) -> str:
    """Format the score threshold of the `detection` section, with the precision and recall at it."""
    return (
        f"Score threshold {metrics['score_threshold']:.3f}: "
        f"precision {metrics['precision']:.2%}, recall {metrics['recall']:.2%}"
    )


def _format_percentages(metrics: SectionMetrics, *keys: str) -> str:
    return "  ".join(f"{METRIC_LABELS[key]} {metrics[key]:.2%}" for key in keys if metrics[key] is not None)


def _format_reid_lines(metrics: SectionMetrics) -> list[str]:
    scores_line = _format_percentages(metrics, "rank1", "rank5", "rank10", "map", "minp", "auc")
    return [scores_line, *format_reid_conditions(metrics)]


def _format_detection_lines(metrics: SectionMetrics) -> list[str]:
    counts = f"{metrics['boxes']:,} boxes in {metrics['frames']:,} frames"
    lines = [f"{_format_percentages(metrics, 'ap', 'ap50')}  ({counts})", format_detection_operating_point(metrics)]

    if 1 < len(metrics["per_class"]) <= MAX_LISTED_CLASSES:
        for class_name, class_metrics in metrics["per_class"].items():
            lines.append(f"{class_name}: {_format_percentages(class_metrics, 'ap', 'ap50')}")
    return lines


def _format_classification_lines(metrics: SectionMetrics) -> list[str]:
    lines = [f"{_format_percentages(metrics, 'accuracy')}  ({metrics['images']:,} images)"]
    classes = metrics["classes"]
    if len(classes) > MAX_LISTED_CLASSES:
        return lines

    for class_name, confusion_row in zip(classes, metrics["confusion"], strict=True):
        if class_name not in metrics["recall"]:
            continue
        predictions = ", ".join(
            f"{count} {predicted_class}" for predicted_class, count in zip(classes, confusion_row, strict=True) if count
        )
        lines.append(f"{class_name}: recall {metrics['recall'][class_name]:.2%}; predictions: {predictions}")
    return lines


_LINE_FORMATTERS = {
    "detection": _format_detection_lines,
    "reid": _format_reid_lines,
    "classification": _format_classification_lines,
}
