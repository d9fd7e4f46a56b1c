"""Clustering of bins by direction, with phase wrapping. Delays are in samples.

K-means on the paper's features gives the initial clusters. Each cluster is then parametrised by
a gain and a delay per channel, and assignment and update alternate with the centre's phase
evaluated at each bin's frequency, so wrapped bins are fitted like any other. K-means gives no
cluster to a source that lies wholly above the wrapping frequency, so the least useful direction
is then reassigned to poorly fitted bins for as long as the score improves.
"""

from typing import NamedTuple

import numpy as np
from scipy import fft

from uwsep.dsp.clustering import k_means
from uwsep.dsp.features import FeatureForm, compute_features

_MAX_ITERATIONS = 8
_PROPOSAL_COUNT = 4
_MAX_CONSECUTIVE_FAILURES = 2
_OVERSAMPLING = 3
_SCORE_TOLERANCE = 1e-6
_MIN_MISFIT = 1e-9
_POWER_FLOOR = 1e-30  # for unit vectors
_DIVISION_EPSILON = 1e-300
_MAX_COSINE = 1 - 1e-9
_LAG_PENALTY = 1e-5  # fraction of a peak's height, per lag step


class BinSample(NamedTuple):
    """A sample of time-frequency bins."""

    vectors: np.ndarray
    """`(channels, bins)`, each of unit length."""
    bin_indices: np.ndarray
    frame_indices: np.ndarray
    n_fft: int

    @property
    def frequencies(self) -> np.ndarray:
        """In cycles per sample."""
        return self.bin_indices / self.n_fft


class SourceDirections(NamedTuple):
    """Each source's gain and delay at each channel, as `(sources, channels)`."""

    gains: np.ndarray
    delays: np.ndarray

    def compute_steering_vectors(self, frequencies: np.ndarray) -> np.ndarray:
        """Return unit vectors, `(sources, channels, frequencies)`."""
        dtype = self.gains.dtype
        phase_rad = (-2 * np.pi * self.delays[..., None]).astype(dtype) * frequencies.astype(dtype)
        vectors = np.empty(phase_rad.shape, np.result_type(phase_rad, 1j))
        np.multiply(np.cos(phase_rad), self.gains[..., None], out=vectors.real)
        np.multiply(np.sin(phase_rad), self.gains[..., None], out=vectors.imag)
        return vectors

    def compute_similarity(self, bins: BinSample) -> np.ndarray:
        """Return the fraction of each bin's power that each source explains, `(sources, bins)`."""
        products = self.compute_steering_vectors(bins.frequencies) * bins.vectors.conj()
        return np.abs(products.sum(axis=1)) ** 2


def fit_directions(
    bins: BinSample,
    n_sources: int,
    spacing_delay: float | None,
    form: FeatureForm,
    rng: np.random.Generator,
) -> SourceDirections:
    """Return the source directions, largest cluster first, with zero delay at the first channel.

    `spacing_delay` is the maximum delay from the first channel to another, or None if unknown.
    """
    # Two hydrophones may each be `spacing_delay` from the first, on opposite sides.
    max_lag = bins.n_fft / 4 if spacing_delay is None else 2.2 * spacing_delay
    max_lag = min(max_lag, bins.n_fft / 2 - 1)
    max_delay = spacing_delay or _estimate_min_spacing(bins)
    features = compute_features(bins.vectors[..., None], bins.frequencies, max_delay, form, 0)[:, 0]
    weights = np.where(2 * bins.frequencies * max_delay < 1, 1, 0.01)
    _, labels, _ = k_means(features, n_sources, sample_weight=weights, n_init=3, random_state=rng)
    directions = _fit_cluster_directions(bins, labels, n_sources, max_lag)
    directions, similarity = _refine_directions(bins, directions, max_lag)
    failure_count = 0
    for _ in range(4 * n_sources):
        candidate = _replace_one_direction(bins, directions, similarity, max_lag, rng)
        candidate, candidate_similarity = _refine_directions(
            bins, candidate, max_lag, min_initial_score=2 * _compute_score(similarity) - 1
        )
        has_improved = _is_significant_improvement(candidate_similarity, similarity)
        failure_count = 0 if has_improved else failure_count + 1
        if _compute_score(candidate_similarity) > _compute_score(similarity):
            directions, similarity = candidate, candidate_similarity
        if failure_count == _MAX_CONSECUTIVE_FAILURES:
            break

    order = np.argsort(-np.bincount(similarity.argmax(axis=0), minlength=n_sources))
    gains, delays = directions.gains[order], directions.delays[order]
    gains[gains[:, 0] < 0] *= -1
    return SourceDirections(gains, delays - delays[:, :1])


def _estimate_min_spacing(bins: BinSample) -> float:
    """Return the smallest spacing, as a delay, that explains 90% of `bins`; at least 0.5.

    Each bin's phase gives the shortest delay that would explain it.
    """
    phase_rad = np.abs(np.angle(bins.vectors[1:] * bins.vectors[0].conj())).max(axis=0, initial=0)
    phase_slope = float(np.sort(phase_rad / bins.frequencies)[len(phase_rad) * 9 // 10])
    return max(phase_slope / (2 * np.pi), 0.5)


def _compute_score(similarity: np.ndarray) -> float:
    return float(similarity.max(axis=0).mean())


def _is_significant_improvement(similarity: np.ndarray, previous_similarity: np.ndarray) -> bool:
    """Return whether the unexplained power fell by more than 2%."""
    min_score = 0.98 * _compute_score(previous_similarity) + 0.02 + _SCORE_TOLERANCE
    return _compute_score(similarity) > min_score


def _refine_directions(
    bins: BinSample, directions: SourceDirections, max_lag: float, min_initial_score: float = -1
) -> tuple[SourceDirections, np.ndarray]:
    """Alternate assignment and update, if the score of `directions` exceeds `min_initial_score`."""
    similarity = directions.compute_similarity(bins)
    for _ in range(_MAX_ITERATIONS if _compute_score(similarity) > min_initial_score else 0):
        labels = similarity.argmax(axis=0)
        candidate = _fit_cluster_directions(bins, labels, len(similarity), max_lag)
        previous_similarity, candidate_similarity = similarity, candidate.compute_similarity(bins)
        if _compute_score(candidate_similarity) > _compute_score(similarity):
            directions, similarity = candidate, candidate_similarity
        if not _is_significant_improvement(candidate_similarity, previous_similarity):
            break
    return directions, similarity


def _replace_one_direction(
    bins: BinSample,
    directions: SourceDirections,
    similarity: np.ndarray,
    max_lag: float,
    rng: np.random.Generator,
) -> SourceDirections:
    """Fit proposals to the neighbours of poorly fitted bins, and make the best substitution."""
    sorted_similarity = np.sort(similarity, axis=0)
    best, second_best = sorted_similarity[-1], sorted_similarity[-2] if len(similarity) > 1 else 0
    misfit = np.maximum(1 - best, _MIN_MISFIT).astype(float)
    seeds = rng.choice(len(misfit), _PROPOSAL_COUNT, p=misfit / misfit.sum())
    # A seed's neighbours are within a few frames and half an octave, with similar channel levels
    # and a similar misfit.
    magnitudes, octaves = np.abs(bins.vectors), np.log2(bins.bin_indices)
    distances: np.ndarray = 2 * np.abs(octaves - octaves[seeds, None])
    distances += np.abs(bins.frame_indices - bins.frame_indices[seeds, None]) / 4
    level_distances = 1 - magnitudes[:, seeds].T @ magnitudes
    distances += 20 * level_distances + 2 * (misfit < misfit[seeds, None] / 3)
    neighbour_count = max(len(misfit) // (12 * len(similarity)), 8)
    indices = np.argpartition(distances, neighbour_count, axis=1)[:, :neighbour_count].ravel()
    neighbours = BinSample(
        bins.vectors[:, indices], bins.bin_indices[indices], bins.frame_indices[indices], bins.n_fft
    )
    labels = np.arange(_PROPOSAL_COUNT).repeat(neighbour_count)
    proposals = _fit_cluster_directions(neighbours, labels, _PROPOSAL_COUNT, max_lag)

    leave_one_out = np.where(similarity == best, second_best, best)
    scores = np.maximum(proposals.compute_similarity(bins)[:, None], leave_one_out).sum(axis=-1)
    proposal, source = np.unravel_index(scores.argmax(), scores.shape)
    gains, delays = directions.gains.copy(), directions.delays.copy()
    gains[source], delays[source] = proposals.gains[proposal], proposals.delays[proposal]
    return SourceDirections(gains, delays)


def _fit_cluster_directions(
    bins: BinSample, labels: np.ndarray, cluster_count: int, max_lag: float
) -> SourceDirections:
    """Fit each cluster's gains and delays, by cross-correlation with its loudest channel."""
    channel_count, bin_count = bins.vectors.shape
    rows = labels * channel_count + np.arange(channel_count)[:, None]
    power: np.ndarray = np.bincount(
        rows.ravel(), np.abs(bins.vectors).ravel() ** 2, cluster_count * channel_count
    )
    power = power.reshape(cluster_count, channel_count) + _POWER_FLOOR
    loudest_channels = power.argmax(axis=1)[labels]
    cross_power = bins.vectors * bins.vectors[loudest_channels, np.arange(bin_count)].conj()

    # Only the occupied band is transformed, which makes low-frequency signals fast to fit.
    fft_size = fft.next_fast_len(2 * _OVERSAMPLING * (int(bins.bin_indices.max()) + 1), real=True)
    spectra = np.zeros((cluster_count * channel_count, fft_size // 2 + 1), cross_power.dtype)
    flat_indices = (rows * spectra.shape[1] + bins.bin_indices).ravel()
    np.add.at(spectra.ravel(), flat_indices, cross_power.ravel())
    lag_step = bins.n_fft / fft_size
    max_steps = min(int(max_lag / lag_step) + 2, fft_size // 2)
    correlation = fft.irfft(spectra, fft_size)
    lags, signs = _find_correlation_peaks(
        np.hstack([correlation[:, -max_steps:], correlation[:, : max_steps + 1]])
    )
    gains = np.sqrt(power / power.sum(axis=1, keepdims=True)) * signs.reshape(power.shape)
    delays = lags.reshape(power.shape) * lag_step
    return SourceDirections(gains.astype(bins.vectors.real.dtype), delays)


def _find_correlation_peaks(correlation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's peak lag, in steps from its centre, and the peak's sign."""
    magnitudes = np.abs(correlation[:, 1:-1])
    rows, columns = np.nonzero(magnitudes >= 0.8 * magnitudes.max(axis=1, keepdims=True))
    left, centre, right = (correlation[rows, columns + shift].astype(float) for shift in range(3))
    # A narrowband signal has many peaks of similar height, so each is interpolated by a cosine.
    cosine = (left + right) * centre / np.maximum(2 * centre**2, _DIVISION_EPSILON)
    step_rad = np.arccos(np.clip(cosine, -0.99, _MAX_COSINE))
    phase_rad = np.arctan2((right - left) * np.sign(centre), 2 * np.abs(centre) * np.sin(step_rad))
    phase_rad = np.clip(phase_rad, -step_rad / 2, step_rad / 2)
    lags = columns + phase_rad / step_rad - magnitudes.shape[1] // 2
    # A tone's peaks are all equal, so positive polarity and shorter delays break ties.
    heights = np.maximum(centre, -0.99 * centre) / np.cos(phase_rad)
    scores = heights - _LAG_PENALTY * np.abs(lags * centre)
    order = np.lexsort((np.abs(lags), -scores, rows))
    best_indices = order[np.searchsorted(rows[order], np.arange(len(magnitudes)))]
    return lags[best_indices], np.where(centre[best_indices] < 0, -1, 1)
