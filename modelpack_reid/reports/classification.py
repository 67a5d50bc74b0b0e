"""The classification sections of a report."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from modelpack_reid.evaluation.classification import Misclassification
from modelpack_reid.evaluation.summary import SectionMetrics
from modelpack_reid.reports.metrics import build_summary_section
from modelpack_reid.reports.pages import ReportFigure, ReportSection, ReportTable, encode_image_url
from modelpack_reid.vision.images import resize_to_fit

MAX_CONFUSION_CLASSES = 20
MAX_MISCLASSIFIED_EXAMPLES = 27
MAX_EXAMPLE_SHAPE = (128, 128)


def build_classification_sections(
    metrics: SectionMetrics, misclassifications: Sequence[Misclassification]
) -> list[ReportSection]:
    """Build the summary, the confusion matrix, and thumbnails of the first `misclassifications`."""
    sections = [build_summary_section("classification", metrics), _build_confusion_section(metrics)]
    if misclassifications:
        thumbnails = [_build_thumbnail(example) for example in misclassifications[:MAX_MISCLASSIFIED_EXAMPLES]]
        sections.append(ReportSection("Misclassified images", "Most confident first.", thumbnails=thumbnails))
    return sections


def _build_confusion_section(metrics: SectionMetrics) -> ReportSection:
    classes = metrics["classes"]
    confusion = np.array(metrics["confusion"])
    error_counts = confusion.sum(axis=0) + confusion.sum(axis=1) - 2 * confusion.diagonal()
    shown_indices = np.sort(np.argsort(-error_counts, kind="stable")[:MAX_CONFUSION_CLASSES])

    rows = []
    cell_shading = []
    for class_index in shown_indices:
        counts = confusion[class_index, shown_indices]
        fractions = counts / max(confusion[class_index].sum(), 1)
        rows.append([classes[class_index], *counts])
        cell_shading.append([0, *fractions])
    header = ["", *(classes[class_index] for class_index in shown_indices)]

    text = "Rows are true classes, and columns are predicted classes."
    if len(shown_indices) < len(classes):
        text += f" These are the {len(shown_indices)} classes with the most errors; metrics.json has the full matrix."
    return ReportSection("Confusion matrix", text, tables=[ReportTable(header, rows, cell_shading)])


def _build_thumbnail(misclassification: Misclassification) -> ReportFigure:
    crop = misclassification.crop
    image = Image.fromarray(resize_to_fit(crop.image_source.load_image(), MAX_EXAMPLE_SHAPE))
    title = f"{crop.label}, predicted as {misclassification.predicted_class}"
    return ReportFigure(title, encode_image_url(image), str(crop.image_source))
