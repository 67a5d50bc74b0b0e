"""The report.html of a sweep."""

import math
from collections.abc import Sequence
from pathlib import Path

from modelpack_reid.commands.sweep.results import TrialRecord, build_results_table, rank_trials
from modelpack_reid.io.outputs import REPORT_FILE
from modelpack_reid.reports.pages import ReportFigure, ReportSection, ReportTable, write_sections_page
from modelpack_reid.reports.plots import plot_lines


def write_sweep_report(output_directory: Path, trials: Sequence[TrialRecord], *, is_live: bool) -> None:
    """Write the ranking and a plot of `trials`, which are in grid order. `is_live` means that more will follow."""
    table = build_results_table(rank_trials(trials))
    figure = ReportFigure(
        "Validation score", _plot_scores(trials), "mAP, AP or accuracy; for a joint model, the mean of mAP and AP."
    )
    section = ReportSection(
        "Ranking",
        "Each trial's best epoch on the validation split. The test split is not used. "
        "A difference of about one point may be noise.",
        tables=[ReportTable(table.header, table.rows)],
        plots=[figure],
    )
    failures = [f"{Path(trial['run']).name} failed: {trial['error']}" for trial in trials if "error" in trial]
    write_sections_page(
        output_directory / REPORT_FILE, "Sweep", str(output_directory), [section], warnings=failures, is_live=is_live
    )


def _plot_scores(trials: Sequence[TrialRecord]) -> str:
    """Plot the score against the first swept flag, with one line per combination of the other flags."""
    x_flag, *other_flags = trials[0]["flags"]
    series: dict[str, tuple[list[str], list[float]]] = {}
    for trial in trials:
        label = ", ".join(f"{flag_name}={trial['flags'][flag_name]}" for flag_name in other_flags)
        x_values, scores = series.setdefault(label, ([], []))
        x_values.append(trial["flags"][x_flag])
        scores.append(trial.get("score", math.nan))
    return plot_lines(series, x_label=x_flag, is_y_percent=True)
