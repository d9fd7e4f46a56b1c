"""Signal primitives shared by the generators: coloured noise, smooth noise and gain curves."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy import fft

from uwsep.support.errors import InputError

MIN_FFT_SIZE = 16
# The slope in dB per octave of the gain f², which is 40 log10(2).
SECOND_ORDER_DB_PER_OCTAVE = 12.04
_MIN_GAIN_NEPERS = -20
_MAX_CACHED_KNOT_SPACING = 1 << 15


def generate_coloured_noise(
    rng: np.random.Generator,
    sample_count: int,
    sample_rate: float,
    compute_gain: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """Return float32 Gaussian noise of unit RMS, shaped by `compute_gain(frequencies_hz)`."""
    n_fft = fft.next_fast_len(max(sample_count, MIN_FFT_SIZE), real=True)
    spectrum = rng.standard_normal(2 * (n_fft // 2 + 1), np.float32).view(np.complex64)
    spectrum[0] = 0
    frequencies_hz = np.arange(1, len(spectrum), dtype=np.float32) * (sample_rate / n_fft)
    spectrum[1:] *= compute_gain(frequencies_hz)
    return normalise_rms(fft.irfft(spectrum, n_fft)[:sample_count])


def _compute_smoothstep(length: int) -> np.ndarray:
    ramp = np.linspace(0, 1, length, endpoint=False, dtype=np.float32)
    return ramp * ramp * (3 - 2 * ramp)


_get_cached_smoothstep = lru_cache(maxsize=16)(_compute_smoothstep)


def generate_smooth_noise(
    rng: np.random.Generator, sample_count: int, sample_rate: float, knot_interval_s: float
) -> np.ndarray:
    """Return float32 noise of about unit variance: Gaussian knots joined by smoothstep curves."""
    knot_spacing = min(max(round(knot_interval_s * sample_rate), 1), 8 * sample_count)
    knots = rng.standard_normal(sample_count // knot_spacing + 3, np.float32)
    is_cached = knot_spacing <= _MAX_CACHED_KNOT_SPACING
    smoothstep = (_get_cached_smoothstep if is_cached else _compute_smoothstep)(knot_spacing)
    curve = (knots[1:] - knots[:-1])[:, None] * smoothstep
    curve += knots[:-1, None]
    offset = rng.integers(knot_spacing)
    return curve.ravel()[offset : offset + sample_count]


def generate_spectral_ripple(
    rng: np.random.Generator, frequencies_hz: np.ndarray, deviation_db: float
) -> np.ndarray:
    """Return a gain interpolated between random octave levels of standard `deviation_db`."""
    octaves = np.arange(18)
    octave_levels_db = rng.normal(0, deviation_db, len(octaves))
    levels_db = np.interp(np.log2(frequencies_hz), octaves, octave_levels_db)
    return np.exp(levels_db.astype(np.float32) * np.float32(np.log(10) / 20))


def compute_bandpass_gain(
    frequencies_hz: np.ndarray, centre_hz: float, lower_slope: float, upper_slope: float
) -> np.ndarray:
    """Return a gain of 1 at `centre_hz`, with the given asymptotic slopes in dB per octave."""
    octaves = np.log2(frequencies_hz / np.float32(centre_hz))
    smoothed_distance = np.sqrt(np.square(octaves) + 0.25) - 0.5
    slopes = np.where(octaves < 0, np.float32(lower_slope), np.float32(upper_slope))
    gain_nepers = slopes * smoothed_distance * np.float32(-np.log(10) / 20)
    return np.exp(np.maximum(gain_nepers, _MIN_GAIN_NEPERS))


def normalise_rms(signal: np.ndarray) -> np.ndarray:
    """Return `signal` scaled to an RMS of 1, or unchanged if it is all zeros."""
    rms = float(np.sqrt(np.square(signal).mean()))
    return signal / rms if rms > 0 else signal


def check_below_nyquist(sample_rate: float, **frequencies_hz: float) -> None:
    """Raise `InputError` unless each of `frequencies_hz` is below half of `sample_rate`."""
    for name, frequency_hz in frequencies_hz.items():
        if not frequency_hz < sample_rate / 2:
            raise InputError(
                f"{name} is {frequency_hz:g} Hz, but must be below {sample_rate / 2:g} Hz to "
                "avoid aliasing: lower it, or raise sample_rate"
            )
