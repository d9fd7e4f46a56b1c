"""One day's spectra as NetCDF, in the SoundCoop layout."""

import threading
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np

from uwsep.reporting.context import SeriesContext
from uwsep.reporting.day_spectra import DaySpectra
from uwsep.reporting.quality import Defect, QualityFlag
from uwsep.reporting.series import MINUTES_PER_DAY, SECONDS_PER_DAY
from uwsep.support.text import escape_control_characters
from uwsep.support.version import __version__

type _Variable = tuple[str | tuple[str, ...], np.ndarray, dict[str, Any]]
"""The dimensions, values and attributes."""

_CHUNK_MINUTES = 60
_netcdf_lock = threading.Lock()  # The NetCDF and HDF5 libraries are not thread-safe.


def write_netcdf(path: Path, day: int, spectra: DaySpectra, context: SeriesContext) -> None:
    """Write every minute of `day`, in days since 1970. A minute with no effort is NaN."""
    with _netcdf_lock:  # This also limits memory to one day's levels.
        variables = _build_variables(day, spectra, context)
        # Compression saves little on noise, but much on the missing minutes.
        is_sparse = len(spectra.minutes) < 0.75 * MINUTES_PER_DAY
        with netCDF4.Dataset(path, "w") as dataset:
            dataset.setncatts(_build_global_attributes(day, context))
            dataset.createDimension("time", None)
            for name, variable in variables.items():
                _write_variable(dataset, name, variable, is_sparse)


def _write_variable(
    dataset: netCDF4.Dataset, name: str, variable: _Variable, is_sparse: bool
) -> None:
    dimensions, values, attributes = variable
    dimensions = (dimensions,) if isinstance(dimensions, str) else dimensions
    for dimension, size in zip(dimensions, values.shape, strict=True):
        if dimension not in dataset.dimensions:
            dataset.createDimension(dimension, size)
    options: dict[str, Any] = {}
    if dimensions == ("time",):
        options["chunksizes"] = (MINUTES_PER_DAY,)
    elif "time" in dimensions:
        chunk_shape = (1, _CHUNK_MINUTES, values.shape[-1])[-values.ndim :]
        options = {"zlib": is_sparse, "complevel": 1, "chunksizes": chunk_shape}
    if values.dtype.kind == "f" and name not in dimensions:
        options["fill_value"] = np.nan
    stored = dataset.createVariable(name, values.dtype, dimensions, **options)
    stored[:] = values
    stored.setncatts(attributes)


def _build_variables(day: int, spectra: DaySpectra, context: SeriesContext) -> dict[str, _Variable]:
    centres_hz, calibration = context.bands.centres_hz, context.calibration
    levels_db = np.full((len(spectra.density), MINUTES_PER_DAY, len(centres_hz)), np.nan, "f4")
    with np.errstate(divide="ignore"):  # A stem with no power in a band is at -inf dB.
        for row, minute in enumerate(spectra.minutes):
            bands = slice(spectra.band_counts[row])
            levels_db[:, minute, bands] = 10 * np.log10(spectra.density[:, row, bands])

    reference = "1 uPa^2/Hz" if calibration.is_calibrated else "full scale^2/Hz (uncalibrated)"
    # UDUNITS has no `dB`. It writes ten times the logarithm as `0.1 lg`.
    level_units = f"0.1 lg(re 1 {'uPa2 ' if calibration.is_calibrated else ''}Hz-1)"

    def build_attributes(long_name: str, content_type: str, **attributes: Any) -> dict[str, Any]:
        return {"long_name": long_name, "coverage_content_type": content_type, **attributes}

    def describe_flags(flags: Any, key: str) -> dict[str, Any]:
        meanings = " ".join(flag.name.lower() for flag in flags)
        return {key: np.array(list(flags), np.int8), "flag_meanings": meanings}

    coordinates: dict[str, Any] = {
        "time": (
            "time",
            day * SECONDS_PER_DAY + 60.0 * np.arange(MINUTES_PER_DAY),
            build_attributes(
                f"Start of the minute ({context.clock_name})",
                "coordinate",
                standard_name="time",
                units="seconds since 1970-01-01 00:00:00",
                calendar="standard",
                axis="T",
            ),
        ),
        "frequency": (
            "frequency",
            centres_hz.astype(np.float32),
            build_attributes(
                "Band centre", "coordinate", standard_name="sound_frequency", units="Hz"
            ),
        ),
    }
    variables: dict[str, Any] = {
        "psd": (
            ("time", "frequency"),
            levels_db[0],
            build_attributes(
                f"Power spectral density, dB re {reference}",
                "physicalMeasurement",
                units=level_units,
                ancillary_variables="effort quality_flag defects",
            ),
        ),
        "effort": (
            "time",
            spectra.effort_s.astype(np.float32),
            build_attributes(
                "Duration of usable audio in the minute", "qualityInformation", units="s"
            ),
        ),
        "quality_flag": (
            "time",
            spectra.quality_flag,
            build_attributes(
                "Quality", "qualityInformation", **describe_flags(QualityFlag, "flag_values")
            ),
        ),
        "defects": (
            "time",
            spectra.defects,
            build_attributes(
                "Defects", "qualityInformation", **describe_flags(Defect, "flag_masks")
            ),
        ),
    }
    if calibration.is_calibrated:
        variables["sensitivity"] = (
            "frequency",
            -calibration.get_offsets_db(centres_hz).astype(np.float32),
            build_attributes(
                "End-to-end sensitivity, dB re full scale/uPa",
                "auxiliaryInformation",
                units="0.1 lg(re 1 uPa-2)",
            ),
        )
    if context.track_names:
        names = np.strings.encode(context.track_names, "utf-8")  # CF 1.6 has no string type.
        coordinates["stem"] = (
            ("stem", f"string{names.itemsize}"),
            names[:, None].view("S1"),
            build_attributes("Source", "coordinate", _Encoding="utf-8"),
        )
        variables["stem_psd"] = (
            ("stem", "time", "frequency"),
            levels_db[1:],
            build_attributes(
                f"Each source's part of psd, dB re {reference}",
                "modelResult",
                units=level_units,
                comment="The cross-power of the stem with the input. The powers sum to psd.",
            ),
        )
    return variables | coordinates


def _build_global_attributes(day: int, context: SeriesContext) -> dict[str, str]:
    creation_time = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    attributes = {
        "Conventions": "CF-1.6, ACDD-1.3",
        "title": f"Hybrid millidecade spectra of {context.name}",
        "summary": "Power spectral density of underwater sound, averaged over each minute.",
        "keywords": "ocean acoustics, ambient noise, hybrid millidecade spectra",
        "references": "Martin et al. 2021, doi:10.1121/10.0003324",
        "source": f"uwsep {__version__}",
        "history": f"{creation_time} uwsep report",
        "comment": "Welch's method, with 1 s Hann frames at 50% overlap.",
        "date_created": creation_time,
        "time_coverage_start": context.format_time(day * SECONDS_PER_DAY),
        "time_coverage_end": context.format_time((day + 1) * SECONDS_PER_DAY),
        "time_coverage_duration": "P1D",
        "time_coverage_resolution": "PT60S",
        "time_zone": "UTC" if context.is_utc else "unknown: times are the recorder's clock",
        "instrument": context.name,
        "calibration": escape_control_characters(context.calibration.format_summary()),
    }
    return attributes | ({"model_sha256": context.model.sha256} if context.model else {})
