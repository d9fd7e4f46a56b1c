"""Reading Raven selection tables."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from uwsep.support.csv_files import CsvRow, read_csv_rows
from uwsep.support.errors import InputError
from uwsep.support.text import read_text, unescape_table_cell

BEGIN_TIME, END_TIME = "Begin Time (s)", "End Time (s)"
LOW_FREQUENCY, HIGH_FREQUENCY = "Low Freq (Hz)", "High Freq (Hz)"
FILE_OFFSET, BEGIN_FILE, BEGIN_PATH = "File Offset (s)", "Begin File", "Begin Path"
_NUMBER_COLUMNS = (
    *(BEGIN_TIME, END_TIME, LOW_FREQUENCY, HIGH_FREQUENCY, FILE_OFFSET),
    *("Channel", "Score", "Confidence"),
)
_LABEL_COLUMNS = (
    *("Label", "Annotation", "Species", "Common Name", "Call Type", "Sound Type", "Class"),
    *("Tags", "Tag", "Type", "Call"),
)
_KNOWN_COLUMNS = (
    *("Selection", "View", BEGIN_FILE, BEGIN_PATH, "Verdict", "Stem", "Origin", "Recording Hash"),
    *_NUMBER_COLUMNS,
    *_LABEL_COLUMNS,
)
_THOUSANDS_PATTERN = re.compile(r"[1-9]\d{0,2},\d{3}")


@dataclass(frozen=True, slots=True)
class Box:
    """A region of a recording's spectrogram.

    Attributes:
        begin_s, end_s: Seconds from the start of the audio file in which the box begins.
        low_hz, high_hz: The band. `high_hz` is infinite if the table gives none.
        channel_index: The channel, counted from 0.
    """

    begin_s: float
    end_s: float
    low_hz: float = 0.0
    high_hz: float = math.inf
    channel_index: int = 0


@dataclass(frozen=True, slots=True)
class Selection:
    """One selection on one channel, with the rows of all its views merged.

    Attributes:
        box: Its bounds.
        label: The value in the label column, or "".
        file_name, file_path: `Begin File` and `Begin Path` as written, or "". `file_name` defaults
            to the last component of `file_path`.
        file_start_s: The start of its file within the table's file sequence.
        cells: The text in each column. Numbers in the standard columns have a decimal point.
        line_number: The line of its first row.
    """

    box: Box
    label: str
    file_name: str
    file_path: str
    file_start_s: float
    cells: dict[str, str]
    line_number: int


def read_raven_table(path: Path, label_column: str | None = None) -> list[Selection]:
    """Return the selections of a Raven table, in file order.

    Args:
        path: A table as saved by Raven, or by a spreadsheet as text or CSV.
        label_column: By default, the first of `Label`, `Annotation`, `Species` and other common
            names that has any value.
    """
    header, *rows = _read_rows(path)
    column_names = _parse_header(header, path)
    cells_by_line = {}
    for line_number, cells in rows:
        if any(cells[len(column_names) :]):
            raise InputError(
                f"{path}, line {line_number} has {len(cells)} cells, but the header has "
                f"{len(column_names)}"
            )
        if cells != header.cells:  # Concatenated tables repeat the header.
            cells += [""] * (len(column_names) - len(cells))
            cells_by_line[line_number] = dict(zip(column_names, cells, strict=False))
    _normalise_decimal_commas(cells_by_line, path)
    cells_by_line = _merge_views(cells_by_line)
    label_column = _select_label_column(column_names, cells_by_line.values(), label_column, path)
    selections = [
        _parse_selection(cells, label_column, path, line_number)
        for line_number, cells in cells_by_line.items()
    ]
    if FILE_OFFSET not in column_names:
        _check_times_are_per_file(selections, path)
    return selections


def parse_number(cells: dict[str, str], column: str, path: Path, line_number: int) -> float | None:
    """Return the finite number in `column`, or None if the cell is empty or absent."""
    if not (text := cells.get(column)):
        return None
    try:
        if math.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    raise InputError(f"{path}, line {line_number}: {column} is {text!r}, which is not a number")


def _normalise_name(column_name: str) -> str:
    return re.sub(r"[\W_]", "", column_name).casefold().replace("frequency", "freq")


def _read_rows(path: Path) -> list[CsvRow]:
    """Return the non-blank rows from the header onwards."""
    lines = read_text(path).split("\n")
    header_index = next(
        (
            index
            for index, line in enumerate(lines)
            if _normalise_name(BEGIN_TIME) in _normalise_name(line)
        ),
        None,
    )
    if header_index is None:
        raise InputError(f"{path} is not a Raven selection table: it has no {BEGIN_TIME!r} column")
    lines = lines[header_index:]
    if "\t" in lines[0]:
        # Raven doesn't quote, so a CSV parser would misread an annotation such as `"up" call`.
        rows = [
            CsvRow(line_number, [_unquote_cell(cell.strip()) for cell in line.split("\t")])
            for line_number, line in enumerate(lines, header_index + 1)
        ]
    else:
        rows = read_csv_rows(lines, path, strict=True, first_line_number=header_index + 1)
    for _, cells in rows:
        cells[:] = map(unescape_table_cell, cells)
    return [row for row in rows if any(row.cells)]


def _unquote_cell(cell: str) -> str:
    """Remove the quoting that a spreadsheet adds."""
    if cell.startswith('"') and re.fullmatch(r'"([^"]|"")*"', cell):
        return cell[1:-1].replace('""', '"').strip()
    return cell


def _parse_header(header: CsvRow, path: Path) -> list[str]:
    """Return the column names, with the standard spelling of each known one."""
    standard_names = {_normalise_name(name): name for name in _KNOWN_COLUMNS}
    names = [standard_names.get(_normalise_name(cell), cell) for cell in header.cells]
    for name in (BEGIN_TIME, END_TIME):
        if name not in names:
            raise InputError(f"{path} has no {name!r} column")
    for name in _KNOWN_COLUMNS:
        if names.count(name) > 1:
            raise InputError(f"{path} has {names.count(name)} columns named {name!r}: keep one")
    for name in names:
        if re.fullmatch(r"(low|high)freq(khz)?", _normalise_name(name)):
            raise InputError(
                f"{path} has a column {name!r}: give it in hertz, as {LOW_FREQUENCY!r}"
            )
    return names


def _normalise_decimal_commas(cells_by_line: dict[int, dict[str, str]], path: Path) -> None:
    """Replace the decimal commas that Raven writes in some locales."""
    numbers = [
        (line_number, column, text)
        for line_number, cells in cells_by_line.items()
        for column in _NUMBER_COLUMNS
        if "," in (text := cells.get(column, ""))
    ]
    if numbers and all(_THOUSANDS_PATTERN.fullmatch(text) for *_, text in numbers):
        line_number, column, text = numbers[0]
        raise InputError(
            f"{path}, line {line_number}: the comma in {column} {text!r} may separate decimals or "
            "thousands: write numbers with a decimal point and no thousands separator"
        )
    for line_number, column, text in numbers:
        if "." not in text:
            cells_by_line[line_number][column] = text.replace(",", ".")


def _merge_views(cells_by_line: dict[int, dict[str, str]]) -> dict[int, dict[str, str]]:
    """Merge the rows that Raven writes for each view of a selection, preferring a spectrogram's."""
    key_columns = ("Selection", "Channel", BEGIN_TIME, END_TIME, BEGIN_FILE, BEGIN_PATH)
    first_lines: dict[tuple[str | None, ...], int] = {}
    merged: dict[int, dict[str, str]] = {}
    for line_number, cells in cells_by_line.items():
        first_line = first_lines.setdefault(tuple(map(cells.get, key_columns)), line_number)
        first_cells = cells_by_line[first_line]
        if cells.get("View") == first_cells.get("View"):
            merged[line_number] = cells
            continue
        is_spectrogram = cells["View"].casefold().startswith("spectrogram")
        merged[first_line] = {
            name: cells[name] if cells[name] and (is_spectrogram or not text) else text
            for name, text in merged[first_line].items()
        }
    return merged


def _select_label_column(
    column_names: list[str],
    rows: Iterable[dict[str, str]],
    label_column: str | None,
    path: Path,
) -> str:
    if label_column is None:
        candidates = (name for name in _LABEL_COLUMNS if name in column_names)
        return next((name for name in candidates if any(row[name] for row in rows)), "Label")
    for name in column_names:
        if _normalise_name(name) == _normalise_name(label_column):
            return name
    raise InputError(f"{path} has no column {label_column!r}: it has {', '.join(column_names)}")


def _parse_selection(
    cells: dict[str, str], label_column: str, path: Path, line_number: int
) -> Selection:
    begin_s, end_s, low_hz, high_hz, offset_s, channel = (
        parse_number(cells, column, path, line_number) for column in _NUMBER_COLUMNS[:6]
    )
    problem = None
    if begin_s is None or end_s is None:
        raise InputError(f"{path}, line {line_number}: {BEGIN_TIME} or {END_TIME} is empty")
    if not 0 <= begin_s <= end_s or (offset_s or 0) < 0:
        problem = f"the times {begin_s:g} to {end_s:g} s are negative or reversed"
    elif not 0 <= (low_hz or 0) <= (math.inf if high_hz is None else high_hz):
        problem = f"the frequencies {low_hz} to {high_hz} Hz are negative or reversed"
    elif channel is not None and not (channel >= 1 and channel.is_integer()):
        problem = f"Channel is {channel:g}, but must be an integer counted from 1"
    elif offset_s is None and FILE_OFFSET in cells:
        problem = f"{FILE_OFFSET} is empty"
    if problem:
        raise InputError(f"{path}, line {line_number}: {problem}")
    offset_s = begin_s if offset_s is None else offset_s
    file_path = cells.get(BEGIN_PATH, "")
    return Selection(
        Box(
            offset_s,
            round(offset_s + end_s - begin_s, 9),
            low_hz or 0.0,
            high_hz or math.inf,
            int(channel or 1) - 1,
        ),
        cells.get(label_column, ""),
        cells.get(BEGIN_FILE) or PureWindowsPath(file_path).name,
        file_path,
        round(begin_s - offset_s, 9),
        cells,
        line_number,
    )


def _check_times_are_per_file(selections: list[Selection], path: Path) -> None:
    """Raise unless a table with no `File Offset (s)` is known to count time from each file's start.

    In a file sequence, time continues across files, so the files' time ranges never overlap.
    """
    begin_times: dict[tuple[str, str], list[float]] = {}
    for selection in selections:
        key = selection.file_path, selection.file_name
        begin_times.setdefault(key, []).append(selection.box.begin_s)
    ranges = sorted((min(times), max(times)) for times in begin_times.values())
    if len(ranges) > 1 and all(ranges[i][0] > ranges[i - 1][1] for i in range(1, len(ranges))):
        raise InputError(
            f"{path} covers {len(ranges)} files but has no {FILE_OFFSET!r} column, so its times "
            "may count from each file or from the first: add that measurement in Raven"
        )
