"""The auditory weighting functions of NMFS (2024), for marine mammals in water."""

from typing import NamedTuple

import numpy as np

_HIGH_FREQUENCY_EXPONENT = 5


class HearingGroup(NamedTuple):
    """A group's title, and the parameters a, f₁, f₂ and C of its weighting."""

    title: str
    low_frequency_exponent: float
    low_cutoff_hz: float
    high_cutoff_hz: float
    gain_db: float


HEARING_GROUPS = {
    "lf": HearingGroup("Low-frequency cetaceans", 0.99, 168, 26_600, 0.12),
    "hf": HearingGroup("High-frequency cetaceans", 1.55, 1730, 129_000, 0.32),
    "vhf": HearingGroup("Very high-frequency cetaceans", 2.23, 5930, 186_000, 0.91),
    "pw": HearingGroup("Phocids in water", 1.63, 810, 68_300, 0.29),
    "ow": HearingGroup("Otariids in water", 1.58, 2530, 43_800, 1.37),
}


def compute_weighting_gains(frequencies_hz: np.ndarray) -> np.ndarray:
    """Return the power gain of each of `HEARING_GROUPS`, as `(frequencies, groups)`."""
    gains = []
    for _, exponent, low_cutoff_hz, high_cutoff_hz, gain_db in HEARING_GROUPS.values():
        low_ratio = (frequencies_hz / low_cutoff_hz) ** 2
        high_pass = (low_ratio / (1 + low_ratio)) ** exponent
        low_pass = (1 + (frequencies_hz / high_cutoff_hz) ** 2) ** -_HIGH_FREQUENCY_EXPONENT
        gains.append(10 ** (gain_db / 10) * high_pass * low_pass)
    return np.stack(gains, axis=-1)
