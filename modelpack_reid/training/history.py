"""The columns of history.csv and steps.csv, and functions that read, write and format their rows."""

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from modelpack_reid.io.writers import write_text
from modelpack_reid.losses.terms import LOSS_TERMS

HISTORY_FILE = "history.csv"
STEPS_FILE = "steps.csv"

VALIDATION_METRIC_LABELS = {"validation_map": "mAP", "validation_ap": "AP", "validation_accuracy": "accuracy"}
"""The columns whose mean selects the best weights, with their display names."""

_COLUMN_FORMATS = {
    "loss": "loss {:.3f}",
    **{term.name: term.name + " {:.3f}" for term in LOSS_TERMS},
    "positive_distance": "positive {:.2f}",
    "negative_distance": "negative {:.2f}",
    "images_a_second": "{:.0f} images/s",
    "input_wait": "input wait {:.1%}",
    "validation_map": "validation mAP {:.1%}",
    "validation_rank1": "Rank-1 {:.1%}",
    "validation_ap": "validation AP {:.1%}",
    "validation_ap50": "AP50 {:.1%}",
    "validation_accuracy": "validation accuracy {:.1%}",
}
"""The format of each column that a status line shows, in display order."""

Rows = Sequence[Mapping[str, float]]


def read_rows(path: Path) -> Rows:
    """Read history.csv or steps.csv, omitting empty cells. A missing file has no rows.

    Raises:
        ValueError: If a cell is not a number, or a row has no `step` or `loss`.
    """
    if not path.is_file():
        return []
    reader = csv.DictReader(path.read_text("utf-8-sig").splitlines())
    rows = [{column: float(cell) for column, cell in row.items() if column and cell} for row in reader]
    if not all(row.keys() >= {"step", "loss"} for row in rows):
        raise ValueError(f"{path}: expected a step and a loss in every row")
    return rows


def write_rows(path: Path, rows: Rows) -> None:
    """Write `rows` atomically as CSV, with the columns in the order of their first occurrence."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows({column: f"{value:.7g}" for column, value in row.items()} for row in rows)
    write_text(path, text.getvalue())


def select_validation_columns(sections: Mapping[str, Mapping[str, Any]]) -> dict[str, float]:
    """Return the validation columns of history.csv from the evaluators' metrics, which are keyed by section."""
    metrics = {f"validation_{name}": value for section in sections.values() for name, value in section.items()}
    return {column: metrics[column] for column in _COLUMN_FORMATS if column in metrics}


def compute_validation_score(row: Mapping[str, float]) -> float | None:
    """Return the mean of a row's validation mAP, AP and accuracy, or None if it has none of them."""
    scores = [row[column] for column in VALIDATION_METRIC_LABELS if column in row]
    if not scores:
        return None
    return sum(scores) / len(scores)


def format_history_row(row: Mapping[str, float]) -> str:
    """Format the main columns of a complete or partial row as one status line."""
    return "  ".join(template.format(row[column]) for column, template in _COLUMN_FORMATS.items() if column in row)
