"""The calibration of each series."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from uwsep.audio.calibration import check_full_scale_db
from uwsep.audio.calibration_curves import CalibrationCurve, load_calibration_curve
from uwsep.reporting.series import Series
from uwsep.support.checks import validate_real_array
from uwsep.support.errors import InputError


@dataclass(frozen=True)
class Calibration:
    """The conversion from dB re full scale to dB re 1 µPa. It is the identity if both are None."""

    full_scale_db: float | None = None
    curve: CalibrationCurve | None = None
    curve_file_name: str | None = None
    peak_volts: float | None = None

    @property
    def is_calibrated(self) -> bool:
        """Whether levels are re 1 µPa."""
        return self.full_scale_db is not None or self.curve is not None

    @property
    def table_unit(self) -> str:
        """The `unit` cell of the tables."""
        return "dB re 1 uPa" if self.is_calibrated else "dB re full scale"

    def get_offsets_db(self, frequencies_hz: np.ndarray) -> np.ndarray:
        """Return the dB to add to a level re full scale, at each of `frequencies_hz`."""
        curve_db = self.curve.get_offsets_db(frequencies_hz) if self.curve else 0 * frequencies_hz
        return curve_db + (self.full_scale_db or 0)

    def format_summary(self) -> str:
        """Return a sentence for the page and the NetCDF files."""
        if self.curve is None:
            if self.full_scale_db is None:
                return "None. Levels are relative to the recorder's full scale."
            return f"A full scale of {self.full_scale_db:g} dB re 1 µPa at every frequency."
        frequencies_hz = np.array(self.curve.frequencies_hz)
        offsets_db = self.get_offsets_db(frequencies_hz)
        voltage = "" if self.peak_volts is None else f", at a peak of {self.peak_volts:g} V"
        return (
            f"The curve in {self.curve_file_name}{voltage}: a full scale of {offsets_db.min():.1f} "
            f"to {offsets_db.max():.1f} dB re 1 µPa, from {frequencies_hz[0]:,g} to "
            f"{frequencies_hz[-1]:,g} Hz, and constant outside that range."
        )


def resolve_calibrations(
    series_list: Sequence[Series], arguments: dict[str, Any]
) -> dict[str, Calibration]:
    """Map each series' name to its calibration.

    `arguments` has `full_scale_db`, `calibration` and `peak_volts`. Each is one value, or a mapping
    from the names of recorders or series. `full_scale_db` may also have one value per channel.
    """
    names = {name for series in series_list for name in (series.name, series.recorder_name)}
    for parameter, value in arguments.items():
        if isinstance(value, Mapping) and (unknown_names := value.keys() - names):
            raise InputError(
                f"{parameter} names {min(map(repr, unknown_names))}, which is not a recorder: "
                f"choose from {', '.join(sorted(names))}"
            )
    calibrations = {}
    for series in series_list:
        values = {
            parameter: value.get(series.name, value.get(series.recorder_name))
            if isinstance(value, Mapping)
            else value
            for parameter, value in arguments.items()
        }
        path, peak_volts = values["calibration"], values["peak_volts"]
        siblings = [other for other in series_list if other.recorder_name == series.recorder_name]
        full_scale_db = _select_full_scale_db(values["full_scale_db"], series, siblings)
        curve = load_calibration_curve(path, peak_volts, has_full_scale_db=bool(full_scale_db))
        file_name = path and Path(path).name
        calibrations[series.name] = Calibration(full_scale_db, curve, file_name, peak_volts)
    return calibrations


def _select_full_scale_db(value: Any, series: Series, siblings: list[Series]) -> float | None:
    if value is None:
        return None
    levels_db = validate_real_array(value, "full_scale_db").astype(float).ravel()
    check_full_scale_db(levels_db)
    if len(levels_db) not in (1, len(siblings)):
        raise InputError(
            f"full_scale_db has {len(levels_db)} values, but {series.recorder_name} has "
            f"{len(siblings)} selected channels: give one value, or one for each channel"
        )
    return float(np.resize(levels_db, len(siblings))[siblings.index(series)])
