"""Importance sampling of the time-frequency points of a segment that best indicate direction."""

from typing import NamedTuple

import numpy as np

from uwsep.support.sampling import sample_systematically

_DRAW_COUNT = 2560
_MAX_POWER_CHANNELS = 8
_TRANSIENT_POWER_RATIO = 6.0  # relative to a bin's geometric mean power
_ENERGY_WEIGHT, _TRANSIENT_WEIGHT = 0.5, 0.7
_RELATIVE_POWER_FLOOR = 1e-12  # fraction of the maximum power
_RELATIVE_MAGNITUDE_FLOOR = 1e-3  # fraction of a point's mean magnitude


class TimeFrequencyPoints(NamedTuple):
    """STFT values, each normalised to unit length across the channels."""

    values: np.ndarray
    """`(channels, points)`, with the channels equalised in level."""
    frequencies_hz: np.ndarray
    times_s: np.ndarray
    """Relative to the centre of the segment."""
    weights: np.ndarray
    """They sum to 1."""
    log_gains: np.ndarray
    """`(channels,)`: the gains that the equalisation removed, in nepers."""


def sample_points(
    spectrum: np.ndarray, bin_width_hz: float, hop_s: float, aperture_time_s: float
) -> TimeFrequencyPoints | None:
    """Sample `spectrum`, `(channels, bins, frames)`, by importance. Return None if it is silent.

    Importance grows with a point's power, and with its ratio to the bin's mean power at any
    absolute level. Wavelengths far longer than the aperture are down-weighted.
    """
    spectrum_by_frame = spectrum.mT
    frame_count, bin_count = spectrum_by_frame.shape[1:]
    power = np.zeros((frame_count, bin_count), np.float32)
    for channel_spectrum in spectrum_by_frame[:_MAX_POWER_CHANNELS]:
        power += abs(channel_spectrum) ** 2
    power[:, :2] = power[:, -1] = 0
    if not (power_floor := _RELATIVE_POWER_FLOOR * power.max()):
        return None
    frequencies_hz = np.arange(bin_count, dtype=np.float32) * np.float32(bin_width_hz)
    squared_phase = (2 * np.pi * aperture_time_s * frequencies_hz) ** 2
    directivity = squared_phase / (squared_phase + 0.01)
    amplitude = np.sqrt(power) * directivity
    mean_power = np.exp(np.log(power + power_floor).mean(axis=0))
    transience = np.sqrt(np.clip(power / mean_power - _TRANSIENT_POWER_RATIO, 0, 1e4)) * directivity
    importance = amplitude / amplitude.sum() + power * (_ENERGY_WEIGHT / power.sum())
    transience_total = transience.sum() + 0.02 * transience.size**0.75
    importance += transience * (_TRANSIENT_WEIGHT / transience_total)

    draws = sample_systematically(importance.ravel(), _DRAW_COUNT)
    point_indices, draw_counts = np.unique(draws, return_counts=True)
    frame_indices, bin_indices = np.divmod(point_indices, bin_count)
    values = spectrum_by_frame[:, frame_indices, bin_indices]
    weights = (draw_counts / _DRAW_COUNT).astype(np.float32)
    magnitudes = abs(values)
    log_gains = np.log(magnitudes / magnitudes.mean(axis=0) + _RELATIVE_MAGNITUDE_FLOOR) @ weights
    values *= np.exp(-log_gains)[:, None]
    values /= np.linalg.norm(values, axis=0)
    times_s = ((frame_indices - (frame_count - 1) / 2) * hop_s).astype(np.float32)
    return TimeFrequencyPoints(values, frequencies_hz[bin_indices], times_s, weights, log_gains)
