"""Conversion from sample values to pascals, for the methods that depend on absolute pressure."""

import numpy as np
from numpy.typing import ArrayLike

from uwsep.audio.recording import Recording
from uwsep.support.checks import validate_real_array
from uwsep.support.errors import InputError

ONE_PASCAL_DB = 120  # re 1 µPa
_MAX_FULL_SCALE_DB = 400


def broadcast_to_channels(values: ArrayLike, name: str, recording: Recording) -> np.ndarray:
    """Return one float for each channel. `values` has one element, or one for each channel."""
    channel_values = validate_real_array(values, name).astype(float).ravel()
    if len(channel_values) not in (1, recording.channel_count):
        raise InputError(
            f"{name} has {len(channel_values)} values, but {recording.name} has "
            f"{recording.channel_count} channels: give one value, or one for each channel"
        )
    return np.resize(channel_values, recording.channel_count)


def check_full_scale_db(levels_db: np.ndarray) -> None:
    """Raise `InputError` unless each of `levels_db` is between 0 and 400 dB re 1 µPa."""
    if not ((levels_db > 0) & (levels_db < _MAX_FULL_SCALE_DB)).all():
        raise InputError(
            f"full_scale_db is {levels_db.tolist()}, but must be the level in dB re 1 µPa of a "
            "sample value of 1: 20 log10(the converter's peak volts) - sensitivity - gain, "
            "such as 187.4 for 3 V, -177.9 dB re 1 V/µPa and no gain"
        )


def full_scale_db_to_gain(full_scale_db: ArrayLike, recording: Recording) -> np.ndarray:
    """Return the pressure in pascals of a sample value of 1, for each channel."""
    levels_db = broadcast_to_channels(full_scale_db, "full_scale_db", recording)
    check_full_scale_db(levels_db)
    return 10 ** ((levels_db - ONE_PASCAL_DB) / 20)


def gain_to_full_scale_db(gains: np.ndarray) -> list[float | None]:
    """Return the inverse of `full_scale_db_to_gain`, with None for a gain of 0."""
    return [
        round(ONE_PASCAL_DB + 20 * float(np.log10(gain)), 2) if gain else None for gain in gains
    ]


def estimate_dc_offset(excerpts: list[np.ndarray], recording: Recording) -> np.ndarray:
    """Return the recorder's DC offset, `(channels, 1)`. As a pressure it would model a false delay.

    In a recording shorter than 1 s, a mean within 3 standard deviations of zero is treated as
    infrasound, and the offset is 0.
    """
    samples = np.concatenate(excerpts, axis=1, dtype=float)
    mean = samples.mean(axis=1, keepdims=True)
    if recording.frame_count >= recording.sample_rate:
        return mean
    return mean * (np.abs(mean) > 3 * samples.std(axis=1, keepdims=True))
