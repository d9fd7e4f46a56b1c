"""Estimation of an uncalibrated hydrophone's gain from the nonlinear distortion of its signal."""

import numpy as np

from uwsep.channel.propagation import back_propagate
from uwsep.channel.steepness import check_reversibility, compute_steepness
from uwsep.channel.water import BubblyWater
from uwsep.dsp.transform import stft
from uwsep.support.errors import InputError

# Candidate values of `compute_steepness`, from no distortion to far beyond shock formation.
_TRIAL_STEEPNESSES = np.concatenate([[1e-3, 1 / 8, 1 / 4], np.geomspace(1 / 2, 8, 9)])
_TRIAL_BATCHES = [slice(0, 6), *(slice(n, n + 1) for n in range(6, len(_TRIAL_STEEPNESSES)))]
_SEGMENT_LENGTH, _MAX_SEGMENTS = 1 << 12, 3
_N_FFT = 256
# A fraction of the mean power. Without it, the stopband of the recorder's filter would dominate
# the score, and would favour a gain of zero.
_RELATIVE_POWER_FLOOR = 0.1


def estimate_gain(
    excerpts: list[np.ndarray],
    sample_rate: float,
    distance_m: float,
    water: BubblyWater,
    device: str,
) -> float:
    """Return the pascals per sample unit, or 0 if `excerpts` show no distortion.

    Distortion raises the minima of a spectrum, so the gain that inverts it gives the lowest mean
    log power. For a Gaussian source, that is the maximum-likelihood gain. Noise biases it
    slightly low.
    """
    length = min(_SEGMENT_LENGTH, *map(len, excerpts))
    segments = np.concatenate(
        [excerpt[: len(excerpt) // length * length].reshape(-1, length) for excerpt in excerpts]
    )
    segments = segments[segments.any(axis=1)]
    segments = segments[:: max(-(-len(segments) // _MAX_SEGMENTS), 1)]
    if not len(segments):
        return 0.0
    unit_steepness = compute_steepness(segments, sample_rate, distance_m, water).mean()
    if not unit_steepness:
        return 0.0
    trial_gains = _TRIAL_STEEPNESSES / unit_steepness

    def compute_mean_log_power(gains: np.ndarray) -> list[float]:
        received_pa = (gains[:, None, None] * segments).astype(np.float32)
        try:
            check_reversibility(received_pa, sample_rate, distance_m, water)
            restored = back_propagate(
                received_pa,
                sample_rate,
                distance_m,
                water,
                max_gain_db=0,
                accuracy_db=20,
                device=device,
            )
        except InputError:  # The pressure exceeds the model's range, so the true gain is lower.
            if len(gains) == 1:
                return [np.inf]
            return [compute_mean_log_power(gain)[0] for gain in gains[:, None]]
        restored /= np.abs(received_pa).max(axis=(1, 2), keepdims=True)
        power = np.square(np.abs(stft(restored, _N_FFT))).mean(axis=(1, 3))
        power_floor = _RELATIVE_POWER_FLOOR * power.mean(axis=1, keepdims=True)
        return np.log(power + power_floor).mean(axis=1).tolist()

    # Higher gains need more solver steps, so they are tried only while the last trial is the best.
    scores: list[float] = []
    for batch in _TRIAL_BATCHES:
        scores += compute_mean_log_power(trial_gains[batch])
        if np.argmin(scores) < len(scores) - 1:
            break
    best_index = int(np.argmin(scores))
    if best_index == 0:
        return 0.0
    if best_index == len(scores) - 1 or scores[best_index + 1] == np.inf:
        return float(trial_gains[best_index])
    neighbourhood = slice(best_index - 1, best_index + 2)
    curvature, slope, _ = np.polyfit(_TRIAL_STEEPNESSES[neighbourhood], scores[neighbourhood], 2)
    return float(-slope / (2 * curvature) / unit_steepness)
