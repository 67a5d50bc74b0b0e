"""CSV tables with a header, tolerant of title lines, other delimiters and alternative column names."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from modelpack_reid.errors import UserError
from modelpack_reid.io.files import File

DELIMITERS = ",;\t|"
MAX_HEADER_LINE_NUMBER = 50


class CsvRow(NamedTuple):
    """A data row: its file and line number for error messages, and its stripped cells by column name."""

    location: str
    cells: dict[str, str]


@dataclass(frozen=True)
class CsvTable:
    """A CSV file whose header has been located.

    Attributes:
        file: The source file.
        text: Its decoded content.
        preamble_line_count: Number of lines before the header.
        delimiter: The character between cells.
        column_indices: Index of each recognised column, by canonical name.
        column_count: Number of cells in the header, recognised or not.
    """

    file: File
    text: str
    preamble_line_count: int
    delimiter: str
    column_indices: dict[str, int]
    column_count: int

    def iterate_rows(self) -> Iterator[CsvRow]:
        """Yield the data rows, skipping blank rows and repeats of the header. Missing trailing cells are empty.

        Raises:
            UserError: If a row has more cells than the header, or is not valid CSV.
        """
        lines = islice(io.StringIO(self.text, newline=""), self.preamble_line_count, None)
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True)

        def get_location() -> str:
            return f"{self.file}, line {self.preamble_line_count + reader.line_num}"

        try:
            header = [cell.strip() for cell in next(reader)]
            for raw_cells in reader:
                cells = [cell.strip() for cell in raw_cells]
                if any(cells[self.column_count :]):
                    raise UserError(
                        f"{get_location()} has more cells than the header's {self.column_count}. "
                        f"Quote values that contain {self.delimiter!r}."
                    )
                if any(cells) and cells != header:
                    cells += [""] * self.column_count
                    yield CsvRow(get_location(), {name: cells[index] for name, index in self.column_indices.items()})
        except csv.Error as error:
            raise UserError(f"{get_location()}: {error}. Check the quoting.") from error


def find_csv_table(
    file: File, column_aliases: Mapping[str, Sequence[str]], required_columns: Sequence[str]
) -> CsvTable | None:
    """Search the first lines of `file` for a header, and return the table; None if there is no such header.

    Args:
        file: A CSV file with any of `DELIMITERS`.
        column_aliases: For each canonical column name, the accepted header cells in order of preference, in the
            form that `normalize_column_name` returns.
        required_columns: The canonical names that the header must contain.
    """
    text = file.read_text()
    for line_index, line in enumerate(islice(io.StringIO(text, newline=""), MAX_HEADER_LINE_NUMBER)):
        for delimiter in DELIMITERS:
            header = [normalize_column_name(cell) for cell in line.split(delimiter)]
            column_indices = find_column_indices(header, column_aliases)
            if all(column in column_indices for column in required_columns):
                return CsvTable(
                    file=file,
                    text=text,
                    preamble_line_count=line_index,
                    delimiter=delimiter,
                    column_indices=column_indices,
                    column_count=len(header),
                )
    return None


def normalize_column_name(cell: str) -> str:
    """Return a header cell in lower case, without whitespace or punctuation."""
    return re.sub(r"[\W_]", "", cell.lower())


def find_column_indices(header: Sequence[str], column_aliases: Mapping[str, Sequence[str]]) -> dict[str, int]:
    """Return, for each column that `header` contains, the index of its most preferred alias."""
    column_indices = {}
    for column, aliases in column_aliases.items():
        alias = next((alias for alias in aliases if alias in header), None)
        if alias is not None:
            column_indices[column] = header.index(alias)
    return column_indices
