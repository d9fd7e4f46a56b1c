"""Reducing a series of any length to the arrays of bounded size that the page shows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from uwsep.reporting.bands import MSFD_METRICS
from uwsep.reporting.context import SeriesContext
from uwsep.reporting.day_job import HISTOGRAM_RANGE_DB, HISTOGRAM_STEP_DB, DayJob
from uwsep.reporting.quality import Defect, QualityFlag
from uwsep.reporting.series import MINUTES_PER_DAY
from uwsep.reporting.statistics import (
    STATISTICS,
    compute_statistics,
    convert_to_db,
    convert_to_power,
    divide_where_positive,
)

_MAX_COLUMN_COUNT = 1100
_COLUMN_MINUTES = (1, 2, 3, 5, 10, 15, 20, 30, 60, 120, 180, 240, 360, 480, 720, MINUTES_PER_DAY)


@dataclass(frozen=True)
class Totals:
    """The statistics of a whole series."""

    minutes: np.ndarray
    """Each minute that has audio, since 1970. The next three have one element for each."""
    effort_s: np.ndarray
    quality_flag: np.ndarray
    defects: np.ndarray
    statistics_db: np.ndarray
    """`(signals, STATISTICS, metrics)`."""
    pulses: np.ndarray

    @property
    def time_range_s(self) -> tuple[float, float]:
        """The start of the first minute and the end of the last, in seconds since 1970."""
        return 60.0 * self.minutes[0], 60.0 * (self.minutes[-1] + 1)

    def count_minutes(self, defect: Defect) -> int:
        """Return the number of minutes that have `defect`."""
        return int(np.count_nonzero(self.defects & defect))


@dataclass(frozen=True)
class Overview:
    """A series averaged into columns of equal duration. A column with no effort is NaN."""

    column_edges: np.ndarray
    """In minutes since 1970."""
    spectrograms_db: np.ndarray
    """`(signals, columns, plot bands)`."""
    levels_db: dict[str, np.ndarray]
    """`(signals, columns)`, for the broadband level and each band of `MSFD_METRICS`, by title."""
    mean_spectra_db: np.ndarray
    """`(signals, plot bands)`."""
    histogram: np.ndarray
    """`(bands, level bins)`: the number of the input's minutes."""

    @property
    def column_minutes(self) -> int:
        """The duration of a column."""
        return int(self.column_edges[1] - self.column_edges[0])

    def sum_by_column(self, minutes: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return the sum of `values` in each column."""
        columns = (minutes - self.column_edges[0]) // self.column_minutes
        return np.bincount(columns, values, len(self.column_edges) - 1)


def compute_totals(jobs: Sequence[DayJob], context: SeriesContext) -> Totals:
    """Combine the days. One signal's levels are in memory at a time."""
    parts, pulses = [], []
    for job in jobs:
        *arrays, day_pulses = job.load_arrays("effort_s", "quality_flag", "defects", "pulses")
        minutes = np.flatnonzero(arrays[1] != QualityFlag.NOT_EVALUATED)
        parts.append([job.day * MINUTES_PER_DAY + minutes, *(array[minutes] for array in arrays)])
        pulses.append(day_pulses)
    minutes, effort_s, quality_flag, defects = map(np.concatenate, zip(*parts, strict=True))
    shape = len(context.signal_labels), len(STATISTICS), len(context.bands.metric_names)
    statistics_db = np.full(shape, np.nan)
    for index in range(len(statistics_db) if effort_s.any() else 0):
        levels_db = np.concatenate([job.load_arrays(f"levels_db_{index}")[0] for job in jobs])
        statistics_db[index] = compute_statistics(levels_db, effort_s[effort_s > 0])
    return Totals(minutes, effort_s, quality_flag, defects, statistics_db, np.concatenate(pulses))


def compute_overview(jobs: Sequence[DayJob], totals: Totals, context: SeriesContext) -> Overview:
    """Average each day's power into columns, weighted by effort."""
    bands, signal_count = context.bands, len(context.signal_labels)
    column_minutes = _select_column_minutes(totals.minutes)
    first_column, last_column = totals.minutes[[0, -1]] // column_minutes
    metrics = {"Broadband": "broadband"} | {
        title: name for title, name in MSFD_METRICS.items() if name in bands.metric_names
    }
    metric_indices = [bands.metric_names.index(name) for name in metrics.values()]
    shape = last_column - first_column + 1, len(metrics) + len(bands.plot_edges_hz) - 1
    exposure, duration_s = np.zeros((signal_count, *shape)), np.zeros(shape)
    level_bin_count = round(np.ptp(HISTOGRAM_RANGE_DB) / HISTOGRAM_STEP_DB)
    histogram = np.zeros((len(bands.centres_hz), level_bin_count), np.int32)
    for job in jobs:
        minutes, effort_s, plot_levels_db = job.load_arrays("minutes", "effort_s", "plot_levels_db")
        if len(minutes) == 0:
            continue
        metric_levels_db = job.load_arrays(*(f"levels_db_{i}" for i in range(signal_count)))
        levels_db = np.concatenate(
            [np.stack(metric_levels_db)[..., metric_indices], plot_levels_db], axis=-1
        )
        columns, starts = np.unique(
            (job.day * MINUTES_PER_DAY + minutes) // column_minutes - first_column, True
        )
        weights = effort_s[minutes, None].astype(np.float32)
        exposure[:, columns] += np.add.reduceat(convert_to_power(levels_db) * weights, starts, 1)
        duration_s[columns] += np.add.reduceat(~np.isnan(levels_db[0]) * weights, starts)
        first_bin, counts = job.load_arrays("first_histogram_bin", "histogram")
        histogram[:, first_bin : first_bin + counts.shape[1]] += counts

    column_levels_db = convert_to_db(divide_where_positive(exposure, duration_s))
    mean_db = convert_to_db(divide_where_positive(exposure.sum(axis=1), duration_s.sum(axis=0)))
    return Overview(
        np.arange(first_column, last_column + 2) * column_minutes,
        column_levels_db[..., len(metrics) :],
        {title: column_levels_db[..., index] for index, title in enumerate(metrics)},
        mean_db[:, len(metrics) :],
        histogram,
    )


def _select_column_minutes(minutes: np.ndarray) -> int:
    """Return a round duration that limits the column count, and spans a duty cycle's period."""
    min_minutes = (minutes[-1] - minutes[0] + 1) / _MAX_COLUMN_COUNT
    run_starts = minutes[np.diff(minutes, prepend=minutes[0] - 2) > 1]
    if len(run_starts) > 4 and (period := np.median(np.diff(run_starts))) <= 240:
        min_minutes = max(min_minutes, period)
    whole_days = MINUTES_PER_DAY * int(np.ceil(min_minutes / MINUTES_PER_DAY))
    return next((count for count in _COLUMN_MINUTES if count >= min_minutes), whole_days)
