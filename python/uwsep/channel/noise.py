"""Additive noise at a specified signal-to-noise ratio."""

import numpy as np


def add_noise(mixture: np.ndarray, noise: np.ndarray, snr_db: float) -> np.ndarray:
    """Return `mixture` plus `noise`, scaled so that 10 log₁₀(Σx² / Σn²) is exactly `snr_db`.

    Both are `(channels, samples)`. The sums include every channel, so all hydrophones have the
    same noise floor.

    Examples:
        >>> add_noise(np.array([[3.0, 4.0]]), np.array([[0.0, 1.0]]), snr_db=20).tolist()
        [[3.0, 4.5]]
    """
    signal_energy, noise_energy = (np.square(x, dtype=float).sum() for x in (mixture, noise))
    if noise_energy == 0:
        return mixture
    return mixture + noise * float(np.sqrt(signal_energy / noise_energy) * 10 ** (-snr_db / 20))
