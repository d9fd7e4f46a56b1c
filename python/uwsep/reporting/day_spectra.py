"""One day's calibrated spectra, merged from the results of its files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from uwsep.reporting.context import SeriesContext
from uwsep.reporting.quality import QualityFlag
from uwsep.reporting.series import MINUTES_PER_DAY
from uwsep.reporting.store import load_arrays


@dataclass(frozen=True)
class DaySpectra:
    """Each minute of one day. The first three arrays have one element per minute."""

    effort_s: np.ndarray
    defects: np.ndarray
    quality_flag: np.ndarray
    minutes: np.ndarray
    """The indices of the minutes that have effort, which are the rows of `density`."""
    density: np.ndarray
    """`(1 + tracks, minutes, bands)`, per Hz. Bands above a minute's Nyquist frequency are 0."""
    band_counts: np.ndarray
    """For each of `minutes`, the number of bands below its Nyquist frequency."""


def merge_day_spectra(paths: Sequence[Path], context: SeriesContext) -> DaySpectra:
    """Average the parts of each minute in `paths` by their frame counts, and calibrate them."""
    effort_s, frame_counts = np.zeros((2, MINUTES_PER_DAY))
    defects, has_audio = np.zeros(MINUTES_PER_DAY, np.int8), np.zeros(MINUTES_PER_DAY, bool)
    for path in paths:
        minutes, *parts = load_arrays(path, "minute", "effort_s", "frame_count", "defects")
        has_audio[minutes] = True
        np.add.at(effort_s, minutes, parts[0])
        np.add.at(frame_counts, minutes, parts[1])
        np.bitwise_or.at(defects, minutes, parts[2])

    has_effort, centres_hz = frame_counts > 0, context.bands.centres_hz
    row_of_minute = np.cumsum(has_effort) - 1
    density = np.zeros((1 + len(context.track_names), has_effort.sum(), len(centres_hz)), "f4")
    band_counts = np.full(has_effort.sum(), len(centres_hz))
    for path in paths:
        parts = load_arrays(path, "minute", "frame_count", "density", "fractions")
        for minute, frame_count, part_density, fractions in zip(*parts, strict=True):
            if frame_count:
                row, band_count = row_of_minute[minute], len(part_density)
                weighted_density = part_density * np.float32(frame_count / frame_counts[minute])
                density[0, row, :band_count] += weighted_density
                if context.track_names:  # The fractions were rounded, so normalise them again.
                    weighted_density /= fractions.sum(axis=0, dtype=np.float32)
                    density[1:, row, :band_count] += fractions * weighted_density
                band_counts[row] = min(band_counts[row], band_count)
    for row in np.flatnonzero(band_counts < len(centres_hz)):
        density[:, row, band_counts[row] :] = 0
    density *= (10 ** (context.calibration.get_offsets_db(centres_hz) / 10)).astype(np.float32)

    quality_flag = np.select(
        [~has_audio, ~has_effort, defects != 0],
        [QualityFlag.NOT_EVALUATED, QualityFlag.UNUSABLE, QualityFlag.COMPROMISED],
        QualityFlag.GOOD,
    ).astype(np.int8)
    return DaySpectra(
        np.minimum(effort_s, 60),
        defects,
        quality_flag,
        np.flatnonzero(has_effort),
        density,
        band_counts,
    )
