"""Removing DC and infrasound, which go to the residual."""

from functools import lru_cache

import numpy as np

from uwsep.dsp.subtraction import subtract_lowpass

_MIN_FREQUENCY_HZ = 10


def remove_infrasound(samples: np.ndarray, sample_rate: float) -> np.ndarray:
    """Subtract DC and frequencies below 10 Hz, whose power can far exceed that of the signal.

    Zeroing the lowest STFT bin would also remove part of a fin whale's call. The low-pass filter
    runs on the means of segments of about a millisecond, so its cost is negligible.
    """
    decimation = max(int(sample_rate // 1000), 1)
    return subtract_lowpass(samples, decimation, _design_lowpass_filter(sample_rate / decimation))


@lru_cache(maxsize=8)
def _design_lowpass_filter(sample_rate: float) -> np.ndarray:
    """Return a Kaiser-windowed sinc of 0.7 s, whose stopband starts near `_MIN_FREQUENCY_HZ`."""
    time_s = np.arange(-int(0.35 * sample_rate), int(0.35 * sample_rate) + 1) / sample_rate
    kernel = np.sinc(2 * 0.7 * _MIN_FREQUENCY_HZ * time_s) * np.kaiser(len(time_s), 5)
    return kernel / kernel.sum()
