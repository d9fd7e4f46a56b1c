"""Finding dropouts, which the network skips so that they can't distort its noise floor."""

import numpy as np

from uwsep.dsp.transform import Transform
from uwsep.separation.methods.stems.estimator import MaskEstimate

_MIN_GAP_S = 0.004
_MIN_GAP_SAMPLES = 16
_MAX_GAP_POWER = 1e-6  # relative to the upper quartile of the frames' powers
_MIN_VALID_FRAME_COUNT = 16
_MIN_CONTIGUOUS_FRAME_COUNT = 48


def find_zero_runs(samples: np.ndarray, sample_rate: float) -> np.ndarray:
    """Return `(runs, 2)`: the start and stop of each long run of zeros in 1-D `samples`."""
    min_length = max(round(_MIN_GAP_S * sample_rate), _MIN_GAP_SAMPLES)
    if samples[::min_length].all():
        return np.empty((0, 2), np.intp)
    runs = np.flatnonzero(np.diff(samples == 0, prepend=False, append=False)).reshape(-1, 2)
    return runs[runs[:, 1] - runs[:, 0] >= min_length]


def fill_zero_runs(samples: np.ndarray, runs_by_channel: list[np.ndarray]) -> np.ndarray:
    """Return `samples` with each run set to its channel's DC offset, so that it makes no step."""
    if not any(map(len, runs_by_channel)):
        return samples
    filled = samples.copy()
    for channel, runs in zip(filled, runs_by_channel, strict=True):
        offset = channel.sum(dtype=float) / max(len(channel) - np.diff(runs).sum(), 1)
        for start, stop in runs.tolist():
            channel[start:stop] = offset
    return filled


def select_valid_frames(
    power: np.ndarray, zero_runs: np.ndarray, transform: Transform
) -> np.ndarray:
    """Return whether each frame of `power`, `(frames, cells)`, is clear of gaps and their edges.

    If only short bursts would remain, the silence is their background and every frame is valid.
    """
    frame_power = power.sum(axis=1)
    is_silent = frame_power < _MAX_GAP_POWER * np.quantile(frame_power, 0.75)
    radius = transform.n_fft // transform.hop
    is_valid = np.convolve(is_silent, np.ones(2 * radius + 1))[radius:-radius] == 0
    bounds = (zero_runs + np.array([-1, 1]) * (transform.n_fft // 2)) // transform.hop + 1
    for start, stop in bounds.clip(0).tolist():
        is_valid[start:stop] = False
    run_lengths = np.diff(np.flatnonzero(np.diff(is_valid, prepend=False, append=False)))[::2]
    is_continuous = is_valid.mean() > 0.5 or any(run_lengths >= _MIN_CONTIGUOUS_FRAME_COUNT)
    if is_continuous and is_valid.sum() >= _MIN_VALID_FRAME_COUNT:
        return is_valid
    return np.ones_like(is_valid)


def restore_gap_frames(estimate: MaskEstimate, is_valid: np.ndarray) -> MaskEstimate:
    """Expand the `estimate` for the valid frames. The others get its median masks, and no event."""
    if is_valid.all():
        return estimate
    median_masks = np.median(estimate.masks, axis=1, keepdims=True) + np.finfo(np.float32).tiny
    masks = (median_masks / median_masks.sum(axis=0)).repeat(len(is_valid), axis=1)
    masks[:, is_valid] = estimate.masks
    if estimate.activity is None:
        return MaskEstimate(masks, None)
    activity = np.full((len(masks), len(is_valid)), -np.inf, np.float32)
    activity[:, is_valid] = estimate.activity
    return MaskEstimate(masks, activity)
