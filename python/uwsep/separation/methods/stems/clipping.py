"""Finding the frames in which a recorder clipped, whose distortion can pass for ambient noise."""

import numpy as np

from uwsep.dsp.transform import Transform

_SAMPLES_PER_HOP = 128  # at least; larger hops are subsampled to about this many
_RAIL_FRACTION = 0.9999  # of a hop's peak, so that both rails of 16-bit audio count
_NEAR_RAIL_FRACTION = 0.7
_MIN_RAIL_COUNT = 4


def find_clipped_frames(samples: np.ndarray, transform: Transform, frame_count: int) -> np.ndarray:
    """Return whether each of `frame_count` frames overlaps clipping in 1-D `samples`.

    A hop is clipped if more samples equal its peak than lie just below it. So the rail may have
    any level, as it does after a change of gain, and coarse quantisation doesn't count.
    """
    hop = transform.hop
    hops = samples[: len(samples) - len(samples) % hop].reshape(-1, hop)
    magnitudes = np.abs(hops[:, :: max(hop // _SAMPLES_PER_HOP, 1)])
    peaks = magnitudes.max(axis=1, keepdims=True)
    rail_counts, near_counts = (
        np.count_nonzero(magnitudes > fraction * peaks, axis=1)
        for fraction in (_RAIL_FRACTION, _NEAR_RAIL_FRACTION)
    )
    is_clipped = (rail_counts >= _MIN_RAIL_COUNT) & (2 * rail_counts > near_counts)
    radius = transform.n_fft // hop // 2
    is_overlapping = np.zeros(frame_count, bool)
    frames = np.flatnonzero(is_clipped)[:, None] + np.arange(1 - radius, radius + 1)
    is_overlapping[frames.clip(0, frame_count - 1)] = True
    return is_overlapping
