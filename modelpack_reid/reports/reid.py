"""The re-identification sections of a report."""

from collections.abc import Sequence

import numpy as np

from modelpack_reid.data.subsampling import sample_evenly
from modelpack_reid.evaluation.matching import DISTRACTOR_IDENTITY
from modelpack_reid.evaluation.ranking import RankingResult
from modelpack_reid.evaluation.summary import SectionMetrics, format_reid_conditions
from modelpack_reid.reports.metrics import build_summary_section
from modelpack_reid.reports.pages import ReportFigure, ReportSection, encode_image_url
from modelpack_reid.reports.plots import plot_histograms, plot_lines, plot_scatter
from modelpack_reid.vision.drawing import make_ranking_strip

MAX_CMC_RANK = 20
RESULTS_PER_QUERY = 10
HIGH_AP_QUERY_COUNT = 4
LOWEST_AP_QUERY_COUNT = 8

MAX_TSNE_IDENTITIES = 30
MAX_TSNE_IMAGES_PER_IDENTITY = 20
MIN_TSNE_IMAGES_PER_IDENTITY = 4
"""Identities with fewer images are omitted, unless no identity has this many."""
MIN_TSNE_IMAGES = 8
MIN_TSNE_STD = 1e-6
"""t-SNE is undefined for identical embeddings."""
MAX_TSNE_PERPLEXITY = 15
TSNE_ITERATIONS = 500


def build_reid_sections(metrics: SectionMetrics, result: RankingResult) -> list[ReportSection]:
    """Build the summary, the plots and, if the images are available, the rankings of example queries."""
    figures = [_build_cmc_figure(result), _build_distance_figure(metrics, result)]
    if tsne_figure := _build_tsne_figure(result):
        figures.append(tsne_figure)

    sections = [
        build_summary_section("reid", metrics, format_reid_conditions(metrics)),
        ReportSection("Ranking and verification", plots=figures),
    ]
    if result.queries.image_sources:
        sections += _build_example_sections(result)
    return sections


def _build_cmc_figure(result: RankingResult) -> ReportFigure:
    ranks = np.arange(1, MAX_CMC_RANK + 1)
    match_rates = (result.query_scores.first_match_ranks[:, None] <= ranks).mean(axis=0)
    plot = plot_lines({"": (ranks, match_rates)}, x_label="rank", is_y_percent=True)
    return ReportFigure("CMC curve", plot, "The fraction of queries that have a correct match at or before each rank.")


def _build_distance_figure(metrics: SectionMetrics, result: RankingResult) -> ReportFigure:
    distance_name = "re-ranked" if metrics["reranked"] else metrics["distance"]
    series = {"positive pairs": result.pairs.positive_distances, "negative pairs": result.pairs.negative_distances}
    plot = plot_histograms(series, x_label=f"{distance_name} distance", threshold=metrics.get("threshold"))
    caption = (
        "Pairs of one identity (positive) and of two (negative). Less overlap means fewer verification errors. "
        "A pair with a distance up to the threshold is accepted as one person."
    )
    return ReportFigure("Distance distributions", plot, caption)


def _build_tsne_figure(result: RankingResult) -> ReportFigure | None:
    """Project a sample of the gallery to two dimensions. Returns None if it is too small, or has collapsed."""
    gallery_identities = result.gallery.labels.identities
    identities, image_counts = np.unique_counts(gallery_identities[gallery_identities != DISTRACTOR_IDENTITY])
    min_image_count = min(int(image_counts.max()), MIN_TSNE_IMAGES_PER_IDENTITY)
    index_groups = [
        sample_evenly(np.flatnonzero(gallery_identities == identity), MAX_TSNE_IMAGES_PER_IDENTITY)
        for identity in sample_evenly(identities[image_counts >= min_image_count], MAX_TSNE_IDENTITIES)
    ]

    embeddings = result.gallery.embeddings.read_rows(np.concatenate(index_groups))
    if len(embeddings) < MIN_TSNE_IMAGES or embeddings.std(axis=0).max() < MIN_TSNE_STD:
        return None

    from sklearn.manifold import TSNE  # Slow to import, and most reports have no t-SNE plot.

    tsne = TSNE(
        perplexity=min(MAX_TSNE_PERPLEXITY, len(embeddings) // 4),
        metric=result.metrics["distance"],
        init="random",
        random_state=0,
        max_iter=TSNE_ITERATIONS,
    )
    points = tsne.fit_transform(embeddings)
    group_indices = np.repeat(np.arange(len(index_groups)), [len(group) for group in index_groups])
    caption = (
        f"Gallery embeddings of {len(index_groups)} identities, with one marker style per identity. "
        "Each identity should form one cluster."
    )
    return ReportFigure("t-SNE", plot_scatter(points, group_indices), caption)


def _build_example_sections(result: RankingResult) -> list[ReportSection]:
    descending_order = np.argsort(-result.query_scores.average_precisions, kind="stable")
    upper_half, lower_half = np.array_split(descending_order, 2)

    text = (
        "Sampled from the half of the queries with the highest AP. Each row shows the query, then its nearest gallery "
        "images with their distances. Correct matches are green."
    )
    figures = _build_ranking_figures(result, sample_evenly(upper_half, HIGH_AP_QUERY_COUNT))
    sections = [ReportSection("Queries with high AP", text, wide_figures=figures)]

    if len(lower_half):
        text = "Check these for label errors, poor crops, and conditions that the training data does not cover."
        figures = _build_ranking_figures(result, lower_half[::-1][:LOWEST_AP_QUERY_COUNT].tolist())
        sections.append(ReportSection("Queries with the lowest AP", text, wide_figures=figures))
    return sections


def _build_ranking_figures(result: RankingResult, score_indices: Sequence[int]) -> list[ReportFigure]:
    """Draw the nearest gallery images of the queries at `score_indices` of `result.query_scores`."""
    scores = result.query_scores
    query_indices = scores.query_indices[list(score_indices)]
    distance_rows = result.distances.compute_rows(query_indices)

    figures = []
    for score_index, query_index, distances in zip(score_indices, query_indices, distance_rows, strict=True):
        matches = result.match_index.find_valid_matches(query_index)
        excluded = np.setdiff1d(result.match_index.find_same_identity(query_index), matches)
        distances[excluded] = np.inf
        is_match = np.isin(np.arange(len(distances)), matches)

        order = np.lexsort((is_match, distances))  # As in the metrics, a tied negative ranks first.
        nearest = [index for index in order[:RESULTS_PER_QUERY] if np.isfinite(distances[index])]

        query_source = result.queries.image_sources[query_index]
        image_sources = [query_source, *(result.gallery.image_sources[index] for index in nearest)]
        strip = make_ranking_strip(
            images=[source.load_image() for source in image_sources],
            captions=["query", *(f"{distances[index]:.2f}" for index in nearest)],
            matches=[None, *is_match[nearest].tolist()],
        )
        average_precision = scores.average_precisions[score_index]
        title = f"AP {average_precision:.1%}; first match at rank {scores.first_match_ranks[score_index]:,}"
        figures.append(ReportFigure(title, encode_image_url(strip), str(query_source)))
    return figures
