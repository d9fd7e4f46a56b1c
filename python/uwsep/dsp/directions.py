"""Binary masks from the sources' directions."""

import numpy as np

from uwsep._core import native
from uwsep.dsp.transform import Transform
from uwsep.dsp.windows import get_window_samples


def compute_direction_masks(
    audio: np.ndarray, transform: Transform, steering: np.ndarray, noise_threshold: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Assign each bin to the direction with the largest projection, and resynthesise the sources.

    A track takes the first channel of a bin's projection onto its direction, or the first channel
    itself where the projection's residual power exceeds `noise_threshold`.

    Args:
        audio: `(channels, samples)`.
        transform: The STFT in which the bins are assigned.
        steering: Unit vectors, `(bins, sources, channels)`.
        noise_threshold: `(bins,)`, the power over all channels that noise alone rarely exceeds.

    Returns:
        The tracks, `(sources, samples)`, and their masks, `(sources, bins, frames)`, which are all
        false below `noise_threshold`.
    """
    bin_count, source_count, _ = steering.shape
    masks = np.zeros((source_count, transform.count_frames(audio.shape[1]), bin_count), bool)
    tracks = np.empty((source_count, 1, audio.shape[1]), audio.dtype)
    native.direction_masks(
        audio,
        get_window_samples(transform.window, transform.n_fft, audio.dtype),
        transform.hop,
        np.ascontiguousarray(steering, np.result_type(audio, 1j)),
        noise_threshold.astype(audio.dtype),
        masks,
        tracks,
    )
    return tracks[:, 0], masks.mT
