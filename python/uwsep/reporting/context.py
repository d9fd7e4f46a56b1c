"""What every output of one series depends on."""

from dataclasses import dataclass
from typing import Any

from uwsep.reporting.bands import Bands, get_bands
from uwsep.reporting.calibration import Calibration
from uwsep.reporting.series import format_clock_time
from uwsep.support.text import escape_table_cell


@dataclass(frozen=True)
class ModelInfo:
    """The stems model of a report, and its threshold for events."""

    name: str
    sha256: str
    track_names: tuple[str, ...]
    """The stems, and then the residual."""
    min_confidence: float
    """The minimum confidence of a listed event."""
    ship_level_error_db: dict[str, Any] | None
    """`median`, `p90` and `split`, if the error was measured."""


@dataclass(frozen=True)
class SeriesContext:
    """The settings of one series."""

    name: str
    channel_index: int
    is_utc: bool
    max_sample_rate: int
    calibration: Calibration
    model: ModelInfo | None

    @property
    def bands(self) -> Bands:
        """The bands of the highest sample rate."""
        return get_bands(self.max_sample_rate)

    @property
    def track_names(self) -> tuple[str, ...]:
        """The tracks that sum to the input. There are none without separation."""
        return self.model.track_names if self.model else ()

    @property
    def signal_labels(self) -> list[str]:
        """The `track` cells of the tables: the input, and then each track."""
        return [escape_table_cell(name) for name in ("input", *self.track_names)]

    @property
    def clock_name(self) -> str:
        """The name of the time zone."""
        return "UTC" if self.is_utc else "recorder clock"

    def format_time(self, time_s: float, timespec: str = "seconds") -> str:
        """Return ISO 8601 for seconds since 1970."""
        return format_clock_time(time_s, self.is_utc, timespec)
