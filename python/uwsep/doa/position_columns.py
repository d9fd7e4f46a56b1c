"""The meaning of the columns of a positions file: axes, units and channel numbers."""

import re
from pathlib import Path
from typing import NamedTuple

from uwsep.support.csv_files import CsvRow
from uwsep.support.errors import InputError

_METRES_PER_UNIT = {
    name: length_m
    for length_m, names in {
        1.0: "m metre metres meter meters",
        0.1: "dm decimetre decimetres decimeter decimeters",
        0.01: "cm centimetre centimetres centimeter centimeters",
        0.001: "mm millimetre millimetres millimeter millimeters",
        1000.0: "km kilometre kilometres kilometer kilometers",
        0.3048: "ft foot feet",
        0.0254: "in inch inches",
        0.9144: "yd yard yards",
        1.8288: "fathom fathoms",
    }.items()
    for name in names.split()
}
# Each word's axis and sign. A column named z takes precedence over the other vertical ones.
_AXES = {
    **dict.fromkeys(("x", "east", "easting"), (0, 1)),
    **dict.fromkeys(("y", "north", "northing"), (1, 1)),
    **dict.fromkeys(("z", "up", "height", "elevation", "elev", "altitude", "alt"), (2, 1)),
    **dict.fromkeys(("depth", "down"), (2, -1)),
}
_NUMBER_WORDS = {"number", "no", "nr", "num", "index", "idx", "id"}
_SENSOR_WORDS = {"hydrophone", "phone", "sensor", "element", "receiver", "mic", "microphone"}
_NEUTRAL_WORDS = {*_SENSOR_WORDS, "position", "pos", "coordinate", "coord", "offset", "relative"}
_CHANNEL_WORDS = {"channel", "chan", "ch", "track"}
_CALIBRATION_WORDS = {"gain", "sensitivity", "db", "rate"}
_LABEL_WORDS = {"name", "label", "serial", "sn", "file"}
_UNIT_HEADERS = ({"unit"}, {"units"}, {"uom"})
# A word after "units", "in" or a bracket. In "(in metres)", it is the second word.
_DECLARED_UNIT_PATTERN = r"(?:\bunits?\W+|\bin\s+|[(\[])(?:in\s+)?([a-z]+)\b"


class AxisColumn(NamedTuple):
    """The column of one coordinate."""

    cell_index: int
    sign: int
    """-1 for a depth, since z increases upwards."""
    unit_m: float | None
    """The unit that the header states, in metres."""


class PositionColumns(NamedTuple):
    """A parsed header. Indices are those of its cells."""

    header: list[str]
    axes: list[AxisColumn]
    """x, y and, if there is one, z."""
    unit_index: int | None
    channel_indices: list[int]
    sensor_number_indices: list[int]
    """Columns such as `id`, whose numbers may or may not be channel numbers."""
    unknown_indices: list[int]


def parse_length_unit(text: str) -> float | None:
    """Return the unit `text`, such as `cm` or `[ft]`, in metres, or None."""
    return _METRES_PER_UNIT.get(text.lower().strip("()[]. "))


def find_position_columns(header: list[str], path: Path) -> PositionColumns | None:
    """Return the meaning of each cell, or None if `header` does not name an x and a y."""
    column_words = [_split_words(cell) for cell in header]
    candidates: list[list[tuple[AxisColumn, str]]] = [[], [], []]
    for index, words in enumerate(column_words):
        axis_word, *other_words = [word for word in words if word not in _NEUTRAL_WORDS] or [""]
        if axis_word in _AXES:
            if other_words[:1] == ["in"] and len(other_words) > 1:  # "x in cm"
                del other_words[0]
            unit_m = parse_length_unit(" ".join(other_words))
            if unit_m or not other_words:
                axis, sign = _AXES[axis_word]
                candidates[axis].append((AxisColumn(index, sign, unit_m), axis_word))
    if not (candidates[0] and candidates[1]):
        if {"x", "y"} <= {words[0] for words in column_words if words}:
            raise InputError(f"{path} must have x and y in m, cm, mm, km, ft or in, not {header}")
        return None
    axes = []
    for letter, columns in zip("xyz", candidates, strict=True):
        selected = [column for column, word in columns if word == letter] or [c for c, _ in columns]
        if len(selected) > 1:
            names = " and ".join(repr(header[column.cell_index]) for column in selected)
            raise InputError(f"{path} has several columns for {letter}, {names}: keep one")
        axes += selected
    if len(units := {axis.unit_m for axis in axes}) > 1 and None in units and units - {None, 1.0}:
        raise InputError(f"{path} states the unit of only some coordinates: state all, in {header}")

    indices: dict[str, list[int]] = {"unit": [], "channel": [], "sensor": [], "unknown": []}
    for index, word_set in enumerate(map(set, column_words)):
        if index in (axis.cell_index for axis in axes):
            continue
        if word_set and word_set - {"length", "distance", "xyz"} - _NEUTRAL_WORDS in _UNIT_HEADERS:
            indices["unit"].append(index)
        elif word_set & _CALIBRATION_WORDS:
            continue
        elif word_set & _CHANNEL_WORDS:
            indices["channel"].append(index)
        elif header[index] == "#" or (word_set and word_set <= _SENSOR_WORDS | _NUMBER_WORDS):
            indices["sensor"].append(index)
        elif not word_set & _LABEL_WORDS:
            indices["unknown"].append(index)
    if len(indices["unit"]) > 1:
        raise InputError(f"{path} has several columns of units: keep one")
    unit_index = next(iter(indices["unit"]), None)
    return PositionColumns(
        header, axes, unit_index, indices["channel"], indices["sensor"], indices["unknown"]
    )


def check_preamble_units(lines: list[tuple[int, str]], path: Path) -> None:
    """Raise `InputError` if a numbered title or comment line names a unit other than metres."""
    for line_number, line in lines:
        for word in re.findall(_DECLARED_UNIT_PATTERN, line.lower()):
            if _METRES_PER_UNIT.get(word, 1.0) != 1.0:
                raise InputError(
                    f"{path}, line {line_number}, mentions {word!r}: state the coordinates' unit "
                    f"in the header, as in 'x ({word})' or 'x (m)'"
                )


def find_channel_order(rows: list[CsvRow], columns: PositionColumns, path: Path) -> list[int]:
    """Return the index of each channel's row: by the channel column, or else in file order."""
    file_order = list(range(len(rows)))

    def parse_numbers(index: int) -> list[tuple[tuple[int, ...], str]]:
        texts = (cells[index].lower() for _, cells in rows)
        return [(tuple(map(int, re.findall(r"\d+", text)[:1])), text) for text in texts]

    orders, repeating_name = {}, None
    for index in columns.channel_indices:
        keys = [number or text for number, text in parse_numbers(index)]
        if len(set(keys)) == len(rows) and len(set(map(type, keys))) == 1:
            orders[columns.header[index]] = sorted(file_order, key=keys.__getitem__)
        elif len(set(keys)) > 1:  # A constant is the channel within each hydrophone's own file.
            repeating_name = columns.header[index]
    if len({tuple(order) for order in orders.values()}) > 1:
        names = " and ".join(map(repr, orders))
        raise InputError(f"{path} has channel columns that disagree, {names}: keep one")
    if orders:
        return next(iter(orders.values()))
    if repeating_name:
        raise InputError(
            f"{path} has repeated or missing values in {repeating_name!r}: give each row its own "
            "channel number, or remove the column if the rows are in channel order"
        )
    for index in columns.sensor_number_indices:
        numbers = [number[0] for number, _ in parse_numbers(index) if number]
        is_numbering = sorted(numbers) in (file_order, [number + 1 for number in file_order])
        if is_numbering and numbers != sorted(numbers):
            raise InputError(
                f"{path} is not sorted by {columns.header[index]!r}: add a column 'channel' that "
                "gives each row's channel number"
            )
    return file_order


def _split_words(cell: str) -> list[str]:
    """Split at punctuation and at camel case, and convert to lower case."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", cell).lower())
