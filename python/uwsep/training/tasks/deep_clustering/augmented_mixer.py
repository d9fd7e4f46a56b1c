"""Augmented mixtures of recordings, computed a batch at a time on the training device.

The host samples only the parameters, so one core can supply a GPU with large batches.
"""

import math
from collections.abc import Sequence
from typing import Annotated

import numpy as np
import torch
from pydantic import Field, field_validator
from torch import Tensor

from uwsep.datasets.mixtures import PEAK_AMPLITUDE_RANGE, MixtureSampler
from uwsep.dsp.windows import get_window_samples
from uwsep.models.embedding import EmbeddingSettings, compute_window_energy
from uwsep.support.toml_files import Section
from uwsep.training.tasks.deep_clustering.segments import (
    LEVEL_JITTER_DB,
    POWER_EPSILON,
    SNR_RANGE_DB,
    SOURCE_DROPOUT_PROBABILITY,
    LabelKind,
    compute_soft_labels,
)

BLOCK_LENGTH = 4096
"""A window's peak and power are computed from those of its blocks of this many samples."""
EQUALISER_TERM_COUNT = 8
"""The equaliser's gain in dB is a sum of this many cosines of the logarithm of frequency."""
NOISE_WINDOW_COUNT = 8


class AugmentationSettings(Section):
    """The `[data.augmentation]` table. Each source of a mixture is transformed independently."""

    probability: float = Field(default=0.8, ge=0, le=1)
    """The fraction of sources that are transformed."""
    pitch_octaves: float = Field(default=0.8, ge=0, le=4)
    """The maximum frequency shift, up or down."""
    tempo_octaves: float = Field(default=0.6, ge=0, le=2)
    """The maximum base-2 logarithm of the change in speed, which leaves frequencies unchanged."""
    equaliser_db: float = Field(default=5.0, ge=0, le=40)
    """The standard deviation of a random gain that varies smoothly with frequency."""
    level_db: float = Field(default=3.0, ge=0, le=40)
    """The maximum change in level, up or down."""
    substitutes: dict[str, dict[str, Annotated[float, Field(gt=0, le=1)]]] = Field(
        default_factory=dict
    )
    """By kind, the fraction of its sources from each other subdirectory or kind of generator."""
    synthetic_clips: int = Field(default=128, ge=1, le=4096)
    """The number of clips from each generator in `substitutes`."""

    @field_validator("substitutes")
    @classmethod
    def _validate_fractions(
        cls, substitutes: dict[str, dict[str, float]]
    ) -> dict[str, dict[str, float]]:
        for kind, fractions in substitutes.items():
            if (total := math.fsum(fractions.values())) > 1:
                raise ValueError(f"the fractions of {kind!r} must sum to at most 1, not {total:g}")
        return {kind.lower(): fractions for kind, fractions in substitutes.items()}


class AugmentedMixer:
    """Mixes windows of `sampler`'s recordings, all of which it copies to the device.

    Args:
        sampler: The recordings.
        settings: The network's STFT, bands and segment length.
        augmentation: The ranges of the transformations.
        duration_s: The duration of the window over which a source's peak is normalised.
        segment_count: The number of segments of each mixture.
        substitutes: The recordings of each name in `augmentation.substitutes`.
    """

    def __init__(
        self,
        sampler: MixtureSampler,
        settings: EmbeddingSettings,
        augmentation: AugmentationSettings,
        duration_s: float,
        segment_count: int,
        substitutes: MixtureSampler | None = None,
    ) -> None:
        self.settings, self.augmentation = settings, augmentation
        self.segment_count = segment_count
        max_span = settings.context_frames * settings.hop * 2**augmentation.tempo_octaves
        min_length = max(duration_s * settings.sample_rate, max_span + settings.n_fft)
        self.window_blocks = math.ceil(min_length / BLOCK_LENGTH)
        self.window_length = self.window_blocks * BLOCK_LENGTH

        # Kinds index recordings, which index clips, which index blocks. The last clip is noise.
        substitute_recordings = substitutes.recordings if substitutes else {}
        groups = [*sampler.recordings.values(), *substitute_recordings.values()]
        self.cumulative_fractions = np.array(
            [
                [augmentation.substitutes.get(kind, {}).get(x, 0) for x in substitute_recordings]
                for kind in sampler.kinds
            ]
        ).cumsum(axis=1)
        recordings = [recording for group in groups for recording in group]
        noise = np.random.default_rng(0).standard_normal(NOISE_WINDOW_COUNT * self.window_length)
        self.clips = [clip for recording in recordings for clip in recording] + [noise]
        self.recording_offsets = np.cumsum([0, *map(len, groups)])
        self.clip_offsets = np.cumsum([0, *map(len, recordings)])
        block_counts, peaks, powers = zip(*map(self._measure_blocks, self.clips), strict=True)
        self.block_offsets = np.cumsum([0, *block_counts])
        self.block_peaks, self.block_powers = np.concatenate(peaks), np.concatenate(powers)
        self._tensors: dict[str, Tensor] = {}

    def sample_parameters(
        self,
        rng: np.random.Generator,
        batch_size: int,
        source_counts: Sequence[int],
        noise_share: float,
    ) -> dict[str, np.ndarray]:
        """Return the input of `mix_batch`: arrays of shape `(batch, sources + noise, ...)`."""
        source_count, augmentation = max(source_counts), self.augmentation
        clip_indices = self._sample_clip_indices(rng, batch_size, source_count)
        if noise_share:
            noise_indices = np.full((batch_size, 1), len(self.block_offsets) - 2)
            clip_indices = np.hstack([clip_indices, noise_indices])
        shape = clip_indices.shape
        first_blocks = rng.integers(
            self.block_offsets[clip_indices],
            self.block_offsets[clip_indices + 1] - self.window_blocks + 1,
        )
        blocks = first_blocks[..., None] + np.arange(self.window_blocks)
        peaks = self.block_peaks[blocks].max(axis=-1).astype(float)
        powers = self.block_powers[blocks].mean(axis=-1, dtype=float)

        is_transformed = rng.random(shape) < augmentation.probability
        is_transformed[:, source_count:] = False
        pitch, tempo, level = rng.uniform(-1, 1, (3, *shape)) * is_transformed
        gains = rng.uniform(*PEAK_AMPLITUDE_RANGE, shape) / np.where(peaks > 0, peaks, np.inf)
        gains *= 10 ** (level * augmentation.level_db / 20)
        gains *= np.arange(shape[1]) < rng.choice(source_counts, (batch_size, 1))
        signal_power = (gains**2 * powers).sum(axis=1, keepdims=True)
        power_fractions = gains**2 * powers / (signal_power + POWER_EPSILON)
        if noise_share:
            noise_ratio = 10 ** (-rng.uniform(*SNR_RANGE_DB, batch_size) / 10)
            has_noise = rng.random(batch_size) < noise_share
            gains[:, -1] = np.sqrt(has_noise * noise_ratio * signal_power[:, 0])
            power_fractions[:, -1] = 1  # Balancing must not increase the weight of noise.
        mixture_power = (gains**2 * powers).sum(axis=1, keepdims=True)
        window_energy = compute_window_energy(self.settings.create_transform())
        gains /= np.sqrt(mixture_power * window_energy + POWER_EPSILON)
        gains *= 10 ** (rng.uniform(-LEVEL_JITTER_DB, LEVEL_JITTER_DB, (batch_size, 1)) / 20)
        is_present = rng.random((*shape, self.segment_count)) >= SOURCE_DROPOUT_PROBABILITY
        is_present[..., 0] = True

        hops = self.settings.hop * 2 ** (tempo * augmentation.tempo_octaves)
        spans = np.ceil(hops * (self.settings.context_frames - 1)) + self.settings.n_fft
        offsets = rng.random(is_present.shape) * (self.window_length - spans)[..., None]
        term_scales = 1 / np.sqrt(np.arange(1, EQUALISER_TERM_COUNT + 1))
        term_scales *= augmentation.equaliser_db * np.sqrt(2) / np.linalg.norm(term_scales)
        equaliser_db = rng.normal(0, term_scales, (*shape, EQUALISER_TERM_COUNT))
        return {
            "starts": BLOCK_LENGTH * first_blocks[..., None] + offsets.astype(np.int64),
            "hops": hops.astype(np.float32),
            "pitch_ratios": (2 ** (pitch * augmentation.pitch_octaves)).astype(np.float32),
            "equaliser_db": (equaliser_db * is_transformed[..., None]).astype(np.float32),
            "gains": (gains[..., None] * is_present).astype(np.float32),
            "power_fractions": power_fractions.astype(np.float32),
        }

    def mix_batch(self, parameters: dict[str, Tensor], label_kind: LabelKind) -> dict[str, Tensor]:
        """Return the mixtures' band `power` and their soft `labels`, on the parameters' device."""
        tensors = self._load_tensors(parameters["starts"].device)
        frame_offsets = (parameters["hops"][..., None, None] * tensors["frame_indices"]).long()
        frame_starts = parameters["starts"][..., None] + frame_offsets
        frames = tensors["audio"].unfold(0, self.settings.n_fft, 1)[frame_starts]
        # (batch, sources, segments, frames, bins)
        spectra = torch.fft.rfft(frames.mul_(tensors["window"]))

        bin_count = spectra.shape[-1]
        source_bins = (tensors["bin_indices"] / parameters["pitch_ratios"][..., None]).round()
        bin_gains = 10 ** (parameters["equaliser_db"] @ tensors["equaliser_terms"] / 20)
        bin_gains *= source_bins < bin_count
        source_bins = source_bins.long().clamp(max=bin_count - 1)
        # The pitch shift and the equaliser preserve each source's power.
        bin_power = torch.linalg.vector_norm(torch.view_as_real(spectra), dim=(2, 3))
        bin_power = bin_power.square().sum(-1)
        transformed_power = (bin_power.gather(-1, source_bins) * bin_gains.square()).sum(-1)
        bin_gains *= (bin_power.sum(-1) / (transformed_power + POWER_EPSILON)).sqrt()[..., None]
        spectra = spectra.gather(-1, source_bins[:, :, None, None].expand_as(spectra))
        spectra *= parameters["gains"][..., None, None] * bin_gains[:, :, None, None]

        mixture_power, source_power = map(self._compute_band_power, (spectra.sum(1), spectra))
        labels = torch.vmap(compute_soft_labels)(
            source_power, parameters["power_fractions"], kind=label_kind
        )
        return {"power": mixture_power, "labels": labels}

    def _compute_band_power(self, spectra: Tensor) -> Tensor:
        power = spectra.real.square().addcmul_(spectra.imag, spectra.imag)
        if not self.settings.bands:
            return power
        band_power = power.new_zeros(*power.shape[:-1], self.settings.bands)
        return band_power.scatter_add_(-1, self._tensors["band_indices"].expand_as(power), power)

    def _sample_clip_indices(
        self, rng: np.random.Generator, batch_size: int, source_count: int
    ) -> np.ndarray:
        """Sample kinds, distinct unless there are too few, then recordings, and then clips."""
        kind_count, substitute_count = self.cumulative_fractions.shape
        recording_counts = np.diff(self.recording_offsets[: kind_count + 1])
        occurrences, kind_columns = np.divmod(np.arange(source_count), kind_count)
        kinds = rng.random((batch_size, kind_count)).argsort(axis=1)[:, kind_columns]
        # Sources of the same kind take consecutive entries of one permutation of its recordings.
        keys = rng.random((batch_size, kind_count, recording_counts.max()))
        keys[:, np.arange(keys.shape[2]) >= recording_counts[:, None]] = np.inf
        ranks = occurrences % recording_counts[kinds]
        recordings = keys.argsort(axis=2)[np.arange(batch_size)[:, None], kinds, ranks]
        recordings += self.recording_offsets[kinds]
        substitutes = (rng.random((*kinds.shape, 1)) >= self.cumulative_fractions[kinds]).sum(-1)
        is_replaced = substitutes < substitute_count
        groups = kind_count + substitutes[is_replaced]
        recordings[is_replaced] = rng.integers(*self.recording_offsets[[groups, groups + 1]])
        return rng.integers(self.clip_offsets[recordings], self.clip_offsets[recordings + 1])

    def _split_into_blocks(self, clip: np.ndarray) -> np.ndarray:
        """Return `(blocks, BLOCK_LENGTH)`. A clip that is shorter than a window is looped."""
        if len(clip) < self.window_length:
            clip = np.resize(clip, len(clip) + self.window_length)
        return clip[: len(clip) // BLOCK_LENGTH * BLOCK_LENGTH].reshape(-1, BLOCK_LENGTH)

    def _measure_blocks(self, clip: np.ndarray) -> tuple[int, np.ndarray, np.ndarray]:
        blocks = self._split_into_blocks(clip)
        peaks = np.maximum(blocks.max(axis=1), -blocks.min(axis=1))
        return len(blocks), peaks, np.einsum("bs,bs->b", blocks, blocks) / BLOCK_LENGTH

    def _load_tensors(self, device: torch.device) -> dict[str, Tensor]:
        if not self._tensors:
            settings, transform = self.settings, self.settings.create_transform()
            bin_indices = np.arange(settings.n_fft // 2 + 1)
            phases = np.pi * np.log1p(bin_indices) / np.log1p(bin_indices[-1])
            blocks = [self._split_into_blocks(clip) for clip in self.clips]
            arrays = {
                "audio": np.concatenate(blocks, dtype=np.float32).ravel(),
                "window": get_window_samples(transform.window, transform.n_fft, np.float32).copy(),
                "frame_indices": np.arange(settings.context_frames),
                "bin_indices": bin_indices,
                "equaliser_terms": np.cos(np.outer(np.arange(EQUALISER_TERM_COUNT) + 1, phases)),
            }
            self._tensors = {key: torch.from_numpy(array).float() for key, array in arrays.items()}
            band_indices = np.searchsorted(settings.compute_band_edges()[1:], bin_indices, "right")
            self._tensors["band_indices"] = torch.from_numpy(band_indices)
        self._tensors = {key: tensor.to(device) for key, tensor in self._tensors.items()}
        return self._tensors
