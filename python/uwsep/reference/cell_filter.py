"""The kernels of `dsp/cell_filter.py` and `dsp/subtraction.py`, on a stored spectrum."""

from itertools import pairwise

import numpy as np

from uwsep.dsp.transform import Transform


def compute_cell_power(samples: np.ndarray, transform: Transform, edges: np.ndarray) -> np.ndarray:
    """Map `(channels, samples)` to `(channels, frames, cells)`."""
    power = np.abs(transform.stft(samples.astype(float))) ** 2
    return np.stack([power[:, start:stop].sum(axis=1) for start, stop in pairwise(edges)], axis=-1)


def apply_cell_masks(
    samples: np.ndarray,
    transform: Transform,
    masks: np.ndarray,
    edges: np.ndarray,
    gains: np.ndarray,
) -> np.ndarray:
    """Return `(sources, channels, samples)` for `masks` of `(sources, frames, cells)`."""
    cell_of_bin = np.searchsorted(edges[1:-1], np.arange(len(gains)), "right")
    bin_masks = masks[..., cell_of_bin] * gains.astype(float)
    return transform.istft(transform.stft(samples.astype(float)), samples.shape[-1], bin_masks.mT)


def subtract_lowpass(samples: np.ndarray, decimation: int, kernel: np.ndarray) -> np.ndarray:
    """Return `(channels, samples)` minus the filtered means of `decimation` samples."""
    channel_count, sample_count = samples.shape
    padded = np.pad(samples.astype(float), [(0, 0), (0, -sample_count % decimation)], "edge")
    segments = padded.reshape(channel_count, -1, decimation)
    means = np.pad(segments.mean(axis=-1), [(0, 0), (len(kernel) // 2 + 1,) * 2], "reflect")
    lowpass = np.array([np.convolve(row, kernel, "valid") for row in means])[..., None]
    offsets = (np.arange(decimation) + 0.5) / decimation - 0.5
    segments -= lowpass[:, 1:-1] + (lowpass[:, 2:] - lowpass[:, :-2]) / 2 * offsets
    return segments.reshape(channel_count, -1)[:, :sample_count]
