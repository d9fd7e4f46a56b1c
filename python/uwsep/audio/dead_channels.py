"""Detecting dead channels: those more than 40 dB below the median channel."""

import warnings

import numpy as np

from uwsep.audio.excerpts import compute_peak_amplitude, remove_dc_offset
from uwsep.audio.recording import Recording

_DEAD_AMPLITUDE_RATIO = 0.01
_MAX_QUIET_EXCERPT_FRACTION = 0.25


def detect_quiet_channels(
    levels: np.ndarray, reference_level: np.ndarray | None = None
) -> np.ndarray:
    """Return a mask of the amplitudes, `(..., channels)`, over 40 dB below `reference_level`.

    `reference_level` is by default the median over channels.
    """
    if reference_level is None:
        reference_level = _compute_median_level(levels)
    return levels < _DEAD_AMPLITUDE_RATIO * reference_level


def detect_active_channels(excerpts: list[np.ndarray]) -> np.ndarray:
    """Return a mask of the channels that are quiet in at most a quarter of `excerpts`."""
    levels = np.array(
        [
            remove_dc_offset(excerpt / compute_peak_amplitude(excerpt)).std(axis=-1)
            for excerpt in excerpts
        ]
    )
    median_level = _compute_median_level(levels)
    reference_level = np.where(median_level > 0, median_level, levels.max(axis=1, keepdims=True))
    is_quiet = detect_quiet_channels(levels, reference_level)
    return is_quiet.mean(axis=0) <= _MAX_QUIET_EXCERPT_FRACTION


def report_dead_channels(recording: Recording, active_channels: np.ndarray) -> np.ndarray:
    """Warn about the channels outside the mask `active_channels`, and return the others' indices.

    If no channel is active, all are returned.
    """
    if not active_channels.any():
        return np.arange(recording.channel_count)
    if not active_channels.all():
        dead_indices = ", ".join(map(str, np.flatnonzero(~active_channels)))
        message = f"{recording.name}: excluded dead channel {dead_indices}, counted from 0"
        if not active_channels[0]:
            message += f"; the reference channel is {active_channels.argmax()}"
        warnings.warn(message, stacklevel=2)
    return np.flatnonzero(active_channels)


def _compute_median_level(levels: np.ndarray) -> np.ndarray:
    """Return the upper median over the last axis, as `(..., 1)`."""
    return np.sort(levels)[..., levels.shape[-1] // 2, None]
