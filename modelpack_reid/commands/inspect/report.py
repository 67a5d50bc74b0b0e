"""The sections of the report.html of `inspect` that describe the datasets and list their findings."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from modelpack_reid.curation.audit import AuditedDataset
from modelpack_reid.data.findings import Finding
from modelpack_reid.reports.pages import ReportFigure, ReportSection, ReportTable
from modelpack_reid.reports.plots import plot_bars, plot_histograms

FINDINGS_FILE = "findings.csv"
MAX_LISTED_FINDINGS = 10
MAX_LISTED_CLASSES = 100

CountsBySplit = Mapping[str, Mapping[str, int]]
"""For each split, the number of images, identities and so on, as in summary.json."""


def build_dataset_section(name: str, dataset: AuditedDataset, counts_by_split: CountsBySplit) -> ReportSection:
    """Return the section with one dataset's counts, its class and identity balance, and its image and box sizes."""
    if not dataset.samples:
        return ReportSection(name, "None of its images can be used.")

    annotations = [annotation for sample in dataset.samples for annotation in sample.annotations]
    class_counts = Counter(annotation.label for annotation in annotations if annotation.label is not None)
    identity_counts = Counter(annotation.identity for annotation in annotations if annotation.identity is not None)
    boxes = np.array([annotation.box for annotation in annotations if annotation.box])

    tables = [_build_split_table(counts_by_split)]
    if class_counts:
        tables.append(_build_class_table(class_counts))

    figures = []
    if identity_counts:
        figures.append(_build_identity_figure(identity_counts))
    image_heights, image_widths = dataset.image_shapes.T
    figures.append(_build_size_figure("Image sizes", heights=image_heights, widths=image_widths))
    if len(boxes):
        left, top, right, bottom = boxes.T
        figures.append(_build_size_figure("Box sizes", heights=bottom - top, widths=right - left))
    return ReportSection(name, tables=tables, plots=figures)


def build_finding_sections(findings_by_kind: Mapping[str, Sequence[Finding]]) -> list[ReportSection]:
    """Return one section per kind of finding, with its first files, or one section that says that there are none."""
    if not findings_by_kind:
        text = "There is no unreadable file, duplicate, leak, single-image identity or invalid box."
        return [ReportSection("No problems found", text)]

    sections = []
    for kind, findings in findings_by_kind.items():
        text = ""
        if len(findings) > MAX_LISTED_FINDINGS:
            text = f"These are the first {MAX_LISTED_FINDINGS}; {FINDINGS_FILE} lists all of them."

        rows = [(finding.file, finding.detail) for finding in findings[:MAX_LISTED_FINDINGS]]
        sections.append(ReportSection(f"{len(findings):,} {kind}", text, tables=[ReportTable(("File", ""), rows)]))
    return sections


def _build_split_table(counts_by_split: CountsBySplit) -> ReportTable:
    """Return a table with a row per split, omitting the columns that are zero in every split."""
    split_counts = list(counts_by_split.values())
    columns = [column for column in split_counts[0] if any(counts[column] for counts in split_counts)]

    header = ["Split", *(column.capitalize() for column in columns)]
    rows = [[split, *(f"{counts[column]:,}" for column in columns)] for split, counts in counts_by_split.items()]
    return ReportTable(header, rows)


def _build_class_table(class_counts: Counter[str]) -> ReportTable:
    total_count = class_counts.total()
    rows = [
        (label, f"{count:,}", f"{count / total_count:.1%}")
        for label, count in class_counts.most_common(MAX_LISTED_CLASSES)
    ]
    return ReportTable(("Class", "Examples", "Fraction"), rows)


def _build_identity_figure(identity_counts: Counter[str]) -> ReportFigure:
    image_counts = sorted(identity_counts.values(), reverse=True)
    ranks = [str(rank) for rank in range(1, len(image_counts) + 1)]
    plot_url = plot_bars(ranks, {"": image_counts}, x_label="identities, by descending image count")
    return ReportFigure("Images per identity", plot_url, caption=f"{_describe_range(image_counts).capitalize()}.")


def _build_size_figure(title: str, *, heights: ArrayLike, widths: ArrayLike) -> ReportFigure:
    plot_url = plot_histograms({"height": heights, "width": widths}, x_label="pixels")
    caption = f"Height: {_describe_range(heights)}. Width: {_describe_range(widths)}."
    return ReportFigure(title, plot_url, caption)


def _describe_range(values: ArrayLike) -> str:
    minimum, median, maximum = np.percentile(np.asarray(values), (0, 50, 100))
    if minimum == maximum:
        return f"all {minimum:,.0f}"
    return f"from {minimum:,.0f} to {maximum:,.0f}, with a median of {median:,.0f}"
