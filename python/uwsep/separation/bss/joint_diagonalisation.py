"""Demixing of sources that differ in their spectra or their time envelopes.

Ship noise is nearly Gaussian, so FastICA's contrast function is weak on it. This method instead
jointly diagonalises the channel covariance matrices of all patches of the spectrogram.
"""

import numpy as np

from uwsep.audio.excerpts import remove_dc_offset
from uwsep.dsp.transform import stft

_N_FFT, _FRAMES_PER_PATCH = 256, 32
_ITERATION_COUNT = 50
_MIN_RELATIVE_VARIANCE = 1e-11  # fraction of the largest; a smaller one is rounding error


def estimate_demixing_matrix(excerpts: list[np.ndarray], max_sources: int) -> np.ndarray:
    """Return `(sources, channels)`, which gives each source's image at the first channel.

    Each of `excerpts` is `(channels, samples)`. Linearly dependent channels give fewer sources.

    Examples:
        >>> tones = np.sin(np.outer([0.3, 1.1], np.arange(4000)))
        >>> mixing = np.array([[1, 0.5], [0.4, 1]])
        >>> abs(estimate_demixing_matrix([mixing @ tones], 2) @ mixing).round(2)
        array([[1. , 0. ],
               [0. , 0.5]])
    """
    covariances = np.concatenate([_compute_patch_covariances(excerpt) for excerpt in excerpts])
    whitening, reference_gains = compute_whitening(covariances.mean(axis=0), max_sources)
    demixing = _diagonalise_jointly(whitening @ covariances @ whitening.T)
    source_gains = reference_gains @ np.linalg.inv(demixing)
    return (source_gains[:, None] * demixing @ whitening)[np.argsort(-np.abs(source_gains))]


def compute_whitening(covariance: np.ndarray, max_components: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the whitening matrix, `(components, channels)`, and each component's gain.

    The gains reconstruct the first channel from the whitened components.
    """
    variances, axes = np.linalg.eigh(covariance)
    retained = np.flatnonzero(variances > _MIN_RELATIVE_VARIANCE * variances[-1])[-max_components:]
    standard_deviations, axes = np.sqrt(variances[retained]), axes[:, retained]
    return (axes / standard_deviations).T, axes[0] * standard_deviations


def _compute_patch_covariances(excerpt: np.ndarray) -> np.ndarray:
    spectrum = stft(remove_dc_offset(excerpt), _N_FFT).transpose(1, 0, 2)
    patches = np.array_split(spectrum, max(spectrum.shape[-1] // _FRAMES_PER_PATCH, 1), axis=-1)
    return np.concatenate([(patch @ patch.conj().mT).real for patch in patches])


def _diagonalise_jointly(covariances: np.ndarray) -> np.ndarray:
    """Return the demixing matrix that maximises a Gaussian likelihood, by iterative projection."""
    source_count = covariances.shape[-1]
    demixing = np.eye(source_count)
    flat_covariances = covariances.reshape(len(covariances), source_count * source_count)
    for _ in range(_ITERATION_COUNT):
        for source_index, row in enumerate(demixing):
            power = flat_covariances @ np.outer(row, row).ravel()
            # Adding the mean limits the weight of quiet patches, which contain mostly noise.
            weights = 1 / (power + power.mean())
            covariance = (weights @ flat_covariances).reshape(source_count, source_count)
            row[:] = np.linalg.solve(demixing @ covariance, np.eye(source_count)[source_index])
            row /= np.sqrt(row @ row)
    return demixing
