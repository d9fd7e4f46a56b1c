"""The options that select a batch's output files."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from uwsep.analysis.confidence import check_min_confidence
from uwsep.audio.calibration import broadcast_to_channels, check_full_scale_db
from uwsep.audio.calibration_curves import CalibrationCurve
from uwsep.audio.recording import Recording
from uwsep.audio.start_times import check_clock_options
from uwsep.audio.timeline import Timeline, format_start_time, read_timeline
from uwsep.separation.separator import RESIDUAL
from uwsep.support.checks import validate_positive_number
from uwsep.support.errors import InputError
from uwsep.support.text import split_comma_list

LEVELS_FILE_NAME = "levels.csv"
EVENTS_FILE_NAME = "events.txt"
SPECTROGRAMS_FILE_NAME = "spectrograms.png"
BEARINGS_FILE_NAME = "bearings.png"


def parse_track_names(names: str | Sequence[str] | None) -> tuple[str, ...]:
    """Return the unique names in a comma-separated string, or in a sequence of such strings."""
    return tuple(dict.fromkeys(split_comma_list(names)))


@dataclass(frozen=True)
class OutputOptions:
    """The output options of `separate_files`. Each field is the parameter of the same name."""

    stems: tuple[str, ...] | None
    remove: tuple[str, ...]
    format: str
    tables_only: bool
    levels: bool
    interval: float
    events: bool
    min_confidence: float
    plot: bool
    full_scale_db: tuple[float, ...] | None
    utc_offset: float | None
    time_format: str | None = None
    calibration: CalibrationCurve | None = None

    def __post_init__(self) -> None:
        if self.format not in ("wav", "flac"):
            raise InputError(f"format must be 'wav' or 'flac', not {self.format!r}")
        if not 0.01 <= validate_positive_number(self.interval, "interval") <= 1e7:
            raise InputError(f"interval must be from 0.01 to 1e7 seconds, not {self.interval}")
        check_clock_options(self.utc_offset, self.time_format)
        if self.calibration and not (self.levels or self.plot):
            raise InputError("calibration applies only to levels and plot: add one of them")
        check_min_confidence(self.min_confidence)
        check_full_scale_db(np.array(self.full_scale_db or ()))
        if self.tables_only and (self.stems or self.remove):
            raise InputError("tables_only=True writes no tracks: omit stems and remove")
        if self.tables_only and not (self.levels or self.events or self.plot):
            raise InputError("tables_only=True leaves nothing to write: add levels, events or plot")

    def list_audio_files(self, track_names: Sequence[str]) -> dict[str, str | None]:
        """Map each audio file name to its track, or to None for the input minus `remove`.

        Raises `InputError` if `stems` or `remove` has a name that is not in `track_names`.
        """
        for name in (*(self.stems or ()), *self.remove):
            if name not in track_names:
                raise InputError(
                    f"there is no track {name!r}: choose from {', '.join(track_names)}"
                )
        selected_names = self.stems or (() if self.remove or self.tables_only else track_names)
        files: dict[str, str | None] = {f"{name}.{self.format}": name for name in selected_names}
        if self.remove:
            files[f"{self.remainder_name}.{self.format}"] = None
        return files

    @property
    def remainder_name(self) -> str:
        """The name of the track that is the input minus `remove`."""
        return f"without_{'_'.join(self.remove)}"

    def list_files(
        self, track_names: Sequence[str], details: dict[str, Any], timeline: Timeline | None
    ) -> dict[str, dict[str, Any]]:
        """Map each output file name to the options that its content depends on."""
        full_scale: Any = self.full_scale_db and list(self.full_scale_db)
        if self.calibration:  # One key holds both, so that omitting the curve is also a change.
            curve_hash = hashlib.sha256(repr(self.calibration).encode()).hexdigest()
            full_scale = {"offsets_db": full_scale, "curve_sha256": curve_hash}
        calibration = {"full_scale_db": full_scale}
        files: dict[str, dict[str, Any]] = {name: {} for name in self.list_audio_files(track_names)}
        residual_name = f"{RESIDUAL}.{self.format}"
        if residual_name in files and details.get("reference_channel"):
            files[residual_name] = {"reference_channel": details["reference_channel"]}
        # Release 0.1.0 ignored gaps, so only its tables of continuous files remain valid.
        segment_count = len(timeline.first_frames) if timeline else 1
        gaps = {"segment_count": segment_count} if segment_count > 1 else {}
        if self.levels:
            timing = {
                "interval": self.interval,
                "utc_offset": self.utc_offset,
                "start_time": format_start_time(timeline),
            }
            files[LEVELS_FILE_NAME] = timing | calibration | gaps
        if self.events:
            selection = {"min_confidence": self.min_confidence}
            files[EVENTS_FILE_NAME] = {"start_time": format_start_time(timeline)} | selection | gaps
        if self.plot:
            files[SPECTROGRAMS_FILE_NAME] = calibration | {"remove": list(self.remove)}
        if self.plot and "bearing_track" in details:
            files[BEARINGS_FILE_NAME] = {}
        return files

    def read_timeline(self, path: Path, sample_rate: float) -> Timeline | None:
        """Return the clock times of a file's frames, if its name or metadata has a time."""
        return read_timeline(
            path, sample_rate, utc_offset=self.utc_offset, time_format=self.time_format
        )

    def broadcast_full_scale_db(self, recording: Recording) -> np.ndarray | None:
        """Return `full_scale_db` with one value per channel of `recording`."""
        if self.full_scale_db is None:
            return None
        return broadcast_to_channels(self.full_scale_db, "full_scale_db", recording)
