"""The masking methods that `deep_clustering.py` compares."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy.ndimage import uniform_filter1d

import uwsep
from uwsep.datasets.mixtures import Trial
from uwsep.dsp.fft_sizes import round_fft_size
from uwsep.dsp.transform import Transform
from uwsep.models.devices import move_to_device
from uwsep.separation.result import MaskGrid, Separation
from uwsep.separation.separator import make_source_names

type Method = Callable[[Trial], Separation]


def create_network_method(model_path: Path, **options: bool) -> Method:
    """Return deep clustering on the first channel."""
    model = move_to_device(uwsep.load_model(model_path), "auto")
    return lambda trial: _separate_trial(trial, trial.mixture[0], model=model, **options)


def create_spatial_method(**options: bool) -> Method:
    """Return the paper's baseline, which clusters inter-channel level and phase differences."""
    return lambda trial: _separate_trial(trial, trial.mixture, method="spatial", **options)


def apply_ideal_mask(trial: Trial) -> Separation:
    """Assign each bin of the paper's STFT to its dominant source, or to noise if that dominates."""
    transform = _create_transform(trial, 0.032)
    noise = trial.mixture[0] - trial.sources.sum(axis=0)
    magnitudes = np.abs(transform.stft(np.vstack([trial.sources, noise])))
    return _apply_binary_masks(trial, transform, magnitudes.argmax(axis=0))


def apply_oracle_spectrum_mask(trial: Trial) -> Separation:
    """Mask by each source's true spectrum, smoothed over 1 s, in the compact recipe's STFT.

    This approximates the upper bound for a network that identifies every recording. The ideal mask
    also uses which of two overlapping noises dominates each bin, which no network can infer.
    """
    transform = _create_transform(trial, 0.186)
    power = np.abs(transform.stft(trial.sources)) ** 2
    smoothed_power = uniform_filter1d(power, round(trial.sample_rate / transform.hop), axis=-1)
    # ξ weights all sources equally, regardless of level, and this normalisation scores best on it.
    normalised_power = smoothed_power / np.sqrt(power.sum(axis=(1, 2), keepdims=True))
    return _apply_binary_masks(trial, transform, normalised_power.argmax(axis=0))


def mix_to_two_channels(trial: Trial, rng: np.random.Generator) -> Trial:
    """Mix three sources by a random 2 × 3 matrix (eq. 33), with columns at least 15° apart."""
    angles = np.radians(np.sort(rng.uniform(5, 55, 3)) + 15 * np.arange(3))[rng.permutation(3)]
    gains = np.array([np.cos(angles), np.sin(angles)], np.float32)
    return trial._replace(sources=gains[0, :, None] * trial.sources, mixture=gains @ trial.sources)


def _separate_trial(trial: Trial, audio: np.ndarray, **options: object) -> Separation:
    n_sources = len(trial.sources)
    return uwsep.separate(audio, trial.sample_rate, n_sources=n_sources, keep_masks=True, **options)


def _create_transform(trial: Trial, frame_duration_s: float) -> Transform:
    n_fft = round_fft_size(frame_duration_s * trial.sample_rate)
    return Transform(n_fft, n_fft // 4, "sqrt-hann")


def _apply_binary_masks(trial: Trial, transform: Transform, labels: np.ndarray) -> Separation:
    mixture, n_sources = trial.mixture[0], len(trial.sources)
    masks = labels == np.arange(n_sources)[:, None, None]
    tracks = transform.istft(transform.stft(mixture), len(mixture), masks)
    grid = MaskGrid(transform, trial.sample_rate)
    residual = mixture - tracks.sum(axis=0)
    names = make_source_names(n_sources)
    return Separation(names, tracks, residual, trial.sample_rate, "oracle", {}, masks, grid)
