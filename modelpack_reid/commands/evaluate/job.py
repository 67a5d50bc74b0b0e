"""The `evaluate` job, which computes the metrics and writes metrics.json and report.html."""

import logging
from pathlib import Path
from typing import Any

from modelpack_reid.commands.evaluate.settings import EvaluateSettings
from modelpack_reid.dependencies import find_missing_modules
from modelpack_reid.evaluation.embeddings import read_embedding_sets
from modelpack_reid.evaluation.evaluator import ScoringOptions
from modelpack_reid.evaluation.loading import open_evaluation_datasets
from modelpack_reid.evaluation.ranking import evaluate_ranking
from modelpack_reid.evaluation.selection import select_samples
from modelpack_reid.evaluation.suite import METRICS_FILE, EvaluationResults
from modelpack_reid.inference.model import Model
from modelpack_reid.io.outputs import REPORT_FILE, lock_output_directory, require_empty_directory, stage_outputs
from modelpack_reid.io.writers import write_json
from modelpack_reid.vision.embeddings import COSINE

logger = logging.getLogger(__name__)

EMBEDDINGS_SPLIT = "embeddings"
"""The value of `split` in metrics.json for `--embeddings`."""
REPORT_MODULES = ("jinja2", "matplotlib", "sklearn")
"""The report needs these, but an install on an edge device may omit them."""


def run_evaluation(settings: EvaluateSettings) -> dict[str, Any]:
    """Evaluate, write the output files, and return the content of metrics.json with `output`.

    The output directory may contain other files, but neither metrics.json nor report.html.
    """
    output_directory = settings.output
    assert output_directory is not None
    for file_name in (METRICS_FILE, REPORT_FILE):
        require_empty_directory(output_directory / file_name)

    if settings.embeddings:
        results = _evaluate_embeddings(settings.embeddings, settings.distance or COSINE, use_reranking=settings.rerank)
        subtitle = str(settings.embeddings)
        run_directory = None
    else:
        model = settings.load_model()
        results = _evaluate_model(model, settings)
        subtitle = f"{settings.model} on {', '.join(settings.dataset)}"
        run_directory = model.path

    with (
        lock_output_directory(output_directory, require_empty=False),
        stage_outputs(output_directory) as staging_directory,
    ):
        require_empty_directory(output_directory / METRICS_FILE)  # Another process may have finished meanwhile.
        write_json(staging_directory / METRICS_FILE, results.metrics)
        _write_report(staging_directory, subtitle, run_directory, results)
    return results.metrics | {"output": str(output_directory)}


def _evaluate_embeddings(path: Path, metric: str, *, use_reranking: bool) -> EvaluationResults:
    queries, gallery = read_embedding_sets(path)
    result = evaluate_ranking(queries, gallery, metric, use_reranking=use_reranking)
    metrics = {"reid": result.metrics | {"split": EMBEDDINGS_SPLIT}, "split": EMBEDDINGS_SPLIT}
    return EvaluationResults(metrics, details={"reid": result})


def _evaluate_model(model: Model, settings: EvaluateSettings) -> EvaluationResults:
    datasets = open_evaluation_datasets(
        model.card, settings.dataset, classes=settings.classes, name_patterns=settings.name_pattern
    )
    selection = select_samples(model.card, datasets)

    options = ScoringOptions(settings.distance, use_flip_average=settings.flip_average, use_reranking=settings.rerank)
    results = selection.create_suite(model.card).evaluate(model, options)
    return EvaluationResults(results.metrics | {"left_out": selection.excluded_counts}, results.details)


def _write_report(
    output_directory: Path, subtitle: str, run_directory: Path | None, results: EvaluationResults
) -> None:
    if missing_modules := find_missing_modules(REPORT_MODULES):
        logger.info("Skipping %s, because %s is not installed.", REPORT_FILE, missing_modules[0])
        return

    from modelpack_reid.reports.run import write_run_report

    write_run_report(output_directory, subtitle, run_directory=run_directory, results=results)
