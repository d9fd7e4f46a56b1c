"""The kernels of `auxiva` and `ilrma`, which estimate one demixing matrix for each bin."""

import numpy as np

from uwsep._core import native


def fit_auxiva(spectrum: np.ndarray, n_sources: int, n_iter: int) -> np.ndarray:
    """Return the filters of AuxIVA (Laplace prior), or of OverIVA if channels exceed sources.

    Args:
        spectrum: `(channels, bins, frames)`, with values of order 1.
        n_sources: At most the channel count.
        n_iter: The number of iterative projection updates, starting from the identity.

    Returns:
        `(sources, channels, bins)`, which give each source's image at the first channel.
    """
    filters = np.empty((n_sources, *spectrum.shape[:2]), np.complex64)
    native.auxiva(np.ascontiguousarray(spectrum.mT, np.complex64), n_iter, filters)
    return filters


def fit_ilrma(
    spectrum: np.ndarray, bases: np.ndarray, activations: np.ndarray, n_iter: int
) -> np.ndarray:
    """Return ILRMA's filters, where each source's variance is `bases.T @ activations`.

    Args:
        spectrum: `(channels, bins, frames)`, with values of order 1.
        bases: `(sources, components, bins)`, positive initial values.
        activations: `(sources, components, frames)`, positive initial values.
        n_iter: The number of updates, starting from the identity.

    Returns:
        `(sources, channels, bins)`, which give each source's image at the first channel.
    """
    filters = np.empty((len(bases), *spectrum.shape[:2]), np.complex64)
    factors = (np.ascontiguousarray(factor, np.float32) for factor in (bases, activations))
    native.ilrma(np.ascontiguousarray(spectrum.mT, np.complex64), n_iter, *factors, filters)
    return filters


def apply_filters(spectrum: np.ndarray, filters: np.ndarray) -> np.ndarray:
    """Filter `(channels, bins, frames)` into `(sources, bins, frames)`, in the input's dtype."""
    frame_major = np.ascontiguousarray(spectrum.mT)
    sources = np.empty((len(filters), *frame_major.shape[1:]), spectrum.dtype)
    native.apply_filters(frame_major, np.ascontiguousarray(filters, spectrum.dtype), sources)
    return sources.mT
