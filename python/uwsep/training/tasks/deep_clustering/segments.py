"""Segments of mixtures with their labels, for deep clustering (Chen et al., section 3.2)."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from torch import Tensor

from uwsep.audio.resampling import resample_audio
from uwsep.datasets.dataset import Dataset
from uwsep.datasets.mixtures import MixtureSampler
from uwsep.dsp.spectra import pool_bins
from uwsep.models.embedding import (
    LEARNED_WEIGHT_EXPONENT,
    EmbeddingSettings,
    compute_window_energy,
)

type LabelKind = Literal["dominant", "energy", "balanced"]

MIN_RELATIVE_POWER = 1e-4
"""With dominant labels, bins below this fraction of the peak power (−40 dB) are excluded."""
BALANCE_EXPONENT = 0.25
"""With energy labels, a source's power is divided by its power fraction to this exponent."""
COMPRESSION_EXPONENT = 0.8
"""With energy labels, a bin is weighted by its power to this exponent."""
FULL_BALANCE_EXPONENT = 0.85
"""With balanced labels, this replaces `BALANCE_EXPONENT` in a bin's weight."""
SHARPENING_EXPONENT = 1.5
"""With balanced labels, a bin is divided in proportion to the sources' power to this exponent."""
LEVEL_JITTER_DB = 3
SNR_RANGE_DB = (0, 40)
SOURCE_DROPOUT_PROBABILITY = 0.15
"""The probability that a source is absent from each segment after the first.

Without dropout, a source's embedding, and so its track, depends on which other sources are active.
"""
POWER_EPSILON = 1e-30  # avoids division by zero for a silent mixture
_POWER_FRACTION_EPSILON = 1e-6  # limits the balancing gain of a silent source


class Segments(NamedTuple):
    """Power spectra of segments of one mixture, scaled so that the full mixture's mean is 1."""

    mixture: np.ndarray
    """`(segments, frames, bands)`."""
    sources: np.ndarray
    """`(sources, segments, frames, bands)`."""
    power_fractions: np.ndarray
    """Each source's fraction of the full mixture's power."""


class SegmentSampler:
    """Samples `segment_count` segments from each mixture, each as long as the network's context."""

    def __init__(self, settings: EmbeddingSettings, segment_count: int) -> None:
        self.sample_rate, self.segment_count = settings.sample_rate, segment_count
        self.transform = settings.create_transform()
        self.band_edges = settings.compute_band_edges()
        self.frame_count = settings.context_frames
        self.segment_length = (self.frame_count - 1) * settings.hop
        self.window_energy = compute_window_energy(self.transform)

    def sample_from_recordings(
        self,
        rng: np.random.Generator,
        mixture_sampler: MixtureSampler,
        n_sources: int,
        duration_s: float,
        add_noise: bool,
    ) -> Segments:
        """Sample a new mixture of recordings. With `add_noise`, white noise is one more source."""
        length = max(round(duration_s * self.sample_rate), self.segment_length)
        kinds = mixture_sampler.sample_kinds(rng, n_sources)
        windows = mixture_sampler.sample_windows(rng, kinds, length)
        # einsum doesn't use BLAS, whose spinning threads would contend with PyTorch's.
        powers = np.array(
            [gain**2 * float(np.einsum("i,i", window, window)) / length for window, gain in windows]
        )
        spectra = self._sample_spectra(rng, windows, powers.sum(), add_noise)
        is_dropped = rng.random((len(spectra), self.segment_count - 1)) < SOURCE_DROPOUT_PROBABILITY
        spectra[:, 1:][is_dropped] = 0
        return Segments(
            self._compute_band_power(spectra.sum(axis=0)),
            self._compute_band_power(spectra),
            _compute_power_fractions(powers, add_noise),
        )

    def sample_from_dataset(
        self, rng: np.random.Generator, dataset: Dataset, add_noise: bool
    ) -> Segments:
        """Sample channel 0 of an example. With `add_noise`, white noise is one more source."""
        example = dataset[int(rng.integers(len(dataset)))]
        signals = np.concatenate([example["mixture"][:1], example["sources"]])
        signals = signals - signals.mean(1, keepdims=True)
        signals = resample_audio(signals, dataset.sample_rate, self.sample_rate)
        # A dataset stores its sources before mixing. Their gains are fitted to the mixture's power
        # spectrum, which is nearly invariant to delay.
        full_power = self._compute_band_power(self.transform.stft(signals).mT)
        full_power = full_power.reshape(len(signals), -1).astype(float)
        gram = np.einsum("it,jt", full_power, full_power)
        power_gains = np.linalg.lstsq(gram[1:, 1:], gram[1:, 0])[0]
        gains = np.sqrt([1, *power_gains.clip(min=0)])
        powers = signals.var(axis=1, dtype=float) * gains**2
        signals = np.pad(signals, [(0, 0), (0, max(self.segment_length - signals.shape[1], 0))])
        windows = list(zip(signals, gains.tolist(), strict=True))
        spectra = self._sample_spectra(rng, windows, powers[0], add_noise)
        if add_noise:
            spectra[0] += spectra[-1]
        power = self._compute_band_power(spectra)
        return Segments(power[0], power[1:], _compute_power_fractions(powers[1:], add_noise))

    def _sample_spectra(
        self,
        rng: np.random.Generator,
        windows: Sequence[tuple[np.ndarray, float]],
        mixture_power: float,
        add_noise: bool,
    ) -> np.ndarray:
        """Return `(windows + add_noise, segments, frames, bins)` from `(samples, gain)` pairs."""
        length = self.segment_length
        noise_power = add_noise * mixture_power * 10 ** (-rng.uniform(*SNR_RANGE_DB) / 10)
        scale = float((mixture_power + noise_power) * self.window_energy + POWER_EPSILON) ** -0.5
        audio = np.empty((len(windows) + add_noise, self.segment_count, length), np.float32)
        starts = rng.integers(len(windows[0][0]) - length + 1, size=self.segment_count)
        for row, (window, gain) in enumerate(windows):
            for index, start in enumerate(starts):
                np.multiply(window[start : start + length], gain * scale, out=audio[row, index])
        if add_noise:  # Uniform noise has the same spectrum as Gaussian, and is faster to generate.
            uniform_noise = rng.random(audio[-1].shape, np.float32) - 0.5
            np.multiply(uniform_noise, scale * float(12 * noise_power) ** 0.5, out=audio[-1])
        return self.transform.stft(audio).mT[..., : self.frame_count, :]

    def _compute_band_power(self, spectra: np.ndarray) -> np.ndarray:
        magnitude = np.abs(spectra)
        return pool_bins(np.square(magnitude, out=magnitude), self.band_edges)


def compute_labels(segments: Segments, kind: LabelKind) -> np.ndarray:
    """Return each band's weight for each source, `(sources, segments, frames, bands)`.

    Dominant labels are the paper's Y: 1 for the loudest source. Energy labels divide each band in
    proportion to power, and sum to 1 over the example. Balanced labels also give each source
    nearly the same total weight, however faint or brief it is.
    """
    if kind == "dominant":
        source_indices = np.arange(len(segments.sources))[:, None, None, None]
        is_dominant = segments.sources.argmax(axis=0) == source_indices
        is_active = segments.mixture > MIN_RELATIVE_POWER * segments.mixture.max()
        return (is_dominant & is_active).astype(np.float32)
    return compute_soft_labels(segments.sources, segments.power_fractions, kind)


def compute_soft_labels[ArrayT: (np.ndarray, Tensor)](
    source_power: ArrayT, power_fractions: ArrayT, kind: LabelKind
) -> ArrayT:
    """Return the energy or balanced labels of one example, given the fields of its `Segments`."""
    fractions = power_fractions[:, None, None, None] + _POWER_FRACTION_EPSILON
    if kind == "balanced":
        ratios = source_power / (source_power.sum(0) + POWER_EPSILON)
        # A mask recovers only `ratios` of each source's power, so a masked source gets no weight.
        band_weights = (source_power * ratios / fractions**FULL_BALANCE_EXPONENT).sum(0)
        weights = ratios**SHARPENING_EXPONENT
        weights *= band_weights**LEARNED_WEIGHT_EXPONENT / (weights.sum(0) + POWER_EPSILON)
    else:
        weights = source_power / fractions**BALANCE_EXPONENT
        weights *= (weights.sum(0) + POWER_EPSILON) ** (COMPRESSION_EXPONENT - 1)
    return weights / (weights.sum() + POWER_EPSILON)


def _compute_power_fractions(powers: np.ndarray, has_noise: bool) -> np.ndarray:
    # Noise has a fraction of 1, so that balancing never increases its weight.
    return np.array([*powers / (powers.sum() + POWER_EPSILON), *[1] * has_noise], np.float32)
