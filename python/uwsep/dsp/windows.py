"""Periodic windows, and the nonzero overlap-add condition for inverting an STFT."""

from functools import lru_cache

import numpy as np
from numpy.typing import DTypeLike
lazy from scipy.signal import get_window

from uwsep.support.checks import check_finite, validate_real_array
from uwsep.support.errors import InputError

Window = str | tuple | np.ndarray
"""A name or a tuple that `scipy.signal.get_window` takes, `"sqrt-hann"`, or the samples."""

_MIN_ENVELOPE_RATIO = 1e-10  # minimum over maximum of the overlap-added squared window


def get_window_samples(window: Window, n_fft: int, dtype: DTypeLike) -> np.ndarray:
    """Return the `n_fft` samples of `window`."""
    if isinstance(window, str | tuple):
        return _create_named_window(window, n_fft, np.dtype(dtype))
    samples = validate_real_array(window, "window")
    if samples.shape != (n_fft,):
        raise InputError(f"window must have n_fft = {n_fft} samples, not shape {samples.shape}")
    check_finite(samples, "window")
    return np.ascontiguousarray(samples, dtype)


def check_invertible(window: Window, n_fft: int, hop: int) -> None:
    """Raise `InputError` unless windows spaced by `hop` give every sample a nonzero weight."""
    if isinstance(window, str | tuple):
        _check_named_window_envelope(window, n_fft, hop)
    else:
        _check_envelope(get_window_samples(window, n_fft, np.float64), hop)


@lru_cache(maxsize=64)
def _check_named_window_envelope(window: str | tuple, n_fft: int, hop: int) -> None:
    _check_envelope(get_window_samples(window, n_fft, np.float64), hop)


def _check_envelope(window: np.ndarray, hop: int) -> None:
    if hop <= len(window):
        squared_window = np.zeros(-(-len(window) // hop) * hop)
        np.square(window, out=squared_window[: len(window)])
        envelope = squared_window.reshape(-1, hop).sum(axis=0)
        if envelope.min() > _MIN_ENVELOPE_RATIO * envelope.max():
            return
    raise InputError(
        f"this window of {len(window)} samples can't be inverted at hop = {hop}, because "
        "some samples get zero weight: use a smaller hop"
    )


@lru_cache(maxsize=16)
def _create_named_window(window: str | tuple, n_fft: int, dtype: np.dtype) -> np.ndarray:
    # Importing `scipy.signal` takes half a second, so the default windows are computed here.
    if window in ("hann", "sqrt-hann") and n_fft > 1:
        samples = np.sin(np.pi * np.arange(n_fft) / n_fft) ** (2 if window == "hann" else 1)
    else:
        try:
            samples = get_window(window, n_fft)
        except (ValueError, TypeError) as error:
            raise InputError(f"window {window!r} is invalid: {error}") from error
    samples = samples.astype(dtype)
    samples.flags.writeable = False
    return samples
