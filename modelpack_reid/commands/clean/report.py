"""The report.html of `clean`: totals, and thumbnails of the dropped and re-cropped crops for each reason."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from math import ceil
from pathlib import Path
from typing import Any

from modelpack_reid.curation.crop_filter import CropAction, CropDecision
from modelpack_reid.curation.decisions import compute_relative_paths
from modelpack_reid.data.samples import Sample
from modelpack_reid.reports.pages import MetricTile, ReportFigure, ReportSection, encode_image_url, write_sections_page
from modelpack_reid.vision.drawing import Overlay, resize_and_draw_overlays

MAX_THUMBNAILS_PER_REASON = 210
MAX_THUMBNAIL_SHAPE = (128, 128)
ACTION_TITLES = {CropAction.DROP: "Dropped", CropAction.CROP: "Re-cropped"}


def write_clean_report(
    path: Path,
    *,
    dataset_name: str,
    decisions_path: Path,
    summary: Mapping[str, Any],
    crops: Sequence[Sample],
    decisions: Sequence[CropDecision],
    warnings: Sequence[str],
) -> None:
    """Write the report to `path`.

    Args:
        decisions_path: The final location of decisions.csv, which the report tells the user to edit.
        summary: The content of summary.json.
        crops: The original training crops, one per item of `decisions`.
    """
    sections = [_build_summary_section(summary, decisions_path), *_build_thumbnail_sections(crops, decisions)]
    write_sections_page(path, "Cleaned crops", dataset_name, sections, warnings=warnings)


def _build_summary_section(summary: Mapping[str, Any], decisions_path: Path) -> ReportSection:
    dropped_count = summary["checked"] - summary["kept"]
    tiles = [
        MetricTile(
            f"{summary['kept']:,}",
            "kept",
            f"Of {summary['checked']:,} training crops; {summary['cropped']:,} were re-cropped.",
        ),
        MetricTile(f"{dropped_count:,}", "dropped", f"Identities with no crop left: {summary['identities_lost']:,}."),
        MetricTile(
            f"{summary['untouched']:,}", "unchanged", "Validation and test crops, so that scores remain comparable."
        ),
    ]
    text = (
        f"To override a decision, set it to keep, drop or crop in {decisions_path}, and run clean on the source "
        "dataset again with that file as --decisions."
    )
    return ReportSection("Result", text, tiles=tiles)


def _build_thumbnail_sections(crops: Sequence[Sample], decisions: Sequence[CropDecision]) -> Iterator[ReportSection]:
    """Yield one section per action and reason, largest first, with evenly spaced examples."""
    indices_by_title = defaultdict(list)
    for index, decision in enumerate(decisions):
        if decision.action != CropAction.KEEP:
            indices_by_title[f"{ACTION_TITLES[decision.action]}: {decision.reason}"].append(index)

    relative_paths = compute_relative_paths(crops)
    for title in sorted(indices_by_title, key=lambda title: len(indices_by_title[title]), reverse=True):
        indices = indices_by_title[title]
        shown_indices = indices[:: ceil(len(indices) / MAX_THUMBNAILS_PER_REASON)]

        text = f"{len(indices):,} crops"
        if len(shown_indices) < len(indices):
            text += f", of which {len(shown_indices)} are shown"

        thumbnails = [
            _build_thumbnail(crops[index], decisions[index], relative_paths[index]) for index in shown_indices
        ]
        yield ReportSection(title, f"{text}.", thumbnails=thumbnails)


def _build_thumbnail(crop: Sample, decision: CropDecision, relative_path: str) -> ReportFigure:
    image = resize_and_draw_overlays(crop.image_source.load_image(), [Overlay(decision.box)], MAX_THUMBNAIL_SHAPE)
    return ReportFigure(crop.identity or "", encode_image_url(image), caption=relative_path)
