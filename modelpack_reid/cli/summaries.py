"""The text that each command prints to standard output, from its result dictionary."""

import shlex
from collections.abc import Callable, Iterator
from typing import Any

from modelpack_reid.cli.count_summary import format_count_lines
from modelpack_reid.commands.sweep.results import build_results_table
from modelpack_reid.evaluation.summary import format_metrics
from modelpack_reid.hosts import get_current_host
from modelpack_reid.io.outputs import REPORT_FILE

MAX_LISTED_QUERIES = 5

Result = dict[str, Any]


def format_summary(command_name: str, result: Result) -> str:
    """Return the summary of `result`, which the command `command_name` returned."""
    return "\n".join(_LINE_FORMATTERS[command_name](result))


def _format_train_lines(result: Result) -> Iterator[str]:
    if not get_current_host().is_chief:
        yield "Done. The run directory is on the chief."
        return
    if metrics_text := format_metrics(result):
        yield metrics_text
    yield f"The run is in {result['output']}; open its {REPORT_FILE}"


def _format_evaluate_lines(result: Result) -> Iterator[str]:
    yield format_metrics(result)
    yield f"The scores are in {result['output']}"


def _format_export_lines(result: Result) -> Iterator[str]:
    statistic = "on average" if result["quantization"] else "at most"
    yield f"Wrote {result['output']}. It differs from the trained network by {result['difference']:.1g} {statistic}."

    for metric, scores in result["accuracy"].items():
        yield f"  Validation {metric}: {scores['trained']:.2%} as trained, {scores['exported']:.2%} as exported"
    for key in ("threshold", "score_threshold"):
        if result["quantization"] and result[key] is not None:
            yield f"  Recalibrated {key}: {result[key]:.3f}"


def _format_predict_lines(result: Result) -> Iterator[str]:
    line = f"Images: {result['images']:,}"
    if result["skipped"]:
        line += f" ({len(result['skipped']):,} skipped)"
    if result["task"] != "embed":
        class_counts = ", ".join(f"{count:,} {class_name}" for class_name, count in result["classes"].items())
        line += f". Found: {class_counts or 'nothing'}"
    yield line
    yield f"Wrote {', '.join(result['files'])} in {result['output']}"


def _format_search_lines(result: Result) -> Iterator[str]:
    queries = result["queries"]
    for query in queries[:MAX_LISTED_QUERIES]:
        if query["matches"] == 0:
            yield f"{query['path']}: no match; the nearest are"
        else:
            yield f"{query['path']}:"
        for neighbor in query["results"]:
            marker = "match" if neighbor["match"] else ""
            yield f"  {neighbor['rank']:3}  {neighbor['distance']:.3f}  {marker:5}  {neighbor['path']}"

    if result["threshold"] is None:
        yield "The model has no threshold, so no result is marked as a match. Set one with --threshold."
    else:
        matched_count = sum(query["matches"] > 0 for query in queries)
        yield (
            f"{matched_count:,} of {len(queries):,} queries have a match among {result['gallery']:,} images, "
            f"within a {result['distance']} distance of {result['threshold']:.3f}."
        )
    yield f"The results are in {result['output']}"


def _format_inspect_lines(result: Result) -> Iterator[str]:
    for dataset_name, splits in result["datasets"].items():
        yield f"{dataset_name}:"
        for split, counts in splits.items():
            yield f"  {split}: " + ", ".join(f"{count:,} {unit}" for unit, count in counts.items() if count)

    for finding, count in result["findings"].items():
        yield f"{count:,} {finding}."
    if not result["findings"]:
        yield "No problems found."
    if result["refusal"]:
        yield result["refusal"]
    yield f"findings.csv lists each file, and {REPORT_FILE} has the previews, in {result['output']}"


def _format_clean_lines(result: Result) -> Iterator[str]:
    yield f"Kept {result['kept']:,} of {result['checked']:,} training crops, {result['cropped']:,} of them re-cropped."
    for reason, count in result["dropped"].items():
        yield f"  dropped {count:,}: {reason}"
    yield f"The new dataset is {result['output']}; its {REPORT_FILE} shows what was dropped"


def _format_synthesize_lines(result: Result) -> Iterator[str]:
    yield f"Generated {result['generated']:,} images of {result['identities']:,} identities."
    yield f"The new dataset is {result['output']}; its {REPORT_FILE} shows samples"


def _format_sweep_lines(result: Result) -> Iterator[str]:
    table = build_results_table(result["trials"])
    rows = [[str(cell) for cell in row] for row in (table.header, *table.rows)]
    column_widths = [max(map(len, column)) for column in zip(*rows, strict=True)]

    yield "On the validation split:"
    for row in rows:
        yield "  ".join(cell.rjust(width) for cell, width in zip(row, column_widths, strict=True))

    best_run = result["trials"][0]["run"]
    yield f"The sweep is in {result['output']}. To test and export the best trial:"
    yield f"  modelpack-reid train --resume --output={shlex.quote(best_run)}"


_LINE_FORMATTERS: dict[str, Callable[[Result], Iterator[str]]] = {
    "train": _format_train_lines,
    "evaluate": _format_evaluate_lines,
    "export": _format_export_lines,
    "predict": _format_predict_lines,
    "search": _format_search_lines,
    "count": format_count_lines,
    "inspect": _format_inspect_lines,
    "clean": _format_clean_lines,
    "synthesize": _format_synthesize_lines,
    "sweep": _format_sweep_lines,
}
