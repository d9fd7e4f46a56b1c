"""A network's embeddings of one recording, and a sample of them from its whole duration."""

from typing import Any, NamedTuple

import numpy as np
import torch

from uwsep.audio.recording import Recording
from uwsep.audio.resampling import resample_audio
from uwsep.dsp.spectra import pool_bins
from uwsep.models.embedding import compute_learned_weights, compute_window_energy
from uwsep.support.sampling import sample_systematically

CONTEXTS_PER_BLOCK = 2
MAX_SAMPLED_BLOCKS = 64
SAMPLED_FRAME_COUNT = 384
MAX_SAMPLED_POINTS = 8192
MAX_SAMPLED_VALUES = 200_000
"""Limits points times dimensions, so that the sample fits in the CPU cache."""
WEIGHT_EXPONENT = 0.4
"""A band's weight is its power to this exponent, so weak sources get a cluster and silence none."""


class EmbeddingSample(NamedTuple):
    """A weighted sample of time-frequency bands."""

    embeddings: np.ndarray
    """`(points, dimensions)`, of unit length."""
    weights: np.ndarray
    """The total weight in the recording that each point represents."""
    power: np.ndarray
    """Each band's power."""
    bin_counts: np.ndarray
    """The number of STFT bins in each band."""


class RecordingEncoder:
    """Embeds a recording's first channel, normalised in mean and level (Chen et al., eq. 22–23).

    Attributes:
        block_length: The number of samples to embed at a time, at the network's sample rate.
        context_length: The samples of context that a block needs on each side.
        half_window_frames: Half of the STFT window, in hops, rounded up.
    """

    def __init__(self, network: Any, recording: Recording) -> None:
        self.network, self.recording = network, recording
        self.transform = transform = network.transform
        self.half_window_frames = -(-transform.n_fft // (2 * transform.hop))
        context_frames = max(network.context_frames // 4, 2 * self.half_window_frames + 1)
        block_frames = max(CONTEXTS_PER_BLOCK * network.context_frames, 2 * context_frames)
        self.context_length = context_frames * transform.hop
        self.block_length = block_frames * transform.hop
        duration_s = recording.frame_count / recording.sample_rate
        block_count = max(round(duration_s * network.sample_rate / self.block_length), 1)
        # Equal lengths avoid a short final excerpt.
        self._excerpt_length = -(-recording.frame_count // block_count)
        self._excerpt_count = min(block_count, MAX_SAMPLED_BLOCKS)
        self.dc_offset, self.gain = self._estimate_normalisation()

    def compute_power(self, spectrum: np.ndarray) -> np.ndarray:
        """Return the network's input, `(frames, bins)`."""
        magnitude = np.abs(spectrum.T)
        magnitude *= self.gain
        return np.square(magnitude, out=magnitude).astype(np.float32, copy=False)

    @torch.inference_mode()
    def embed_frames(self, power: np.ndarray, frame_indices: np.ndarray) -> torch.Tensor:
        """Return `(len(frame_indices) * bands, dimensions)`, on the network's device."""
        inputs = (torch.from_numpy(x).to(self.network.device) for x in (power[None], frame_indices))
        return self.network.embed(*inputs).flatten(0, 2).float()

    def sample_embeddings(self, rng: np.random.Generator) -> EmbeddingSample | None:
        """Draw bands in proportion to their weights. Return None if the recording is silent."""
        sample_rates = self.recording.sample_rate, self.network.sample_rate
        parts = []
        for excerpt in self.recording.iterate_excerpts(self._excerpt_length, self._excerpt_count):
            audio = resample_audio(excerpt[0] - self.dc_offset, *sample_rates)
            if audio.any() and (power := self.compute_power(self.transform.stft(audio))).any():
                parts.append(self._sample_excerpt(power, rng))
        return EmbeddingSample(*map(np.concatenate, zip(*parts, strict=True))) if parts else None

    def _sample_excerpt(self, power: np.ndarray, rng: np.random.Generator) -> EmbeddingSample:
        band_edges = self.network.band_edges
        band_power = pool_bins(power, band_edges)
        if self.network.has_learned_weights:
            frame_indices = np.arange(len(power))
            embeddings = self.embed_frames(power, frame_indices)
            point_power = embeddings.new_tensor(band_power.ravel())
            point_weights = compute_learned_weights(embeddings, point_power).numpy(force=True)
            total_weight = point_weights.sum(dtype=float)
        else:  # Frames are drawn first, so that few of them need embeddings.
            weights = band_power**WEIGHT_EXPONENT
            frame_weights = weights.sum(axis=1, dtype=float)
            frame_count = SAMPLED_FRAME_COUNT // self._excerpt_count
            frame_indices, frame_draws = _draw_indices(frame_weights, frame_count, rng)
            frame_scales = frame_draws / frame_weights[frame_indices]
            point_weights = (weights[frame_indices] * frame_scales[:, None]).ravel()
            embeddings, total_weight = self.embed_frames(power, frame_indices), frame_weights.sum()
        point_count = min(MAX_SAMPLED_POINTS, MAX_SAMPLED_VALUES // embeddings.shape[1])
        indices, point_draws = _draw_indices(point_weights, point_count // self._excerpt_count, rng)
        embeddings = embeddings.index_select(0, torch.from_numpy(indices).to(embeddings.device))
        return EmbeddingSample(
            torch.nn.functional.normalize(embeddings, dim=1).numpy(force=True),
            point_draws * total_weight / point_draws.sum(),
            band_power[frame_indices].ravel()[indices].astype(float),
            np.diff(band_edges)[indices % band_power.shape[1]],
        )

    def _estimate_normalisation(self) -> tuple[float, float]:
        """Return the DC offset, and the gain that gives the spectrum a mean power of 1."""
        excerpts = self.recording.iterate_excerpts(self._excerpt_length, self._excerpt_count)
        signals = (excerpt[0].astype(float) for excerpt in excerpts)
        means, variances = np.transpose([(signal.mean(), signal.var()) for signal in signals])
        power = (variances.mean() + means.var()) * compute_window_energy(self.transform)
        return float(means.mean()), float(power**-0.5) if power else 1.0


def _draw_indices(
    weights: np.ndarray, draw_count: int, rng: np.random.Generator
) -> tuple[np.ndarray, ...]:
    """Draw indices in proportion to `weights`. Return the unique ones, and their draw counts."""
    draws = sample_systematically(weights, draw_count, rng.random(draw_count))
    return np.unique(draws, return_counts=True)
