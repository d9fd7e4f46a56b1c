"""The reference implementations of `uwsep.dsp.beamforming`."""

import numpy as np

SOURCE_SMOOTHING, BACKGROUND_SMOOTHING, INITIAL_BACKGROUND_FRACTION = 0.5, 0.9, 0.01
PRIOR_FRAMES, WARMUP_ITERATIONS = 3.0, 2
DIAGONAL_LOADING, MIN_POWER_FRACTION, MIN_POWER = 1e-5, 1e-7, 1e-15
MIN_QUADRATIC_FORM = 1e-6


def compute_steering_misfit(
    points: np.ndarray,
    frequency_hz: np.ndarray,
    time_s: np.ndarray,
    precision: np.ndarray,
    candidates: np.ndarray,
) -> np.ndarray:
    """Return log(uᴴPu) for each candidate and point."""
    delays, delay_rates, log_gains = candidates.transpose(1, 0, 2)[..., None]
    aligned = points * np.exp(
        2j * np.pi * frequency_hz * (delays + delay_rates * time_s) - log_gains
    )
    quadratic_form = np.einsum("cmp,mnp,cnp->cp", aligned.conj(), precision, aligned).real
    return np.log(np.maximum(quadratic_form, MIN_QUADRATIC_FORM))


def apply_wiener_filter(
    spectrum: np.ndarray, phase_cycles: np.ndarray, coherence: np.ndarray, n_iter: int
) -> np.ndarray:
    """Return each source's Wiener estimate, `(sources, bins, frames)`."""
    channel_count, bin_count, frame_count = spectrum.shape
    source_count, real_dtype = len(phase_cycles), spectrum.real.dtype
    observed = spectrum.transpose(1, 2, 0)[..., None]
    energy = (abs(spectrum) ** 2).sum(0)
    prior = coherence.transpose(0, 3, 1, 2)
    adapted_coherence = prior.astype(spectrum.dtype)
    steering = np.ones((len(prior), bin_count, frame_count, channel_count), spectrum.dtype)
    steering[:source_count] = np.exp(
        -2j * np.pi * np.arange(bin_count)[:, None, None] * phase_cycles.mT[:, None]
    )
    rotation = steering[..., :, None] * steering[..., None, :].conj()
    is_source = np.arange(len(prior))[:, None] < source_count
    smoothing = np.where(is_source, SOURCE_SMOOTHING, BACKGROUND_SMOOTHING).astype(real_dtype)
    initial_fraction = np.where(is_source, 1, INITIAL_BACKGROUND_FRACTION).astype(real_dtype) / (
        source_count * channel_count
    )
    power = initial_fraction[..., None] * energy

    for iteration in range(n_iter + 1):
        power = _smooth_power(power, smoothing) + MIN_POWER_FRACTION * energy + MIN_POWER
        covariances = adapted_coherence[:, :, None] * rotation
        mixture = np.einsum("kft,kftmn->ftmn", power, covariances)
        loading = DIAGONAL_LOADING * np.einsum("ftmm->ft", mixture).real
        inverse = np.linalg.inv(
            mixture + loading[..., None, None] * np.eye(channel_count, dtype=real_dtype)
        )
        whitened = inverse @ observed
        if iteration == n_iter:
            break
        outer_product = whitened * whitened.mT.conj()
        numerator = np.einsum("kftmn,ftnm->kft", covariances, outer_product).real
        denominator = np.einsum("kftmn,ftnm->kft", covariances, inverse).real
        if WARMUP_ITERATIONS <= iteration < n_iter - 1:
            gradient = np.einsum(
                "kft,ftmn,kftmn->kfmn", power, outer_product - inverse, rotation.conj()
            )
            evidence = (power * denominator).sum(-1)[..., None, None]
            weighted_sum = (
                evidence * adapted_coherence
                + adapted_coherence @ gradient @ adapted_coherence
                + PRIOR_FRAMES * prior
            )
            adapted_coherence[:source_count] = (weighted_sum / (evidence + PRIOR_FRAMES))[
                :source_count
            ]
        power = np.minimum(power * numerator / denominator, 100 * energy)
    first_rows = covariances[:source_count, ..., 0, :]
    return np.einsum("kft,kftm,ftm->kft", power[:source_count], first_rows, whitened[..., 0])


def _smooth_power(power: np.ndarray, smoothing: np.ndarray) -> np.ndarray:
    """Smooth forwards and backwards in time, then across adjacent bins."""
    power, frame_count = power.copy(), power.shape[-1]
    state = power[..., 0]
    for frame_index in (*range(frame_count), *reversed(range(frame_count))):
        state = power[..., frame_index] = (
            smoothing * state + (1 - smoothing) * power[..., frame_index]
        )
    padded = np.pad(power, ((0, 0), (1, 1), (0, 0)))
    return power / 2 + (padded[:, :-2] + padded[:, 2:]) / 4
