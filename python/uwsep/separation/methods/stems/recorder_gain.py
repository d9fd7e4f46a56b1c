"""Removing a recorder's gain steps, fades and muting from the network's input.

The right masks don't depend on a frame's gain, but the noise floor in the network's features does.
A change of gain shifts every band by one amount, and the onset of a sound doesn't.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
lazy from scipy.optimize import isotonic_regression

from uwsep.dsp.decibels import power_to_db
from uwsep.models.stems.cells import RELATIVE_POWER_FLOOR

_CELLS_PER_BAND = 16
_MIN_BAND_COUNT = 8  # 1.8 kHz. In a narrower band, an airgun can have the background's spectrum.
_SMOOTHING_FRAME_COUNT = 9  # of a median filter, which preserves a step and ignores a click
_MAX_SHIFT_SPREAD_DB = 4  # between the bands of a frame whose gain is measured
_MIN_GAIN_RANGE_DB = 6  # Natural backgrounds vary by less than this in all bands at once.
_MAX_GAIN_SLOPE_DB = 1.5  # per frame; a faster change leaks into other cells
_SPREAD_FRAME_COUNT = 10  # on each side of a step, over which the infrasound filter spreads it
_MIN_MEASURED_FRACTION = 0.5  # of the frames
_MIN_MUTING_DB = 25  # the drop of the background under a tone that replaces it
_POWER_EPSILON = 1e-25  # relative to the peak; keeps the logarithm of an empty cell finite


def equalise_gain(power: np.ndarray) -> np.ndarray:
    """Give all frames of `power`, `(frames, cells)`, one gain and a background, in place.

    Returns whether each frame is still disturbed: muted, or holding the click of a step.
    """
    is_disturbed = np.zeros(len(power), bool)
    levels_db = _compute_band_levels_db(power)
    if levels_db.shape[1] < _MIN_BAND_COUNT or len(power) < 2 * _SMOOTHING_FRAME_COUNT:
        return is_disturbed
    if np.ptp(_smooth_frames(levels_db.mean(axis=1))) < _MIN_GAIN_RANGE_DB:
        return is_disturbed
    total_db = power_to_db(power.sum(axis=1, keepdims=True), _POWER_EPSILON)
    shifts_db = _compute_shifts_db(np.hstack([levels_db, total_db]))
    band_shifts_db, total_shift_db = np.sort(shifts_db[:, :-1]), shifts_db[:, -1]
    # The lowest and highest shifts are outliers if a band holds a call or the recorder's own noise.
    low_db, gain_db, high_db = band_shifts_db[:, [1, levels_db.shape[1] // 2, -2]].T
    spread_db = np.maximum(high_db - low_db, np.abs(total_shift_db - gain_db))
    measured_frames = np.flatnonzero(spread_db < _MAX_SHIFT_SPREAD_DB)
    if len(measured_frames) < _MIN_MEASURED_FRACTION * len(power):
        return is_disturbed

    is_muted = (gain_db < -_MIN_MUTING_DB) & (total_shift_db > 0)
    is_one_change = _is_monotonic(gain_db)  # An airgun's level both rises and falls.
    gain_db = np.interp(np.arange(len(power)), measured_frames, gain_db[measured_frames])
    if is_one_change and np.ptp(gain_db) > _MIN_GAIN_RANGE_DB:
        # A monotonic fit keeps the background's own modulation, which identifies a ship.
        gain_db = isotonic_regression(gain_db, increasing=gain_db[-1] > gain_db[0]).x
        is_disturbed = np.abs(np.gradient(gain_db)) > _MAX_GAIN_SLOPE_DB
        power *= 10 ** ((gain_db.min() - gain_db)[:, None] / 10)
        power /= power.max()
    if is_muted.any():  # The median of three excerpts holds the background, and none of its calls.
        excerpts = [np.resize(x, is_muted.sum()) for x in np.array_split(measured_frames, 3)]
        power[is_muted] += np.median(power[excerpts], axis=0)
    spread = np.convolve(is_disturbed | is_muted, np.ones(2 * _SPREAD_FRAME_COUNT + 1))
    return spread[_SPREAD_FRAME_COUNT:-_SPREAD_FRAME_COUNT] > 0


def _compute_band_levels_db(power: np.ndarray) -> np.ndarray:
    """Return `(frames, bands)`: mean levels of the occupied cells, which a tone hardly raises."""
    mean_power = power.mean(axis=0)
    cells = np.flatnonzero(mean_power > RELATIVE_POWER_FLOOR * mean_power.mean())
    bands = cells[: len(cells) - len(cells) % _CELLS_PER_BAND].reshape(-1, _CELLS_PER_BAND)
    return power_to_db(power.take(bands.T, axis=1), _POWER_EPSILON).mean(axis=1)


def _is_monotonic(gain_db: np.ndarray) -> bool:
    """Return whether `gain_db` lacks either a rise or a fall of `_MIN_GAIN_RANGE_DB`."""
    return any(
        (np.maximum.accumulate(x) - x).max() < _MIN_GAIN_RANGE_DB for x in (gain_db, -gain_db)
    )


def _smooth_frames(values: np.ndarray) -> np.ndarray:
    """Return the running median along the first axis."""
    padded = np.pad(values, {0: _SMOOTHING_FRAME_COUNT // 2}, "reflect")
    windows = sliding_window_view(padded, _SMOOTHING_FRAME_COUNT, axis=0)
    return np.sort(windows)[..., _SMOOTHING_FRAME_COUNT // 2]


def _compute_shifts_db(levels_db: np.ndarray) -> np.ndarray:
    """Return `levels_db`, smoothed and relative to the usual spectrum at the median gain."""
    shifts_db = _smooth_frames(levels_db)
    shifts_db = shifts_db - np.median(shifts_db, axis=0)
    gain_db = np.median(shifts_db, axis=1, keepdims=True)
    return shifts_db - np.median(shifts_db - gain_db, axis=0)
