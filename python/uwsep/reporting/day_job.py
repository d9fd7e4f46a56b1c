"""Merging one day of one series into its NetCDF file, and into its part of each other output."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uwsep.dsp.spectra import sum_bands
from uwsep.reporting.bands import SUM_METRICS, Bands
from uwsep.reporting.context import SeriesContext
from uwsep.reporting.day_spectra import DaySpectra, merge_day_spectra
from uwsep.reporting.pulses import LEVEL_FIELDS, PULSE_DTYPE
from uwsep.reporting.series import SECONDS_PER_DAY, format_day
from uwsep.reporting.statistics import compute_statistics, convert_to_db
from uwsep.reporting.store import OutputStore, load_arrays
from uwsep.reporting.tables import format_level_rows, format_pulse_rows, format_summary_rows
lazy from uwsep.reporting.netcdf import write_netcdf

HISTOGRAM_STEP_DB = 0.5
HISTOGRAM_RANGE_DB = (-250, 250)


class DayInput(NamedTuple):
    """One file's results on one day."""

    file_name: str
    spectra_path: Path
    pulses_path: Path | None


@dataclass(frozen=True)
class DayJob:
    """One day of one series. `directory` is the series' prefix in `store`: empty, or with a `/`."""

    store: OutputStore
    directory: str
    day: int
    inputs: Sequence[DayInput]
    context: SeriesContext
    signature: str

    @property
    def start_s(self) -> int:
        """The start of the day, in seconds since 1970."""
        return self.day * SECONDS_PER_DAY

    @property
    def output_names(self) -> tuple[str, str]:
        """The NetCDF file, and the cached arrays from which the tables and the page are made."""
        date = format_day(self.day)
        return f"{self.directory}spectra/{date}.nc", f".cache/days/{self.context.name}/{date}.npz"

    def is_finished(self) -> bool:
        """Return whether both outputs are current."""
        return all(self.store.is_current(name, self.signature) for name in self.output_names)

    def load_arrays(self, *names: str) -> list[np.ndarray]:
        """Return the cached arrays `names` that `run_day_job` wrote."""
        return load_arrays(self.store.root / self.output_names[1], *names)

    def load_text(self, name: str) -> str:
        """Return the day's rows of the table `name`."""
        return self.load_arrays(name)[0].tobytes().decode()


def run_day_job(job: DayJob) -> None:
    """Write the day's outputs."""
    context, bands = job.context, job.context.bands
    spectra = merge_day_spectra([item.spectra_path for item in job.inputs], context)
    netcdf_name, cache_name = job.output_names
    with job.store.write_file(netcdf_name, job.signature) as path:
        write_netcdf(path, job.day, spectra, context)

    levels_db, plot_levels_db = _compute_levels(spectra, bands)
    pulses_by_file = [(item.file_name, _load_pulses(item, job)) for item in job.inputs]
    pulses = np.concatenate([file_pulses for _, file_pulses in pulses_by_file])
    tables = {
        "levels.csv": format_level_rows(job.start_s, spectra, levels_db, context),
        "summary.csv": _summarise_day(job, spectra, levels_db, pulses),
        "pulses.csv": "".join(format_pulse_rows(x, name, context) for name, x in pulses_by_file),
    }
    first_bin, histogram = _compute_histogram(spectra)
    with job.store.write_file(cache_name, job.signature) as path, path.open("wb") as file:
        np.savez(
            file,
            allow_pickle=False,
            effort_s=spectra.effort_s,
            quality_flag=spectra.quality_flag,
            defects=spectra.defects,
            minutes=spectra.minutes,
            plot_levels_db=plot_levels_db.astype(np.float16),
            histogram=histogram,
            first_histogram_bin=first_bin,
            pulses=pulses,
            **{f"levels_db_{index}": values for index, values in enumerate(levels_db)},
            **{name: np.frombuffer(text.encode(), np.uint8) for name, text in tables.items()},
        )


def _compute_levels(spectra: DaySpectra, bands: Bands) -> tuple[np.ndarray, np.ndarray]:
    """Return the levels of the metrics and of the plot bands. Those above Nyquist are NaN."""
    top_edges_hz = bands.edges_hz[spectra.band_counts, None]
    metric_edges_hz = np.append(np.zeros(len(SUM_METRICS)), bands.decidecade_edges_hz[1:])
    results = []
    for weights, upper_edges_hz in (
        (bands.metric_weights, metric_edges_hz),
        (bands.plot_weights, bands.plot_edges_hz[1:]),
    ):
        levels_db = convert_to_db(np.stack([sum_bands(x, weights) for x in spectra.density]))
        levels_db[:, upper_edges_hz > top_edges_hz] = np.nan
        results.append(levels_db)
    return results[0], results[1]


def _load_pulses(day_input: DayInput, job: DayJob) -> np.ndarray:
    """Return the calibrated pulses of one file on the job's day."""
    if day_input.pulses_path is None:
        return np.empty(0, PULSE_DTYPE)
    [pulses] = load_arrays(day_input.pulses_path, "pulses")
    pulses = pulses[pulses["time_s"] // SECONDS_PER_DAY == job.day]
    for name in LEVEL_FIELDS:  # Any curve was applied to the waveform.
        pulses[name] += job.context.calibration.full_scale_db or 0
    return pulses


def _summarise_day(
    job: DayJob, spectra: DaySpectra, levels_db: np.ndarray, pulses: np.ndarray
) -> str:
    """Return the summary rows of the day and of each hour, if they have effort."""
    periods = [("day", 0, SECONDS_PER_DAY), *(("hour", 3600 * hour, 3600) for hour in range(24))]
    parts = []
    for period, offset_s, duration_s in periods:
        rows = slice(*np.searchsorted(60 * spectra.minutes, [offset_s, offset_s + duration_s]))
        if len(effort_s := spectra.effort_s[spectra.minutes[rows]]):
            start_s, end_s = job.start_s + offset_s, job.start_s + offset_s + duration_s
            statistics_db = np.stack([compute_statistics(x[rows], effort_s) for x in levels_db])
            period_pulses = pulses[(pulses["time_s"] >= start_s) & (pulses["time_s"] < end_s)]
            parts.append(
                format_summary_rows(
                    period,
                    (start_s, end_s),
                    effort_s.sum(),
                    statistics_db,
                    period_pulses,
                    job.context,
                )
            )
    return "".join(parts)


def _compute_histogram(spectra: DaySpectra) -> tuple[int, np.ndarray]:
    """Count the input's minutes in `(bands, level bins)`. Also return the first bin's index."""
    band_count = spectra.density.shape[-1]
    min_db, max_db = HISTOGRAM_RANGE_DB
    levels_db = convert_to_db(spectra.density[0])
    is_counted = (levels_db >= min_db) & (levels_db < max_db - HISTOGRAM_STEP_DB)
    if not is_counted.any():
        return 0, np.zeros((band_count, 0), np.uint16)
    bins = ((levels_db[is_counted] - min_db) / HISTOGRAM_STEP_DB).astype(np.int32)
    first_bin, bin_count = int(bins.min()), int(np.ptp(bins)) + 1
    offsets = np.arange(band_count, dtype=np.int32) * bin_count - first_bin
    bins += np.broadcast_to(offsets, levels_db.shape)[is_counted]
    counts = np.bincount(bins, minlength=band_count * bin_count)
    return first_bin, counts.reshape(band_count, bin_count).astype(np.uint16)
