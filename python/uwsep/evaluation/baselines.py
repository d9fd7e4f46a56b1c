"""The two reference rows of a comparison: no separation, and the oracle mask."""

import numpy as np

from uwsep.datasets.mixtures import Trial
from uwsep.dsp.fft_sizes import round_fft_size
from uwsep.dsp.transform import Transform

_FRAME_DURATION_S, _MIN_FRAME_LENGTHS_PER_TRIAL = 0.064, 8
_RELATIVE_LOADING = 1e-9


def repeat_mixture(trial: Trial) -> np.ndarray:
    """Return the mixture's first channel as the estimate of every source."""
    return np.broadcast_to(trial.mixture[0], trial.sources.shape)


def apply_oracle_mask(trial: Trial) -> np.ndarray:
    """Mask the first channel by each true source's fraction of the power in each bin.

    A dataset's sources precede the mixing, so each is first fitted to that channel by a complex
    gain at each frequency. What they don't explain counts as noise.
    """
    sample_count = trial.sources.shape[1]
    frame_length = min(
        _FRAME_DURATION_S * trial.sample_rate, sample_count / _MIN_FRAME_LENGTHS_PER_TRIAL
    )
    n_fft = round_fft_size(max(frame_length, 16))
    transform = Transform(n_fft, n_fft // 4)
    mixture = transform.stft(trial.mixture[0].astype(float))
    sources = transform.stft(trial.sources.astype(float)).transpose(1, 0, 2)  # bins first
    norms = np.linalg.norm(sources, axis=-1, keepdims=True)
    sources = sources / np.where(norms, norms, 1)
    gram_matrices = sources.conj() @ sources.mT + _RELATIVE_LOADING * np.eye(len(trial.sources))
    images = sources * np.linalg.solve(gram_matrices, sources.conj() @ mixture[..., None])
    powers = abs(images.transpose(1, 0, 2)) ** 2
    total_power = powers.sum(axis=0) + abs(mixture - images.sum(axis=1)) ** 2
    return transform.istft(mixture * powers / np.where(total_power, total_power, 1), sample_count)
