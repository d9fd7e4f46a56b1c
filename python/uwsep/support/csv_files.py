"""CSV parsing with line numbers for error messages."""

import csv
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from uwsep.support.errors import InputError

_DELIMITERS = ",;\t|"


class CsvRow(NamedTuple):
    """The cells of one row, and the number of the line on which the row ends."""

    line_number: int
    cells: list[str]


def read_csv_rows(
    lines: Iterable[str],
    path: Path,
    *,
    delimiter: str | None = None,
    strict: bool = False,
    first_line_number: int = 1,
) -> list[CsvRow]:
    """Parse `lines`, strip the whitespace around each cell, and drop blank rows.

    Args:
        lines: The lines of the file.
        path: The file's path, for error messages.
        delimiter: By default, the most frequent of comma, semicolon, tab and `|` in the first line.
        strict: Whether malformed quoting is an error.
        first_line_number: The line number of `lines[0]` in the file.
    """
    lines = list(lines)
    if delimiter is None:
        # `csv.Sniffer` selects the comma for `path;label (a, b);split`, and fails on one column.
        delimiter = max(_DELIMITERS, key=(lines[0] if lines else "").count)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    try:
        rows = [
            CsvRow(first_line_number - 1 + reader.line_num, [cell.strip() for cell in cells])
            for cells in reader
        ]
    except csv.Error as error:
        raise InputError(f"{path} is not valid CSV: {error}") from error
    return [row for row in rows if any(row.cells)]
