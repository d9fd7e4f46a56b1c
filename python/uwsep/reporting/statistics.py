"""Means and percentiles of levels. A level is NaN if unmeasured, and -inf if it has no power."""

import numpy as np

PERCENTILES = (5, 10, 25, 50, 75, 90, 95)
"""The 5th percentile is exceeded 95% of the time, and is also called L95."""
STATISTICS = ("mean", *(f"p{percentile}" for percentile in PERCENTILES), "total_sel")


def convert_to_db(power: np.ndarray) -> np.ndarray:
    """Return 10 log₁₀ of `power`, where 0 gives -inf without a warning."""
    with np.errstate(divide="ignore"):
        return 10 * np.log10(power)


def convert_to_power(levels_db: np.ndarray) -> np.ndarray:
    """Return the power of each level, with 0 for NaN."""
    return np.fmax(np.exp(levels_db * np.float32(np.log(10) / 10)), 0)


def divide_where_positive(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Return the quotient, with NaN where `denominator` is not positive."""
    return numerator / np.where(denominator > 0, denominator, np.nan)


def compute_statistics(levels_db: np.ndarray, effort_s: np.ndarray) -> np.ndarray:
    """Reduce `(minutes, metrics)` to `(STATISTICS, metrics)`.

    The mean is of power, weighted by `effort_s`. Percentiles interpolate between minutes.
    """
    is_measured = ~np.isnan(levels_db)
    exposure = np.einsum("m,mk->k", effort_s, convert_to_power(levels_db))
    duration_s = np.einsum("m,mk->k", effort_s, is_measured)
    positions = np.outer(PERCENTILES, np.maximum(is_measured.sum(axis=0) - 1, 0)) / 100
    sorted_db = np.sort(levels_db, axis=0)  # NaN sorts last
    lower_db, upper_db = (
        np.take_along_axis(sorted_db, indices.astype(int), axis=0)
        for indices in (np.floor(positions), np.ceil(positions))
    )
    with np.errstate(invalid="ignore"):
        interpolated_db = lower_db + (upper_db - lower_db) * (positions % 1)
    mean_db = convert_to_db(divide_where_positive(exposure, duration_s))
    percentiles_db = np.where(np.isneginf(lower_db), lower_db, interpolated_db)
    return np.vstack([mean_db, percentiles_db, mean_db + convert_to_db(duration_s)])
