"""`fastica`: FastICA (Hyvärinen's symmetric fixed-point iteration), for instantaneous mixtures."""

import warnings

import numpy as np

from uwsep.audio.recording import Recording
from uwsep.separation.bss.demixing import MAX_ITERATIONS, select_fitting_excerpts
from uwsep.separation.bss.joint_diagonalisation import compute_whitening
from uwsep.separation.separator import (
    BlockResult,
    Separator,
    get_default_track_layout,
    make_source_names,
)
from uwsep.support.checks import validate_integer

DEFAULT_MODEL: str | None = None
get_track_layout = get_default_track_layout

_EXCERPT_LENGTH = 1 << 14
_MAX_FITTED_SAMPLES = 1 << 16
_BLOCK_LENGTH = 1 << 16
_TOLERANCE = 1e-4  # of 1 - |cosine| between successive rows of the rotation


def create_separator(
    recording: Recording, *, n_sources: int, n_iter: int = 200, seed: int = 0
) -> Separator:
    """Fit one demixing matrix, and project each source back onto the reference channel.

    Args:
        recording: With at least `n_sources` channels.
        n_sources: The number of tracks.
        n_iter: The maximum number of fixed-point iterations.
        seed: For the subsample and the initial matrix.
    """
    n_iter = validate_integer(n_iter, "n_iter", maximum=MAX_ITERATIONS)
    excerpts, active_channels = select_fitting_excerpts(
        recording, "fastica", n_sources, _EXCERPT_LENGTH
    )
    samples = np.concatenate(excerpts, axis=1)
    if samples.shape[1] > _MAX_FITTED_SAMPLES:  # A constant stride could alias a tone.
        indices = np.random.default_rng(seed).integers(samples.shape[1], size=_MAX_FITTED_SAMPLES)
        samples = samples.take(np.sort(indices), axis=1)
    fitted_matrix = fit_fastica(samples.astype(float), n_sources, n_iter, seed)
    demixing_matrix = np.zeros((n_sources, recording.channel_count), recording.dtype)
    demixing_matrix[: len(fitted_matrix), active_channels] = fitted_matrix
    reference_channel = int(active_channels[0])
    return Separator(
        names=make_source_names(n_sources),
        separate_block=lambda block, _start: BlockResult(demixing_matrix @ block),
        sample_rate=recording.sample_rate,
        block_length=_BLOCK_LENGTH,
        context_length=0,
        reference_channel=reference_channel,
        details={"reference_channel": reference_channel},
    )


def fit_fastica(samples: np.ndarray, max_sources: int, n_iter: int, seed: int) -> np.ndarray:
    """Return `(sources, channels)`, which gives each source's image at the first channel.

    `samples` is `(channels, samples)` with zero mean. Linearly dependent channels give fewer
    sources.
    """
    covariance = samples @ samples.T / samples.shape[1]
    whitening, reference_gains = compute_whitening(covariance, max_sources)
    rotation = np.eye(len(reference_gains))
    if len(reference_gains) > 1:
        rotation = _fit_rotation((whitening @ samples).astype(np.float32), n_iter, seed)
    return (rotation @ reference_gains)[:, None] * (rotation @ whitening)


def _fit_rotation(whitened: np.ndarray, n_iter: int, seed: int) -> np.ndarray:
    """Maximise the log-cosh contrast from the same initial matrix as scikit-learn's `FastICA`."""
    size, sample_count = whitened.shape
    initial_matrix = np.random.RandomState(seed).normal(size=(size, size))
    rotation = _orthogonalise_rows(initial_matrix.astype(whitened.dtype))
    for _ in range(n_iter):
        scores = np.tanh(rotation @ whitened)
        slope_sums = sample_count - np.vecdot(scores, scores)
        previous = rotation
        rotation = _orthogonalise_rows(scores @ whitened.T - slope_sums[:, None] * rotation)
        if abs(np.vecdot(rotation, previous)).min() > 1 - _TOLERANCE:
            return rotation
    warnings.warn(
        f"FastICA did not converge in n_iter = {n_iter} iterations: the sources may be Gaussian",
        stacklevel=2,
    )
    return rotation


def _orthogonalise_rows(matrix: np.ndarray) -> np.ndarray:
    """Return the orthogonal matrix nearest to `matrix`."""
    left_vectors, _, right_vectors = np.linalg.svd(matrix)
    return left_vectors @ right_vectors
