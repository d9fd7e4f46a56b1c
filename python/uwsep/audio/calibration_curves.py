"""Frequency-dependent calibration, from a CSV table of frequency and decibels."""

import math
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from uwsep.audio.reading import PathLike, check_file_exists
from uwsep.support.checks import validate_positive_number
from uwsep.support.csv_files import CsvRow, read_csv_rows
from uwsep.support.errors import InputError
from uwsep.support.text import read_text

_MAX_FILE_BYTES = 1 << 24
# The three kinds of curve have disjoint ranges, so the values identify the kind.
_MAX_RELATIVE_DB = 80
_MAX_ABSOLUTE_DB = 400
# Semicolons and tabs take precedence, since such files may have decimal commas.
_DELIMITERS = ";\t|, "
_FREQUENCY_PATTERN = re.compile(r"freq|(?<![a-z])k?hz", re.IGNORECASE)
_LEVEL_PATTERN = re.compile(r"sens|response|full.?scale|end.to.end|(?<![a-z])db", re.IGNORECASE)
_GROUPED_THOUSANDS_PATTERN = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


@dataclass(frozen=True)
class CalibrationCurve:
    """A level in dB at each frequency, interpolated linearly and held flat outside its range.

    Attributes:
        frequencies_hz: Increasing.
        offsets_db: Added to a level in dB re full scale, with any `full_scale_db`, these give
            dB re 1 µPa.
    """

    frequencies_hz: tuple[float, ...]
    offsets_db: tuple[float, ...]

    def get_offsets_db(self, frequencies_hz: ArrayLike) -> np.ndarray:
        """Return the offset at each of `frequencies_hz`."""
        return np.interp(np.asarray(frequencies_hz, float), self.frequencies_hz, self.offsets_db)


def load_calibration_curve(
    calibration: PathLike | None, peak_volts: float | None, *, has_full_scale_db: bool
) -> CalibrationCurve | None:
    """Read the CSV file `calibration`, and check it against the other calibration arguments.

    The table has a hydrophone's sensitivity in dB re 1 V/µPa, which needs `peak_volts`; or the
    full scale in dB re 1 µPa; or a response relative to 0 dB, which needs `full_scale_db`.
    """
    if calibration is None:
        if peak_volts is not None:
            raise InputError(f"peak_volts is {peak_volts}, but there is no calibration curve")
        return None
    path = Path(calibration).expanduser()
    frequencies_hz, levels_db = _read_table(path)
    magnitudes_db = np.abs(levels_db)
    is_relative = magnitudes_db.max() < _MAX_RELATIVE_DB
    is_absolute = _MAX_RELATIVE_DB <= magnitudes_db.min() <= magnitudes_db.max() < _MAX_ABSOLUTE_DB
    if not (is_relative or (is_absolute and np.ptp(np.sign(levels_db)) == 0)):
        raise InputError(
            f"{path} has values from {levels_db.min():g} to {levels_db.max():g} dB: expected "
            "sensitivities such as -177, full scales such as 177, or a response near 0"
        )
    is_sensitivity = is_absolute and levels_db[0] < 0
    if is_relative and not has_full_scale_db:
        raise InputError(f"{path} is a response relative to 0 dB, so it needs full_scale_db")
    if is_absolute and has_full_scale_db:
        raise InputError(
            f"{path} is an absolute calibration, so omit full_scale_db"
            + (", and give peak_volts" if is_sensitivity and peak_volts is None else "")
        )
    if is_sensitivity and peak_volts is None:
        raise InputError(
            f"{path} has sensitivities, so it needs peak_volts: the converter's peak voltage "
            "divided by the gain, or 1 for an end-to-end sensitivity"
        )
    if not is_sensitivity and peak_volts is not None:
        raise InputError(f"{path} has no sensitivities in dB re 1 V/µPa, so omit peak_volts")
    if is_sensitivity:
        levels_db = 20 * math.log10(validate_positive_number(peak_volts, "peak_volts")) - levels_db
    elif is_relative:
        levels_db = -levels_db
    return CalibrationCurve(tuple(frequencies_hz.tolist()), tuple(levels_db.tolist()))


def _read_table(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the frequencies in Hz, in increasing order, and the level at each."""
    check_file_exists(path)
    if path.suffix.lower() in (".xlsx", ".xls", ".nc"):
        raise InputError(f"{path} is not CSV: save its frequencies and levels as CSV")
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise InputError(f"{path} is above the limit of 16 MiB for a calibration file")
    lines = read_text(path).splitlines()
    for delimiter in _DELIMITERS:
        rows = read_csv_rows(lines, path, delimiter=delimiter)
        if (first_index := _find_first_data_row(rows)) is not None:
            break
    else:
        raise InputError(f"{path} must have a column of frequency in Hz and a column of dB")

    # A preceding row with one number in those columns is damaged data, and not a header.
    numeric_columns = set(_find_numeric_columns(rows[first_index]))
    while first_index and numeric_columns & set(_find_numeric_columns(rows[first_index - 1])):
        if rows[first_index - 1].cells[0].startswith("#") or delimiter == " ":
            break
        first_index -= 1
    header = rows[first_index - 1].cells if first_index else []
    is_kilohertz = "khz" in "".join(header).lower()
    if delimiter == " ":  # Names may contain spaces, so they don't identify columns.
        header = []
    data_rows = [
        row
        for row in rows[first_index:]
        if row.cells != header and not row.cells[0].startswith("#")
    ]
    columns = _select_columns(header, max(data_rows, key=_count_numbers), path)
    table = np.array([[_parse_cell(row, column, path) for column in columns] for row in data_rows])
    if is_kilohertz and "khz" in (header[columns[0] :] or ["khz"])[0].lower():
        table[:, 0] *= 1000
    _check_thousands_separators(data_rows, columns[0], table[:, 0], path)
    frequencies_hz, levels_db = np.unique(table, axis=0).T
    if frequencies_hz[0] < 0:
        raise InputError(f"{path} has the frequency {frequencies_hz[0]:g}, which is negative")
    if len(repeated_hz := frequencies_hz[1:][np.diff(frequencies_hz) == 0]):
        raise InputError(f"{path} has several levels at {repeated_hz[0]:g} Hz")
    return frequencies_hz, levels_db


def _find_first_data_row(rows: list[CsvRow]) -> int | None:
    """Return the index of the first row that has two numbers, after any title and header."""
    indices = (index for index, row in enumerate(rows) if len(_find_numeric_columns(row)) >= 2)
    return next((index for index in indices if not rows[index].cells[0].startswith("#")), None)


def _find_numeric_columns(row: CsvRow) -> list[int]:
    return [index for index, cell in enumerate(row.cells) if math.isfinite(_parse_number(cell))]


def _count_numbers(row: CsvRow) -> int:
    return len(_find_numeric_columns(row))


def _select_columns(header: list[str], row: CsvRow, path: Path) -> list[int]:
    """Return the columns of frequency and level: by name, or else the only two numeric ones."""
    numeric_columns = _find_numeric_columns(row)
    names = {index: header[index] for index in numeric_columns if index < len(header)}
    frequency_columns = [index for index, name in names.items() if _FREQUENCY_PATTERN.search(name)]
    level_columns = [index for index, name in names.items() if _LEVEL_PATTERN.search(name)]
    frequency_columns = [index for index in frequency_columns if index not in level_columns]
    if len(frequency_columns) == len(level_columns) == 1:
        return frequency_columns + level_columns
    if len(numeric_columns) != 2:
        raise InputError(
            f"{path}, line {row.line_number}, has {len(numeric_columns)} numbers: keep two "
            "columns, or name one frequency_hz and one sensitivity_db"
        )
    return numeric_columns[::-1] if frequency_columns == numeric_columns[1:] else numeric_columns


def _check_thousands_separators(
    rows: list[CsvRow], column: int, frequencies: np.ndarray, path: Path
) -> None:
    """Reject a frequency such as `1,000` that is implausible if read as a decimal fraction."""
    steps = np.diff(frequencies)
    if ((steps >= 0).all() or (steps <= 0).all()) and frequencies.max() >= 1000:
        return
    for line_number, cells in rows:
        if _GROUPED_THOUSANDS_PATTERN.fullmatch(cells[column]):
            raise InputError(
                f"{path}, line {line_number}: the frequency {cells[column]!r} is ambiguous, "
                "so write it without a thousands separator"
            )


def _parse_cell(row: CsvRow, column: int, path: Path) -> float:
    text = row.cells[column] if column < len(row.cells) else ""
    if not math.isfinite(value := _parse_number(text)):
        raise InputError(f"{path}, line {row.line_number}: {text!r} is not a number")
    return value


def _parse_number(text: str) -> float:
    try:
        return float(unicodedata.normalize("NFKC", text).replace(",", ".").replace("−", "-"))
    except ValueError:
        return math.nan
