"""The first pass of the spatial method: a sample of the bins above the noise floor."""

import numpy as np

from uwsep.audio.recording import Recording
from uwsep.dsp.spectra import sum_channel_power
from uwsep.dsp.transform import Transform, stft
from uwsep.separation.methods.spatial.fit import BinSample
from uwsep.support.parallel.executors import map_in_order
from uwsep.support.sampling import sample_systematically

_SAMPLE_SIZE = 2048
_EXCERPT_SAMPLES = 1 << 19  # over all channels
_MAX_EXCERPTS = 256

type _Candidates = tuple[np.ndarray, ...]
"""The vectors, bin indices and frame indices of some bins, each with the bins on the last axis."""


def sample_bins(
    recording: Recording,
    transform: Transform,
    noise_threshold: np.ndarray,
    rng: np.random.Generator,
) -> BinSample:
    """Return a sample of the bins of the whole recording whose power exceeds `noise_threshold`.

    Bins are drawn in proportion to their amplitude. Drawing by energy would miss a source that
    is 20 dB below another.
    """
    n_fft = transform.n_fft
    noise_threshold = noise_threshold.astype(recording.dtype)
    # In a longer recording, a smaller fraction of the frames is enough to detect every source.
    hop = int(np.clip(recording.frame_count // (384 * n_fft), 1, 4)) * n_fft // 2
    tile_count = max(_EXCERPT_SAMPLES // recording.channel_count // (16 * hop), 1)
    excerpt_length = tile_count * 16 * hop - 1
    excerpt_count = min(-(-recording.frame_count // excerpt_length), _MAX_EXCERPTS)

    def find_candidates(samples: np.ndarray) -> tuple[np.ndarray, ...]:
        spectrum = stft(samples, n_fft, hop, transform.window).mT
        if recording.frame_count > 4 * n_fft:  # Truncation adds a spurious transient at each end.
            spectrum = spectrum[:, 1 : (samples.shape[-1] - n_fft // 2) // hop + 1]
        power = sum_channel_power(spectrum)
        flat_indices = np.flatnonzero(power > noise_threshold)
        # A few times `_SAMPLE_SIZE` candidates give as good a sample as all of them.
        stride = len(flat_indices) * excerpt_count // (8 * _SAMPLE_SIZE) + 1
        flat_indices = flat_indices[stride // 2 :: stride]
        return (
            spectrum.reshape(len(spectrum), -1)[:, flat_indices],
            *np.divmod(flat_indices, len(noise_threshold)),
            stride * np.sqrt(power.ravel()[flat_indices], dtype=float),
        )

    candidates: list[_Candidates] = []
    weights: list[np.ndarray] = []
    excerpts = recording.iterate_excerpts(excerpt_length, excerpt_count)
    results = map_in_order(find_candidates, excerpts, excerpt_count // 2)
    for excerpt_index, (vectors, frame_indices, bin_indices, amplitudes) in enumerate(results):
        if len(bin_indices):
            first_frame_index = excerpt_index * (excerpt_length // hop)
            candidates.append((vectors, bin_indices, frame_indices + first_frame_index))
            weights.append(amplitudes)
        if sum(map(len, weights)) > 16 * _SAMPLE_SIZE:
            candidates, weights = _resample_candidates(candidates, weights, rng)
    if not candidates:  # The recording is silent, so any direction is valid.
        vectors = np.ones((recording.channel_count, 1), np.result_type(recording.dtype, 1j))
        candidates, weights = [(vectors, np.array([1]), np.array([0]))], [np.ones(1)]
    [(vectors, bin_indices, frame_indices)], _ = _resample_candidates(candidates, weights, rng)
    unit_vectors = vectors / np.sqrt(sum_channel_power(vectors))
    return BinSample(unit_vectors, bin_indices, frame_indices, n_fft)


def _resample_candidates(
    candidates: list[_Candidates], weights: list[np.ndarray], rng: np.random.Generator
) -> tuple[list[_Candidates], list[np.ndarray]]:
    """Reduce `candidates` to `_SAMPLE_SIZE` bins of equal weight, by systematic resampling."""
    all_weights = np.concatenate(weights)
    indices = sample_systematically(all_weights, _SAMPLE_SIZE, rng.random())
    selected = tuple(
        np.concatenate(arrays, axis=-1).take(indices, -1)
        for arrays in zip(*candidates, strict=True)
    )
    return [selected], [np.full(_SAMPLE_SIZE, all_weights.sum() / _SAMPLE_SIZE)]
