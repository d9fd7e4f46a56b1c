"""Synthetic calls, pings and blasts, which stand for the sounds that no annotation shows."""

from collections.abc import Collection

import numpy as np
from scipy import ndimage

from uwsep.adaptation.crops import CROP_FRAMES
from uwsep.models.stems.detector import BAND_COUNT, BandPowerStream, DetectorSettings
from uwsep.simulation.generators.table import GENERATORS

_KINDS_BY_STEM = {
    "biological": ("calls", "calls", "voices", "voices", "moans", "moans", "pulses", "clicks"),
    "sonar": ("pings", "chirp", "wavetrains"),
    "impulsive": ("blasts", "airguns"),
}
_SYNTHESIS_RATES = (2000, 4000, 4000, 16_000)  # the spectrogram is then scaled to the site's band
_SYNTHESIS_HOP_S = 0.032
_PEAK_SNR_RANGE_DB = (12, 30)
_MIN_EVENT_SNR = 3.0  # of a cell, for it to be inside a synthetic event's box
_MAX_BAND_SHIFT = 8


def synthesise_events(
    rng: np.random.Generator, count: int, stems: Collection[str] = ()
) -> np.ndarray:
    """Return the band powers `(count, frames, bands)` of events, each with a peak of about 1.

    They are of the kinds that belong to `stems`, or of all kinds if those are unknown.
    """
    if not stems or not set(stems) <= _KINDS_BY_STEM.keys():
        stems = _KINDS_BY_STEM.keys()
    kinds = [kind for stem in sorted(stems) for kind in _KINDS_BY_STEM[stem]]
    events: list[np.ndarray] = []
    while len(events) < count:
        sample_rate = float(rng.choice(_SYNTHESIS_RATES))
        grid = DetectorSettings(hop_s=_SYNTHESIS_HOP_S, low_hz=10, high_hz=sample_rate / 2)
        stream = BandPowerStream(grid, sample_rate)
        samples = GENERATORS[rng.choice(kinds)](rng, 2 * CROP_FRAMES * stream.hop, sample_rate)
        power = stream.push_samples(samples, is_last=True)
        power -= np.quantile(power, 0.3, axis=0)  # Whitening would remove a steady component.
        smoothed = ndimage.uniform_filter(power, (3, 1))
        if (peak := smoothed.max()) > 0:
            start = np.clip(smoothed.max(axis=1).argmax() - CROP_FRAMES // 2, 0, CROP_FRAMES)
            events.append(power[start : start + CROP_FRAMES].clip(0) / peak)
    return np.array(events, np.float32)


def add_events(
    rng: np.random.Generator, background: np.ndarray, events: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Add one of `events` to each of `background`. Return the sum, and the cells it dominates."""
    count = len(background)
    bands = np.arange(BAND_COUNT) + rng.integers(-_MAX_BAND_SHIFT, _MAX_BAND_SHIFT + 1, (count, 1))
    selected = events[rng.integers(len(events), size=count)]
    power = np.take_along_axis(selected, bands.clip(0, BAND_COUNT - 1)[:, None], axis=2)
    power *= ((bands >= 0) & (bands < BAND_COUNT))[:, None]
    power *= 10 ** (rng.uniform(*_PEAK_SNR_RANGE_DB, (count, 1, 1)) / 10)
    # The cross term of two sounds with random phases keeps the sum as irregular as a recording.
    cross_term = np.sqrt(power * background) * np.cos(rng.uniform(0, np.pi, power.shape))
    return (background + power + cross_term).astype(np.float32), power > _MIN_EVENT_SNR
