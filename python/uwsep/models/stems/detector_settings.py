"""The settings of an adapted model's detectors."""

from typing import Self

import numpy as np
from pydantic import Field, model_validator

from uwsep.support.toml_files import Section

BAND_COUNT = 40


class DetectorOutput(Section):
    """One output of a detector."""

    stem: str
    label: str = ""
    """The label to detect. If empty, the output is the log-odds that an event of `stem` is real."""
    low_hz: float = Field(default=0, ge=0)
    high_hz: float = Field(default=0, ge=0)
    duration_s: float = Field(default=0, ge=0, le=3600)
    """The median duration of the label's calls, whose band is `low_hz` to `high_hz`."""


class DetectorSettings(Section):
    """A detector's time-frequency grid and outputs."""

    hop_s: float = Field(ge=1e-4, le=10)
    low_hz: float = Field(ge=0)
    high_hz: float = Field(gt=0, le=5e6)
    outputs: tuple[DetectorOutput, ...] = Field(default=(), max_length=256)
    member_count: int = Field(default=1, ge=1, le=16)
    """The number of networks in the ensemble."""

    @model_validator(mode="after")
    def _validate_band(self) -> Self:
        if self.low_hz >= self.high_hz:
            raise ValueError(f"low_hz={self.low_hz} must be below high_hz={self.high_hz}")
        return self

    @property
    def edges_hz(self) -> np.ndarray:
        """The `BAND_COUNT + 1` band edges, uniform in the square root of frequency."""
        return np.linspace(self.low_hz**0.5, self.high_hz**0.5, BAND_COUNT + 1) ** 2

    def get_band_range(self, low_hz: float, high_hz: float) -> tuple[int, int]:
        """Return the start and stop indices of the bands that overlap a frequency range."""
        edges_hz = self.edges_hz
        return int((edges_hz[1:] <= low_hz).sum()), int((edges_hz[:-1] < high_hz).sum())
