"""Grouping the channels that receive the same sound, so that each group needs one set of masks."""

import numpy as np

from uwsep.dsp.decibels import power_to_db

_BAND_COUNT = 16
_FRAME_STRIDE = 2  # adjacent frames overlap by 75%, and add little information
_PATCH_FRAME_COUNT = 8  # after the stride
_MAX_DIFFERENCE_DB = 4.0  # independent noise of one spectrum rarely differs by more in a patch
_RELATIVE_POWER_FLOOR = 1e-9  # of the channel's mean patch power


def group_channels(power: np.ndarray) -> list[list[int]]:
    """Return groups of channels whose coarse spectrograms differ only by a constant gain.

    A noisy or dead channel, or one that is near another source, forms a group of its own.
    `power` is `(channels, frames, cells)`.
    """
    if len(power) == 1:
        return [[0]]
    groups: list[list[int]] = []
    group_levels_db: list[np.ndarray] = []
    for channel_index, channel_power in enumerate(power):
        levels_db = _compute_patch_levels(channel_power[::_FRAME_STRIDE])
        for group, reference_db in zip(groups, group_levels_db, strict=True):
            difference_db = levels_db - reference_db
            if np.abs(difference_db - np.median(difference_db)).max() < _MAX_DIFFERENCE_DB:
                group.append(channel_index)
                break
        else:
            groups.append([channel_index])
            group_levels_db.append(levels_db)
    return groups


def _compute_patch_levels(power: np.ndarray) -> np.ndarray:
    """Return `(patches, bands)` in dB, relative to their mean power."""
    patch_count = max(len(power) // _PATCH_FRAME_COUNT, 1)
    patch_power = np.array([frames.sum(axis=0) for frames in np.array_split(power, patch_count)])
    band_power = patch_power.reshape(patch_count, _BAND_COUNT, -1).sum(axis=-1, dtype=float)
    return power_to_db(band_power / (band_power.mean() or 1), _RELATIVE_POWER_FLOOR)
