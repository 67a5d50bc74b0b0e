"""Reading of a command's output files, and printing of benchmark results."""

import json
from pathlib import Path
from typing import Any

from benchmarks.harness.processes import run_command

HEADLINE_METRICS = {"reid": ("rank1", "map"), "detection": ("ap", "ap50"), "classification": ("accuracy",)}
"""The reported keys of each section of metrics.json."""


def print_result(label: str, /, **values: object) -> None:
    """Print `label` and the `values` as one line of JSON, with floats rounded to six decimals."""
    rounded_values = {name: round(value, 6) if isinstance(value, float) else value for name, value in values.items()}
    print(label, json.dumps(rounded_values), flush=True)


def read_metrics(output_directory: Path) -> dict[str, Any]:
    """Return the content of the metrics.json in `output_directory`."""
    return json.loads((output_directory / "metrics.json").read_text())


def read_summary(output_directory: Path) -> dict[str, Any]:
    """Return the content of the summary.json in `output_directory`."""
    return json.loads((output_directory / "summary.json").read_text())


def get_headline_metrics(metrics: dict[str, Any]) -> dict[str, float]:
    """Return the `HEADLINE_METRICS` of the sections that `metrics` has."""
    return {
        name: metrics[section][name]
        for section, names in HEADLINE_METRICS.items()
        if section in metrics
        for name in names
    }


def run_and_print_metrics(output_directory: Path, *arguments: str) -> None:
    """Run `train` or `evaluate`, unless `output_directory` already has its metrics, and print the headline metrics."""
    resource_usage = {}
    if not (output_directory / "metrics.json").exists():
        process = run_command(*arguments, f"--output={output_directory}")
        resource_usage = {"process_seconds": process.seconds, "peak_gb": process.peak_gb}

    metrics = read_metrics(output_directory)
    print_result(
        output_directory.name,
        **get_headline_metrics(metrics),
        split=metrics["split"],
        train_seconds=metrics.get("train_seconds"),
        **resource_usage,
    )
