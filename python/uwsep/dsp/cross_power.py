"""Welch sums of each signal's cross-power with the first signal."""

import numpy as np

from uwsep._core import native


def sum_cross_power(signals: np.ndarray, window: np.ndarray, hop: int) -> np.ndarray:
    """Return Re(S X*), summed over the complete frames, as `(signals, bins)` in float32.

    X is the spectrum of `signals[0]`, and S that of each row of `signals`. Frame `t` starts at
    sample `t * hop`.
    """
    if signals.dtype != np.float32 or signals.strides[1] != signals.itemsize:
        signals = np.ascontiguousarray(signals, np.float32)
    sums = np.zeros((len(signals), len(window) // 2 + 1), np.float32)
    native.add_cross_power(signals, np.ascontiguousarray(window, np.float32), hop, sums)
    return sums
