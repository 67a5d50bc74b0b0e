"""Ranking of a sweep's trials, as a table and as results.csv."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from modelpack_reid.io.outputs import write_atomically
from modelpack_reid.io.writers import open_csv_writer
from modelpack_reid.training.history import VALIDATION_METRIC_LABELS

RESULTS_FILE = "results.csv"
SCORE_LABELS = {"validation_rank1": "Rank-1", "validation_ap50": "AP50", **VALIDATION_METRIC_LABELS}
"""The columns of history.csv that a trial's result includes, with their display names."""

TrialRecord = Mapping[str, Any]
"""The swept `flags` of a trial and its `run` directory, with the content of its trial.json or an `error`."""


class ResultsTable(NamedTuple):
    """The ranking, formatted for display."""

    header: list[str]
    rows: list[list[str]]


def rank_trials(trials: Sequence[TrialRecord]) -> list[TrialRecord]:
    """Sort `trials` by descending score, with the failed ones last."""
    return sorted(trials, key=lambda trial: trial.get("score", -1), reverse=True)


def build_results_table(trials: Sequence[TrialRecord]) -> ResultsTable:
    """Format ranked `trials`, one per row."""
    score_columns = _list_score_columns(trials)
    header = ["rank", *trials[0]["flags"], *(SCORE_LABELS[column] for column in score_columns), "epoch", "seconds"]

    rows = []
    for rank, trial in enumerate(trials, start=1):
        if "error" in trial:
            row = ["failed", *trial["flags"].values()]
            row += [""] * (len(header) - len(row))
        else:
            scores = [f"{trial[column]:.2%}" if column in trial else "" for column in score_columns]
            row = [str(rank), *trial["flags"].values(), *scores, str(trial["best_epoch"]), f"{trial['seconds']:.0f}"]
        rows.append(row)
    return ResultsTable(header, rows)


def write_results_csv(output_directory: Path, trials: Sequence[TrialRecord]) -> None:
    """Write ranked `trials` to results.csv, atomically."""
    result_columns = ["score", *_list_score_columns(trials), "best_epoch", "seconds", "run", "error"]
    header = ["rank", *trials[0]["flags"], *result_columns]
    with write_atomically(output_directory / RESULTS_FILE) as path, open_csv_writer(path, header) as write_row:
        for rank, trial in enumerate(trials, start=1):
            rank_cell = "" if "error" in trial else rank
            write_row([rank_cell, *trial["flags"].values(), *(trial.get(column, "") for column in result_columns)])


def _list_score_columns(trials: Sequence[TrialRecord]) -> list[str]:
    return [column for column in SCORE_LABELS if any(column in trial for trial in trials)]
