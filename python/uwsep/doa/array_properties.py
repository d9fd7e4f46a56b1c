"""Estimation of an array's active channels, aperture and echo covariance from a few excerpts."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from uwsep.audio.dead_channels import detect_active_channels
from uwsep.audio.excerpts import compute_peak_amplitude, remove_dc_offset, select_excerpts
from uwsep.audio.recording import Recording
from uwsep.doa.correlation import Correlator
from uwsep.doa.geometry import MIN_APERTURE_TIMES_PER_FRAME, ArrayGeometry
from uwsep.doa.long_delays import measure_longest_delay
from uwsep.dsp.fft_sizes import round_fft_size
from uwsep.dsp.transform import stft

_FRAME_DURATION_S, _FRAMES_PER_EXCERPT, _MAX_EXCERPTS = 0.25, 16, 6
_MIN_FRAMES = 4  # per excerpt, where `_MAX_SAMPLES` would allow fewer
_DEFAULT_MAX_FFT_SIZE, _MAX_FFT_SIZE = 1 << 15, 1 << 17
_MAX_SAMPLES = 1 << 25  # over all channels and excerpts
_ECHO_PRIOR_WEIGHT = 3.0  # weight of the zero-covariance prior, in frequency bins
_MIN_PEAK_Z_SCORE = 6.0  # in standard deviations of the correlation of independent channels
_CERTAIN_Z_SCORE = 12.0  # which independent channels don't reach in any lag or excerpt
_DIVISION_EPSILON = 1e-20
_POWER_FLOOR = 1e-20  # for peak-normalised audio
_CACHE_KEY = "blind_array_properties"


class ArrayProperties(NamedTuple):
    """The properties of an array that its recording reveals."""

    is_active: np.ndarray
    """For each channel, whether it has signal that correlates with the other channels."""
    median_delay_s: float
    """The median delay between two hydrophones, or 0 if no pair is correlated."""
    geometry: ArrayGeometry
    """The geometry, with the measured echo covariance."""
    long_delay_s: float
    """The longest delay beyond the range of the STFT frames' correlation, or 0 if there is none."""


class _LevelPattern(NamedTuple):
    """The spectral levels of one excerpt."""

    log_amplitudes: np.ndarray
    """`(2, channels, bins)`, for the first and the second half of the frames."""
    coherence: np.ndarray
    """`(bins,)`: the cubed magnitude of the coherence, averaged over channel pairs."""


def get_blind_array_properties(recording: Recording) -> ArrayProperties:
    """Return the properties with no prior geometry, cached since `auto` and `beamform` use them."""
    if _CACHE_KEY not in recording.analysis_cache:
        recording.analysis_cache[_CACHE_KEY] = estimate_array_properties(recording, None)
    return recording.analysis_cache[_CACHE_KEY]


def estimate_array_properties(
    recording: Recording, prior_geometry: ArrayGeometry | None
) -> ArrayProperties:
    """Cross-correlate each channel with a few others.

    If `prior_geometry` is None, the aperture is estimated from the delays.
    """
    properties = _correlate_channels(recording, prior_geometry)
    if prior_geometry is None and properties.long_delay_s:
        geometry = ArrayGeometry(recording.channel_count, properties.long_delay_s)
        return _correlate_channels(recording, geometry)._replace(
            long_delay_s=properties.long_delay_s
        )
    return properties


def _correlate_channels(
    recording: Recording, prior_geometry: ArrayGeometry | None
) -> ArrayProperties:
    sample_rate, channel_count = recording.sample_rate, recording.channel_count
    aperture_length = sample_rate * (prior_geometry.aperture_time_s if prior_geometry else 0)
    frame_length = max(
        min(_FRAME_DURATION_S * sample_rate, _DEFAULT_MAX_FFT_SIZE), 6 * aperture_length
    )
    max_frame_length = min(recording.frame_count / _FRAMES_PER_EXCERPT, _MAX_FFT_SIZE)
    min_frame_length = min(MIN_APERTURE_TIMES_PER_FRAME * aperture_length, recording.frame_count)
    n_fft = round_fft_size(max(min(frame_length, max_frame_length), min_frame_length, 16))
    excerpt_length = min(
        n_fft * _FRAMES_PER_EXCERPT, max(_MAX_SAMPLES // channel_count, _MIN_FRAMES * n_fft)
    )
    excerpt_count = int(np.clip(_MAX_SAMPLES // (excerpt_length * channel_count), 1, _MAX_EXCERPTS))
    excerpts = [
        part
        for excerpt in select_excerpts(recording, excerpt_length, excerpt_count)
        for part in np.array_split(excerpt, max(excerpt.shape[1] // excerpt_length, 1), axis=1)
    ]
    is_active = detect_active_channels(excerpts)
    (active_channels,) = np.nonzero(is_active)
    channel_pairs = _select_channel_pairs(active_channels)
    frequencies_hz = np.fft.rfftfreq(n_fft, 1 / sample_rate)
    correlator = Correlator(frequencies_hz, sample_rate / n_fft, n_fft / 4 / sample_rate)

    z_scores, delays_s, patterns = np.zeros(channel_count), [], []
    pair_z_scores = dict.fromkeys(channel_pairs, 0.0)
    for excerpt in excerpts:
        normalised = remove_dc_offset(excerpt / compute_peak_amplitude(excerpt))
        spectrum = stft(normalised.astype(np.float32), n_fft, n_fft // 2).mT
        halves = np.array_split(spectrum, 2, axis=1)
        half_powers = np.array([[(abs(x) ** 2).sum(axis=0) for x in half] for half in halves])
        amplitudes = np.sqrt(half_powers.sum(axis=0))
        # Independent channels have a mean |coherence|^6 near 6 / frame_count^3.
        null_std = np.sqrt(6 * len(frequencies_hz) / spectrum.shape[1] ** 3)
        lags_s, mean_coherence = [], np.zeros(len(frequencies_hz))
        for first, second in channel_pairs:
            coherence = (spectrum[first] * spectrum[second].conj()).sum(axis=0)
            coherence /= amplitudes[first] * amplitudes[second] + _DIVISION_EPSILON
            cross_spectrum = coherence * abs(coherence) ** 2
            mean_coherence += abs(cross_spectrum) / len(channel_pairs)
            lag_s = correlator.find_peak_lags(cross_spectrum, 1, 4 / sample_rate)[0]
            peak_height = (cross_spectrum * np.exp(2j * np.pi * frequencies_hz * lag_s)).real.sum()
            z_scores[[first, second]] = np.maximum(
                z_scores[[first, second]], peak_height / null_std
            )
            pair_z_scores[first, second] = max(pair_z_scores[first, second], peak_height / null_std)
            if peak_height > _MIN_PEAK_Z_SCORE * null_std:
                lags_s.append(abs(lag_s))
        if lags_s:
            delays_s.append(np.median(lags_s))
            patterns.append(_LevelPattern(np.log(half_powers + _POWER_FLOOR) / 2, mean_coherence))
    weak_pairs = [pair for pair, z_score in pair_z_scores.items() if z_score < _CERTAIN_Z_SCORE]
    long_delay_s = measure_longest_delay(recording, weak_pairs)
    if long_delay_s < n_fft / 8 / sample_rate:
        long_delay_s = 0.0
    if len(active_channels) > 2:
        is_active &= z_scores >= min(_CERTAIN_Z_SCORE, 0.2 * np.median(z_scores[active_channels]))
    median_delay_s = float(np.median(delays_s)) if delays_s else 0.0
    geometry = prior_geometry or ArrayGeometry(
        channel_count, max(2 * median_delay_s, 1 / sample_rate)
    )
    aperture_phase_rad = 2 * np.pi * frequencies_hz * geometry.aperture_time_s
    covariance = _estimate_echo_covariance(patterns, aperture_phase_rad, is_active)
    covariance = _denoise_covariance(covariance * geometry.aperture_time_s**2, geometry)
    geometry = replace(geometry, echo_covariance=covariance)
    return ArrayProperties(is_active, median_delay_s or long_delay_s, geometry, long_delay_s)


def _select_channel_pairs(channels: np.ndarray) -> set[tuple[int, ...]]:
    """Pair each of `channels` with those at a cyclic offset of 1, 2 and half their count."""
    shifts = {1, 2, len(channels) // 2} & set(range(1, len(channels) // 2 + 1))
    return {
        tuple(sorted(pair))
        for shift in shifts
        for pair in zip(channels, np.roll(channels, shift), strict=True)
    }


def _estimate_echo_covariance(
    patterns: list[_LevelPattern], aperture_phase_rad: np.ndarray, is_active: np.ndarray
) -> np.ndarray:
    """Return the covariance of echo delays among the channels, in squared aperture times.

    Independent plane waves have the same level at every hydrophone, but a source and its echo
    form a standing wave. At long wavelengths, its level gradient shows how their delays differ.
    The product of the two halves of each pattern is unbiased by noise.
    """
    weighted_sum, total_weight = np.zeros((len(is_active), len(is_active))), _ECHO_PRIOR_WEIGHT
    (bin_indices,) = np.nonzero((aperture_phase_rad > 0.25) & (aperture_phase_rad < 2.5))
    for log_amplitudes, coherence in patterns if len(bin_indices) and is_active.any() else ():
        weights, levels = coherence[bin_indices] ** 2, log_amplitudes[..., bin_indices]
        levels = (levels - levels[:, is_active].mean(axis=1, keepdims=True)) * is_active[:, None]
        levels -= (levels @ weights / (weights.sum() + _DIVISION_EPSILON))[..., None]
        first_half, second_half = levels / aperture_phase_rad[bin_indices]
        # The nulls of the standing wave are outliers.
        robust_weights = weights / (1 + (first_half**2 + second_half**2).mean(axis=0) / 0.05)
        weighted_sum += first_half * robust_weights @ second_half.T
        total_weight += robust_weights.sum()
    return (weighted_sum + weighted_sum.T) / (2 * total_weight)


def _denoise_covariance(covariance: np.ndarray, geometry: ArrayGeometry) -> np.ndarray:
    """Project `covariance` onto the vertical axis if that is known, or shrink its eigenvalues."""
    if geometry.offsets_s is not None and geometry.has_vertical_extent:
        vertical = geometry.offsets_s[:, 2] / np.linalg.norm(geometry.offsets_s[:, 2])
        # With known positions, the coherence model already includes typical echoes.
        return np.outer(vertical, vertical) * max(vertical @ covariance @ vertical, 0) / 3
    variances, axes = np.linalg.eigh(covariance)
    return axes * np.maximum(variances - 0.3 * max(variances[-2], 0), 0) @ axes.T
