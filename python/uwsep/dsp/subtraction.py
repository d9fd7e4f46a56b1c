"""Subtracting sources, or low frequencies, from `(channels, samples)` without temporary arrays."""

import numpy as np

from uwsep._core import native


def subtract_sources(samples: np.ndarray, sources: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return `samples` minus each of `sources`, and whether all of that is finite."""
    residual = np.empty(samples.shape, samples.dtype)
    sources = np.broadcast_to(sources, (len(sources), *samples.shape))
    return residual, native.subtract_sources(np.require(samples, None, "A"), sources, residual)


def subtract_lowpass(samples: np.ndarray, decimation: int, kernel: np.ndarray) -> np.ndarray:
    """Filter the means of `decimation` samples with a symmetric `kernel`, and subtract the result.

    The means are mirrored at both ends, and the filter's output is interpolated linearly.
    """
    output = np.empty(samples.shape, samples.dtype)
    native.subtract_lowpass(np.require(samples, None, "A"), decimation, kernel, output)
    return output
