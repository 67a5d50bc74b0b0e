"""The training curves of a report."""

from collections.abc import Mapping

from modelpack_reid.losses.terms import LOSS_TERMS
from modelpack_reid.reports.pages import ReportFigure, ReportSection
from modelpack_reid.reports.plots import plot_lines
from modelpack_reid.training.history import VALIDATION_METRIC_LABELS, Rows

LOSS_LABELS = {"loss": "total", **{term.name: term.name for term in LOSS_TERMS}}
DISTANCE_LABELS = {"positive_distance": "positive", "negative_distance": "negative"}
LEARNING_RATE_LABELS = {"learning_rate": "learning rate"}


def build_training_section(epoch_rows: Rows, step_rows: Rows) -> ReportSection:
    """Plot the rows of history.csv, which must not be empty, and those of steps.csv, which may be."""
    step_rows = step_rows or epoch_rows
    figures = []

    if plot := _plot_columns(step_rows, LOSS_LABELS):
        caption = "The weighted total and each unweighted term. All should decrease."
        figures.append(ReportFigure("Losses", plot, caption))

    if plot := _plot_columns(epoch_rows, VALIDATION_METRIC_LABELS, x_column="epoch", is_y_percent=True):
        labels = ", ".join(label for column, label in VALIDATION_METRIC_LABELS.items() if column in epoch_rows[-1])
        caption = "Measured on held-out data. The weights of the best epoch are kept."
        figures.append(ReportFigure(f"Validation {labels}", plot, caption))

    if plot := _plot_columns(step_rows, DISTANCE_LABELS):
        caption = "Mean distances within an identity (positive) and between identities (negative). They should diverge."
        figures.append(ReportFigure("Training distances", plot, caption))

    if plot := _plot_columns(step_rows, LEARNING_RATE_LABELS):
        figures.append(ReportFigure("Learning rate", plot))
    return ReportSection("Training", plots=figures)


def _plot_columns(
    rows: Rows, column_labels: Mapping[str, str], *, x_column: str = "step", is_y_percent: bool = False
) -> str | None:
    """Plot one line for each of the columns that has values in `rows`. Returns None if none has."""
    series = {}
    for column, label in column_labels.items():
        rows_with_value = [row for row in rows if column in row]
        if rows_with_value:
            x_values = [int(row.get(x_column, 0)) for row in rows_with_value]
            y_values = [row[column] for row in rows_with_value]
            series[label] = (x_values, y_values)

    if not series:
        return None
    return plot_lines(series, x_label=x_column, is_y_percent=is_y_percent)
