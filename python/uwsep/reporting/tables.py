"""The rows of `levels.csv`, `summary.csv` and `pulses.csv`."""

import csv
import io
from collections.abc import Iterable, Sequence

import numpy as np

from uwsep.reporting.bands import SUM_METRICS
from uwsep.reporting.context import SeriesContext
from uwsep.reporting.day_spectra import DaySpectra
from uwsep.reporting.pulses import LEVEL_FIELDS
from uwsep.reporting.statistics import STATISTICS, convert_to_db, convert_to_power
from uwsep.support.text import escape_table_cell

LEVELS_COLUMNS = ("time", "effort_s", "quality_flag", "unit", "track")
SUMMARY_COLUMNS = (
    "period",
    "start",
    "end",
    "effort_s",
    "unit",
    "track",
    "pulse_count",
    "statistic",
)
PULSES_COLUMNS = (
    *("time", "file", "file_offset_s", "unit", "duration_90_s", *LEVEL_FIELDS),
    *("snr_db", "clipped", "track"),
)
EXPOSURE_FIELDS = tuple(name for name in LEVEL_FIELDS if name.startswith("sel_"))
"""The fields of a pulse that correspond to `SUM_METRICS`."""


def format_csv_rows(rows: Iterable[Sequence[object]]) -> str:
    """Return `rows` as CSV lines."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def format_level_rows(
    start_s: float, spectra: DaySpectra, levels_db: np.ndarray, context: SeriesContext
) -> str:
    """Return a row for each minute that has audio, and each signal.

    `levels_db` is `(signals, spectra.minutes, metrics)`, and `start_s` is the start of the day.
    """
    row_of_minute = {minute: row for row, minute in enumerate(spectra.minutes.tolist())}
    labels, unit = _quote_cells(context.signal_labels), context.calibration.table_unit
    cells = [_format_level_cells(signal_levels_db) for signal_levels_db in levels_db]
    empty_cells, lines = "," * (levels_db.shape[-1] - 1), []
    for minute in np.union1d(spectra.minutes, np.flatnonzero(spectra.defects)).tolist():
        time, row = context.format_time(start_s + 60 * minute), row_of_minute.get(minute)
        prefix = f"{time},{spectra.effort_s[minute]:.2f},{spectra.quality_flag[minute]},{unit}"
        lines += [
            f"{prefix},{label},{empty_cells if row is None else signal_cells[row]}\n"
            for label, signal_cells in zip(labels, cells, strict=True)
        ]
    return "".join(lines)


def compute_cumulative_sel(pulses: np.ndarray) -> np.ndarray:
    """Return the energy sum of `pulses` in dB, for each of `SUM_METRICS`."""
    return convert_to_db(np.array([convert_to_power(pulses[key]).sum() for key in EXPOSURE_FIELDS]))


def format_summary_rows(
    period: str,
    time_range_s: tuple[float, float],
    effort_s: float,
    statistics_db: np.ndarray,
    pulses: np.ndarray,
    context: SeriesContext,
) -> str:
    """Return one period's rows. `statistics_db` is `(signals, STATISTICS, metrics)`."""
    start, end = (context.format_time(time_s) for time_s in time_range_s)
    prefix = f"{period},{start},{end},{effort_s:.2f},{context.calibration.table_unit}"
    lines = []
    for index, label in enumerate(_quote_cells(context.signal_labels)):
        signal_pulses = pulses[pulses["track_index"] == index - 1] if index else pulses
        cumulative_sel_db = np.full(statistics_db.shape[-1], np.nan)
        cumulative_sel_db[: len(SUM_METRICS)] = compute_cumulative_sel(signal_pulses)
        cells = _format_level_cells(np.vstack([statistics_db[index], cumulative_sel_db]))
        lines += [
            f"{prefix},{label},{len(signal_pulses)},{statistic},{row_cells}\n"
            for statistic, row_cells in zip((*STATISTICS, "cumulative_sel"), cells, strict=True)
        ]
    return "".join(lines)


def format_pulse_rows(pulses: np.ndarray, file_name: str, context: SeriesContext) -> str:
    """Return a row for each of the calibrated `pulses` of one file."""
    labels, file_cell = [*context.signal_labels[1:], ""], escape_table_cell(file_name)
    return format_csv_rows(
        (
            context.format_time(time_s, "milliseconds"),
            file_cell,
            f"{offset_s:.3f}",
            context.calibration.table_unit,
            f"{duration_s:.6f}",
            *(f"{level_db:.2f}" for level_db in levels_db),
            int(is_clipped),
            labels[track_index],
        )
        for time_s, offset_s, duration_s, *levels_db, is_clipped, track_index in pulses.tolist()
    )


def _format_level_cells(levels_db: np.ndarray) -> list[str]:
    """Return each row as comma-separated cells. A level that is not finite is empty."""
    row_format = ",".join(["%.2f"] * levels_db.shape[1])
    rows = (row_format % tuple(row) for row in levels_db.tolist())
    return [row.replace("nan", "").replace("-inf", "") for row in rows]


def _quote_cells(cells: Sequence[str]) -> list[str]:
    return format_csv_rows([cell] for cell in cells).splitlines()
