"""Parsing of MOT text files into numeric rows, as MOTChallenge, pandas and spreadsheets write them."""

import logging
import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from modelpack_reid.errors import UserError
from modelpack_reid.io.class_names import is_person_class
from modelpack_reid.io.delimited import MIN_CELL_COUNT, split_cells
from modelpack_reid.io.files import File
from modelpack_reid.io.mot_header import MotHeader, parse_mot_header

logger = logging.getLogger(__name__)

ROW_SYNTAX = "FRAME,ID,LEFT,TOP,WIDTH,HEIGHT[,CONFIDENCE,CLASS,VISIBILITY]"
MIN_COLUMN_COUNT = 6
MAX_COLUMN_COUNT = 10

_AMBIGUOUS_NUMBER = re.compile(r"-?[1-9]\d{0,2}[,.]\d{3}")
"""A number such as `1,200`, whose mark may be a thousands separator or a decimal mark."""
_FINAL_MARK = re.compile(r"[,.](?=\d*$)")

NumericRow = tuple[float, ...]


class _DataLine(NamedTuple):
    line_number: int
    text: str
    cells: list[str]


def read_numeric_rows(file: File) -> list[NumericRow]:
    """Return the distinct rows of `file` in MOTChallenge's column order, sorted by frame.

    Columns are read by name if the file has a header. A missing id is -1.

    Raises:
        UserError: If a row is malformed, or the meaning of the columns is ambiguous.
    """
    header, lines = _split_header_and_data(file)
    _check_column_counts(file, lines, header)

    if header and not header.is_standard:
        lines = _select_columns(file, lines, header)
        return sorted({header.convert_row(row) for row in _parse_numbers(file, lines)})

    if header and header.has_index_column:
        lines = [line._replace(cells=line.cells[1:]) for line in lines]
    rows = _parse_numbers(file, lines)

    if not header and _has_index_column(rows):
        raise UserError(
            f"{file}: the first column looks like a row index, and there is no header to confirm it. Remove that "
            "column, or add a header such as index,frame,id,left,top,width,height,conf."
        )
    for line in lines:
        if not MIN_COLUMN_COUNT <= len(line.cells) <= MAX_COLUMN_COUNT:
            raise _make_row_error(file, line)
    return sorted(set(rows))


def _make_row_error(file: File, line: _DataLine) -> UserError:
    return UserError(f"{file}, line {line.line_number}: expected {ROW_SYNTAX}, but found {line.text[:80]!r}.")


def _split_header_and_data(file: File) -> tuple[MotHeader | None, list[_DataLine]]:
    """Return the header and the data lines. Titles, units, comments and repeats of the header are skipped."""
    headers = []
    preamble_texts = set()
    lines: list[_DataLine] = []
    for line_number, text in enumerate(file.read_text().splitlines(), 1):
        cells = split_cells(text)
        if not lines and not _is_data_line(cells):
            headers.append(parse_mot_header(text))
            preamble_texts.add(text)
        elif cells and text not in preamble_texts:
            lines.append(_DataLine(line_number, text, cells))

    best_header = max(filter(None, headers), key=lambda header: len(header.column_indices), default=None)
    return best_header, lines


def _is_data_line(cells: list[str]) -> bool:
    if cells == [str(index) for index in range(len(cells))]:  # pandas' default column names, or a blank line.
        return False

    starts_with_integer = cells[0].isdigit()
    if starts_with_integer and len(cells) >= MIN_COLUMN_COUNT:
        return True

    numeric_count = sum(bool(re.match(r"[-+.]?\d", cell)) for cell in cells)
    is_mostly_numeric = 2 * numeric_count > len(cells)
    return is_mostly_numeric and (starts_with_integer or numeric_count >= MIN_CELL_COUNT)


def _check_column_counts(file: File, lines: list[_DataLine], header: MotHeader | None) -> None:
    """Raise `UserError` for an extra or missing delimiter, which would shift the values after it."""
    if not lines:
        return

    [(expected_count, _)] = Counter(len(line.cells) for line in lines).most_common(1)
    if header and not header.is_standard and expected_count > header.column_count:
        raise UserError(
            f"{file}: the rows have {expected_count} columns, but the header names {header.column_count}. "
            "Name each column."
        )

    for line in lines:
        column_count = len(line.cells)
        ends_with_empty_cell = column_count < expected_count and line.text.endswith((",", ";", "\t"))
        if column_count != expected_count and not ends_with_empty_cell:
            raise UserError(
                f"{_make_row_error(file, line)} It has {column_count} columns, but other rows have {expected_count}."
            )


def _select_columns(file: File, lines: list[_DataLine], header: MotHeader) -> list[_DataLine]:
    """Keep the cells of the recognised columns. If classes are given by name, keep only the rows of people."""
    if missing_columns := header.get_missing_columns():
        raise UserError(
            f"{file}: the header has no column for {', or for '.join(missing_columns)}. "
            "Name the columns like frame,id,left,top,width,height,conf or frame,id,x1,y1,x2,y2,conf."
        )

    last_index = max(header.column_indices.values())
    selected_lines = []
    for line in lines:
        if len(line.cells) <= last_index:
            raise _make_row_error(file, line)

        cells = {column: line.cells[index] for column, index in header.column_indices.items()}
        has_class_name = cells.get("class", "")[:1].isalpha()
        if has_class_name:
            if not is_person_class(cells["class"]):
                continue
            cells["class"] = "1"  # MOTChallenge's pedestrian class.
        selected_lines.append(line._replace(cells=list(cells.values())))

    if skipped_count := len(lines) - len(selected_lines):
        logger.warning(f"{skipped_count:,} rows of {file} have a class other than person, and are skipped.")
    return selected_lines


def _parse_numbers(file: File, lines: list[_DataLine]) -> list[NumericRow]:
    rows = []
    for line in _normalize_decimal_marks(file, lines):
        try:
            row = tuple(map(float, line.cells))
        except ValueError as error:
            raise _make_row_error(file, line) from error

        if not math.isfinite(sum(row)):
            raise _make_row_error(file, line)
        rows.append(row)
    return rows


def _normalize_decimal_marks(file: File, lines: list[_DataLine]) -> list[_DataLine]:
    """Rewrite each number with a decimal point and no thousands separator.

    The unambiguous numbers of the file determine the meaning of `1,200` and `1.200`.
    """
    if not any("," in "".join(line.cells) for line in lines):
        return lines

    unambiguous_cells = {cell for line in lines for cell in line.cells if not _AMBIGUOUS_NUMBER.fullmatch(cell)}
    decimal_marks = {match[0] for match in map(_FINAL_MARK.search, unambiguous_cells) if match}

    def normalize_cell(cell: str, line_number: int) -> str:
        if not _AMBIGUOUS_NUMBER.fullmatch(cell):
            decimal_mark = "," if cell.rfind(",") > cell.rfind(".") else "."
        elif len(decimal_marks) == 1:
            [decimal_mark] = decimal_marks
        else:
            raise UserError(
                f"{file}, line {line_number}: {cell!r} may have a thousands separator or a decimal mark. "
                "Save the numbers with a decimal point and no thousands separator."
            )

        thousands_separator = "." if decimal_mark == "," else ","
        return cell.replace(thousands_separator, "").replace(",", ".")

    return [line._replace(cells=[normalize_cell(cell, line.line_number) for cell in line.cells]) for line in lines]


def _has_index_column(rows: Sequence[NumericRow]) -> bool:
    """Return whether the first column is unique, and the next two look like the frame number and the track id."""
    if len(rows) < 2 or min(map(len, rows)) <= MIN_COLUMN_COUNT:
        return False

    row_indices = {row[0] for row in rows}
    if len(row_indices) < len(rows):
        return False

    keys = {(frame_number, track_id) for _, frame_number, track_id, *_ in rows}
    frame_numbers = {frame_number for frame_number, _ in keys}
    track_ids = {track_id for _, track_id in keys}
    if min(frame_numbers) < 0 or not all(value.is_integer() for value in frame_numbers | track_ids):
        return False
    if track_ids == {-1} or len(rows[0]) > MAX_COLUMN_COUNT:
        return True

    has_unique_keys = len(keys) == len(rows) and len(frame_numbers) > 1
    has_repeated_ids = len(track_ids) < len(rows)
    return has_unique_keys and has_repeated_ids and (len(frame_numbers) >= len(track_ids) or min(row_indices) == 0)
