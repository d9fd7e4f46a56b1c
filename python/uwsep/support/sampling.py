"""Systematic sampling by weight, which has lower variance than independent sampling."""

import numpy as np


def sample_systematically(
    weights: np.ndarray, count: int, offset: float | np.ndarray = 0.5
) -> np.ndarray:
    """Return `count` sorted indices, one from each equal stratum of the cumulative `weights`.

    `offset`, from 0 to 1, is the relative position within each stratum.

    Examples:
        >>> sample_systematically(np.array([1, 0, 3]), 4).tolist()
        [0, 2, 2, 2]
    """
    cumulative_weights = np.cumsum(weights, dtype=float)
    thresholds = (np.arange(count) + offset) * (cumulative_weights[-1] / count)
    return np.searchsorted(cumulative_weights[:-1], thresholds, side="right")
