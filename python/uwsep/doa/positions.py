"""Hydrophone positions, from an array or a CSV file."""

import math
import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from uwsep.audio.recording import Recording
from uwsep.doa.position_columns import (
    PositionColumns,
    check_preamble_units,
    find_channel_order,
    find_position_columns,
    parse_length_unit,
)
from uwsep.support.checks import validate_positions
from uwsep.support.csv_files import CsvRow, read_csv_rows
from uwsep.support.errors import InputError
from uwsep.support.text import read_text

_MAX_FILE_BYTES = 1 << 20
_DELIMITERS = ",;\t| "
# Semicolons and tabs take precedence, since such files may have decimal commas.
_HEADERLESS_DELIMITERS = ";\t, "


def load_positions(positions: ArrayLike | os.PathLike, recording: Recording) -> np.ndarray:
    """Return x, y and z in metres, `(channels, 3)`. With two columns, z is 0."""
    if isinstance(positions, str | os.PathLike):
        name, positions = (
            os.fspath(positions),
            read_positions(Path(positions), recording.channel_indices),
        )
    else:
        name = "positions"
    return validate_positions(
        positions, name, channel_count=recording.channel_count, recording_name=recording.name
    )


def read_positions(path: Path, channels: Sequence[int] | None = None) -> np.ndarray:
    """Return a CSV file's coordinates in metres, in channel order.

    The file has columns that `find_position_columns` recognises, or only x, y and z and no header.
    If it numbers its rows by channel, the result follows the selected `channels`.
    """
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise InputError(f"{path} is above the limit of 1 MiB for a positions file")
        lines = read_text(path).splitlines()
    except OSError as error:
        raise InputError(f"can't read the positions in {path}: {error.strerror}") from error

    # A preamble and decimal commas defeat dialect detection, so each delimiter is tried.
    rows_by_delimiter = {
        delimiter: _parse_rows(lines, delimiter, path) for delimiter in _DELIMITERS
    }
    for rows in rows_by_delimiter.values():
        for index, (_, cells) in enumerate(rows):
            if columns := find_position_columns(cells, path):
                data_rows = [row for row in rows[index + 1 :] if row.cells != cells]
                positions_m = _parse_table(lines, data_rows, columns, path)
                if channels is None or not columns.channel_indices:
                    return positions_m
                if len(positions_m) == len(channels):  # It lists only the selected channels.
                    return positions_m[np.argsort(np.argsort(channels))]
                return positions_m[[index for index in channels if index < len(positions_m)]]
    for delimiter in _HEADERLESS_DELIMITERS:
        rows = rows_by_delimiter[delimiter]
        cells = rows[0].cells if rows else []
        if len(cells) in (2, 3) and all(math.isfinite(_parse_number(cell)) for cell in cells):
            columns = find_position_columns(["x", "y", "z"][: len(cells)], path)
            assert columns is not None
            return _parse_table(lines, rows, columns, path)
    raise InputError(f"{path} must have columns named x, y and z, with one row per hydrophone")


def _parse_rows(lines: list[str], delimiter: str, path: Path) -> list[CsvRow]:
    """Return the rows without trailing empty cells, blank rows and comments."""
    rows = read_csv_rows(lines, path, delimiter=delimiter)
    for _, cells in rows:
        while cells and not cells[-1]:
            cells.pop()
    return [row for row in rows if row.cells and not _is_comment(row.cells)]


def _is_comment(cells: list[str]) -> bool:
    """Return whether the row is a comment. `#1,0.5,0,2` is data, and `# x,y,z` is a header."""
    return cells[0].startswith("#") and not any(
        math.isfinite(_parse_number(cell)) or cell.lower() == "y" for cell in cells[1:]
    )


def _parse_table(
    lines: list[str], rows: list[CsvRow], columns: PositionColumns, path: Path
) -> np.ndarray:
    for line_number, cells in rows:
        if len(cells) > (column_count := len(columns.header)):
            raise InputError(
                f"{path}, line {line_number}, has {len(cells)} cells, not {column_count}"
            )
        cells += [""] * (column_count - len(cells))
    if rows and not any(map(str.isdigit, "".join(rows[0].cells))):
        units = [parse_length_unit(rows[0].cells[axis.cell_index]) for axis in columns.axes]
        if all(units):  # a second header row
            axes = [
                axis._replace(unit_m=axis.unit_m or unit_m)
                for axis, unit_m in zip(columns.axes, units, strict=True)
            ]
            columns, rows = columns._replace(axes=axes), rows[1:]
    if columns.unit_index is not None and not any(row.cells[columns.unit_index] for row in rows):
        columns = columns._replace(unit_index=None)
    if columns.unit_index is None and not all(axis.unit_m for axis in columns.axes):
        data_line_numbers = {row.line_number for row in rows}
        check_preamble_units(
            [(n, line) for n, line in enumerate(lines, 1) if n not in data_line_numbers], path
        )
    if len(columns.axes) == 2:
        _check_no_vertical_column(rows, columns, path)

    positions_m, unit_text = np.empty((len(rows), len(columns.axes))), ""
    for row_index, (line_number, cells) in enumerate(rows):
        location = f"{path}, line {line_number}"
        row_unit_m = None
        if columns.unit_index is not None:
            unit_text = cells[columns.unit_index] or unit_text  # as in a merged cell
            row_unit_m = parse_length_unit(unit_text)
            if row_unit_m is None and not all(axis.unit_m for axis in columns.axes):
                raise InputError(
                    f"{location}: the unit is {unit_text!r}, not m, cm, mm, km, ft or in: "
                    "correct it, or rename the column if it is not a unit of length"
                )
        for axis_index, axis in enumerate(columns.axes):
            text, name = cells[axis.cell_index], columns.header[axis.cell_index]
            if not math.isfinite(value := _parse_number(text)):
                raise InputError(f"{location}: {name} is {text!r}, not a number")
            if axis.unit_m and row_unit_m and axis.unit_m != row_unit_m:
                raise InputError(f"{location}: the unit {unit_text!r} contradicts {name!r}")
            unit_m = axis.unit_m or row_unit_m or 1.0
            if unit_m < 0.1 and re.fullmatch(r"[-+−]?[1-9]\d{0,2},\d{3}", text):
                raise InputError(
                    f"{location}: the comma in {text!r} may mark decimals or thousands: "
                    "use a decimal point, and no thousands separator"
                )
            positions_m[row_index, axis_index] = axis.sign * unit_m * value
    return positions_m[find_channel_order(rows, columns, path)]


def _check_no_vertical_column(rows: list[CsvRow], columns: PositionColumns, path: Path) -> None:
    """Raise `InputError` if an unrecognised column of varying numbers may be the missing z."""
    for index in columns.unknown_indices:
        values = {_parse_number(cells[index]) for _, cells in rows}
        is_row_index = not columns.header[index] and index == 0  # as pandas writes it
        if len(values) > 1 and all(map(math.isfinite, values)) and not is_row_index:
            raise InputError(
                f"{path} has no column z: rename {columns.header[index]!r} to z or depth if it is "
                "the vertical coordinate, or else add a column z of zeros"
            )


def _parse_number(text: str) -> float:
    """Return the value, or NaN. No array spans kilometres, so a comma is a decimal separator."""
    try:
        return float(text.replace(",", ".").replace("−", "-"))
    except ValueError:
        return math.nan
