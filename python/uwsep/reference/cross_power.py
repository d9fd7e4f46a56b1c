"""The reference implementation of `uwsep.dsp.cross_power`."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def sum_cross_power(signals: np.ndarray, window: np.ndarray, hop: int) -> np.ndarray:
    """Return Re(S X*) summed over frames, in float64. `signals` must contain at least one frame."""
    frames = sliding_window_view(signals.astype(float), len(window), axis=-1)[:, ::hop]
    spectra = np.fft.rfft(frames * window)
    return (spectra * spectra[0].conj()).real.sum(axis=1)
