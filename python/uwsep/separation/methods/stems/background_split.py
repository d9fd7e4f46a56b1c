"""Averaging the split of the background between `ship` and `ambient`.

The network sees 9 s, in which steady noise with few lines can pass for either. So where the
background's spectrum hasn't changed, the split is averaged with that of the preceding blocks.
"""

from typing import NamedTuple

import numpy as np

from uwsep.dsp.decibels import power_to_db

BACKGROUND_STEMS = ("ship", "ambient")

_MAX_AVERAGING_TIME_S = 60.0
_LEVEL_TOLERANCE_DB = 4.0  # a change of this size in a cell scales the past's weight by 1 / e
_RELATIVE_POWER_FLOOR = 1e-12  # of the loudest cell
_CONTINUED_CELLS = slice(-24, -6)  # 15 to 21 kHz for a network at 48 kHz
_EPSILON = 1e-30  # avoids division by zero


class BackgroundHistory(NamedTuple):
    """The state of one channel's average. Each field has one value for each cell."""

    ship_fraction: np.ndarray
    level_db: np.ndarray
    duration_s: np.ndarray


def measure_backgrounds(masks: np.ndarray, power: np.ndarray, indices: list[int]) -> np.ndarray:
    """Return `(2, cells)`: the mean power of the two stems of `masks` at `indices`."""
    power = power[:, : masks.shape[2]]
    return np.array([np.einsum("tf,tf->f", masks[i], power) for i in indices], float) / len(power)


def average_split(
    masks: np.ndarray,
    indices: list[int],
    background_power: np.ndarray,
    history: BackgroundHistory | None,
    duration_s: float,
) -> BackgroundHistory:
    """Move the split in `masks` to its running average, in place, and return the new history.

    Args:
        masks: `(stems, frames, cells)`.
        indices: Those of `BACKGROUND_STEMS` in `masks`.
        background_power: From `measure_backgrounds`.
        history: The preceding block's result, if any.
        duration_s: The time that this block adds.
    """
    total_power = background_power.sum(axis=0)
    floor = _RELATIVE_POWER_FLOOR * total_power.max() + _EPSILON
    fraction = (background_power[0] + floor / 2) / (total_power + floor)
    level_db = power_to_db(total_power, floor)
    if history is None or len(history.level_db) != len(level_db):
        return BackgroundHistory(fraction, level_db, np.full(len(level_db), duration_s))

    similarity = np.exp(-np.square((level_db - history.level_db) / _LEVEL_TOLERANCE_DB))
    past_s = similarity * np.minimum(history.duration_s, _MAX_AVERAGING_TIME_S - duration_s).clip(0)
    weight = duration_s / (duration_s + past_s)
    target = history.ship_fraction + weight * (fraction - history.ship_fraction)
    # One stem gives a constant part of its mask to the other, so their sum doesn't change.
    to_ship = ((target - fraction) / (1 - fraction + _EPSILON)).clip(0, 1).astype(masks.dtype)
    to_ambient = ((fraction - target) / (fraction + _EPSILON)).clip(0, 1).astype(masks.dtype)
    ship, ambient = (masks[index] for index in indices)
    transfer = to_ship * ambient - to_ambient * ship
    ship += transfer
    ambient -= transfer
    level_db = history.level_db + weight * (level_db - history.level_db)
    return BackgroundHistory(target, level_db, duration_s + past_s)


def copy_split(
    masks: np.ndarray, source_masks: np.ndarray, is_source: np.ndarray, indices: list[int]
) -> None:
    """Give `masks` the split of `source_masks`, in place.

    `source_masks` has the frames for which `is_source`. The other frames get its mean split.
    """
    source = source_masks[indices] + _EPSILON
    fractions = source.mean(axis=1, keepdims=True).repeat(len(is_source), axis=1)
    fractions[:, is_source] = source
    _set_split(masks, fractions, indices)


def continue_split(
    ultrasonic_masks: np.ndarray, audible_masks: np.ndarray, indices: list[int]
) -> None:
    """Give `ultrasonic_masks` the split at the top of `audible_masks`, in place.

    Only lower frequencies tell a ship from the sea.
    """
    fractions = audible_masks[indices, :, _CONTINUED_CELLS].mean(axis=(1, 2), keepdims=True)
    _set_split(ultrasonic_masks, fractions + _EPSILON, indices)


def _set_split(masks: np.ndarray, weights: np.ndarray, indices: list[int]) -> None:
    """Divide the sum of the `masks` at `indices` in proportion to `weights`, in place."""
    masks[indices] = weights / weights.sum(axis=0) * masks[indices].sum(axis=0)
