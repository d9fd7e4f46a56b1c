"""The noise floor of an array recording, below which the spatial method assigns no bin."""

import numpy as np

from uwsep.audio.recording import Recording
from uwsep.dsp.spectra import sum_channel_power
from uwsep.dsp.transform import Transform, stft

_MIN_FRAMES, _MAX_FRAMES = 16, 128
_MAX_SAMPLES = 1 << 24  # over all channels and frames
_PROBE_BIN_COUNT = 48
_NOISE_QUANTILE = 0.3
_NOISE_Z_SCORE, _THRESHOLD_Z_SCORE = -0.524, 3.72  # normal quantiles at 30% and 99.99%
_TOTAL_POWER_EPSILON = 1e-300
_MIN_STATIONARY_POWER = 1e-200
_MIN_UNIT_NOISE_RESIDUAL = 1e-9


class NoiseFloor:
    """A low quantile of each bin's power over time, reduced where that power is directional.

    A stationary ship, or alternating sources, leave no quiet frames. They differ from noise in
    that a few directions explain their power.

    Each threshold is the power in a bin, summed over channels, that noise exceeds in one frame
    in 10,000.

    Attributes:
        low_bin_power_fraction: The fraction of the power, without DC, in the two lowest bins.
        channel_levels: Each channel's amplitude in the other bins.
    """

    def __init__(self, recording: Recording, transform: Transform) -> None:
        spectrum = _sample_frames(recording, transform)
        channel_count, frame_count, bin_count = spectrum.shape
        # The Wilson-Hilferty approximation of a gamma variable's quantiles, relative to its mean.
        z_scores = np.array([_NOISE_Z_SCORE, _THRESHOLD_Z_SCORE])
        noise_ratio, self._threshold_ratio = (
            1 - 1 / (9 * channel_count) + z_scores / (3 * channel_count**0.5)
        ) ** 3
        power = sum_channel_power(spectrum)
        quantile_power = np.sort(power, axis=0)[int(_NOISE_QUANTILE * frame_count)]
        self._stationary_power = quantile_power.astype(float) / noise_ratio
        # The variance over frames excludes a DC offset, but includes low-frequency sound.
        low_power = float(spectrum[..., :2].var(axis=1).sum())
        total_power = low_power + float(power[:, 2:].sum()) / frame_count
        self.low_bin_power_fraction = low_power / (total_power + _TOTAL_POWER_EPSILON)
        self.channel_levels = np.linalg.norm(spectrum[..., 2:], axis=(1, 2))
        self._probe_bins = np.unique(np.geomspace(2, bin_count - 1, _PROBE_BIN_COUNT).astype(int))
        self._vectors = spectrum[..., self._probe_bins].transpose(2, 0, 1).astype(np.complex128)
        covariances = self._vectors @ self._vectors.conj().mT / frame_count
        self._eigenvalues = np.linalg.eigvalsh(covariances)

    def compute_threshold_for_count(self, n_sources: int) -> np.ndarray:
        """Return each bin's threshold, given only a signal subspace of dimension `n_sources`."""
        channel_count = self._vectors.shape[1]
        noise_eigenvalues = self._eigenvalues[:, : max(channel_count - n_sources, 1)]
        return self._compute_threshold(channel_count * noise_eigenvalues.mean(axis=1))

    def compute_threshold_for_directions(
        self, steering: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Return each bin's threshold, given unit vectors as `(sources, channels, bins)`."""
        beamformers = steering[..., self._probe_bins].transpose(2, 0, 1).conj()

        def compute_median_residual(vectors: np.ndarray) -> np.ndarray:
            explained_power = (np.abs(beamformers @ vectors) ** 2).max(axis=1)
            residual_power = (np.abs(vectors) ** 2).sum(axis=-2) - explained_power
            return np.sort(residual_power)[:, residual_power.shape[1] // 2]

        channel_count = steering.shape[1]
        noise_std = (2 * channel_count) ** -0.5
        unit_noise = rng.normal(0, noise_std, (channel_count, 2 * _MAX_FRAMES)).view(complex)
        unit_residual = np.maximum(compute_median_residual(unit_noise), _MIN_UNIT_NOISE_RESIDUAL)
        threshold = self._compute_threshold(compute_median_residual(self._vectors) / unit_residual)
        return np.minimum(threshold, self.compute_threshold_for_count(len(steering)))

    def _compute_threshold(self, nondirectional_power: np.ndarray) -> np.ndarray:
        # The estimate is noisy and biased low, so it lowers the floor only below half of it.
        probe_power = np.maximum(self._stationary_power[self._probe_bins], _MIN_STATIONARY_POWER)
        probe_fractions = np.clip(2 * nondirectional_power / probe_power, 0, 1)
        bin_indices = np.arange(len(self._stationary_power))
        noise_fractions = np.interp(bin_indices, self._probe_bins, probe_fractions)
        threshold = self._threshold_ratio * self._stationary_power * noise_fractions
        threshold[:2] = np.inf  # A DC offset has no direction.
        return threshold


def _sample_frames(recording: Recording, transform: Transform) -> np.ndarray:
    """Return `(channels, frames, bins)` for frames spread evenly over the recording."""
    n_fft = transform.n_fft
    max_frame_count = min(_MAX_FRAMES, _MAX_SAMPLES // (n_fft * recording.channel_count))
    excerpts = recording.iterate_excerpts(n_fft, max(max_frame_count, _MIN_FRAMES))
    frames = [excerpt for excerpt in excerpts if excerpt.shape[-1] == n_fft]
    if not frames:
        return transform.stft(recording.read(0, n_fft)).mT
    # After half a frame of padding, each excerpt is exactly one STFT frame at `hop=n_fft`.
    samples = np.concatenate([frames[0][:, : n_fft - n_fft // 2], *frames], axis=-1)
    return stft(samples, n_fft, n_fft, transform.window).mT[:, 1 : len(frames) + 1]
