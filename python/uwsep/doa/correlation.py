"""Delay estimation by cross-correlation, which needs no positions and no far-field assumption."""

import numpy as np

_OVERSAMPLING = 4
_MAGNITUDE_EPSILON = 1e-6  # for values of about unit magnitude
_DIVISION_EPSILON = 1e-30


class Correlator:
    """Cross-correlates scattered points of an STFT, at lags up to `max_delay_s`."""

    def __init__(self, frequencies_hz: np.ndarray, bin_width_hz: float, max_delay_s: float) -> None:
        self._bin_indices = np.round(frequencies_hz / bin_width_hz).astype(int)
        self._n_fft = 1 << int(np.ceil(np.log2(2 * _OVERSAMPLING * (self._bin_indices.max() + 1))))
        self._lag_step_s = 1 / (bin_width_hz * self._n_fft)
        max_lag = int(np.clip(np.ceil(max_delay_s / self._lag_step_s) + 1, 2, self._n_fft // 2 - 1))
        self._lags = np.arange(-max_lag, max_lag + 1)

    def find_peak_lags(
        self, cross_spectrum: np.ndarray, peak_count: int, lag_scale_s: float
    ) -> np.ndarray:
        """Return the lags of the `peak_count` highest correlation peaks, in seconds.

        A tone correlates equally at every period, so lags beyond `lag_scale_s` are penalised.
        """
        spectrum = np.bincount(self._bin_indices, cross_spectrum.real) + 1j * np.bincount(
            self._bin_indices, cross_spectrum.imag
        )
        correlation = np.fft.irfft(spectrum.astype(np.complex64), self._n_fft)[self._lags]
        left, centre, right = correlation[:-2], correlation[1:-1], correlation[2:]
        (peak_indices,) = np.nonzero((centre > left) & (centre >= right))
        if not len(peak_indices):
            return np.zeros(1)
        left, centre, right = left[peak_indices], centre[peak_indices], right[peak_indices]
        shift = (right - left) / (2 * (2 * centre - left - right) + _DIVISION_EPSILON)
        lags_s = (self._lags[peak_indices + 1] + shift) * self._lag_step_s
        heights = (centre + shift * (right - left) / 4) / (1 + (lags_s / lag_scale_s) ** 2) ** 0.05
        return lags_s[np.argsort(-heights)[:peak_count]]


def propose_arrivals_by_correlation(
    correlator: Correlator,
    values: np.ndarray,
    frequencies_hz: np.ndarray,
    weights: np.ndarray,
    lag_scale_s: float,
    channel_rotation: int,
) -> np.ndarray:
    """Return up to two candidate arrivals, `(candidates, 3, channels)`, for the weighted points.

    Each starts from a correlation peak of the channel pair that `channel_rotation` selects. The
    other channels are added one at a time, with each point weighted by its phase agreement so
    far, so that a candidate does not combine the delays of different sources.
    """
    channel_count = len(values)
    magnitudes = abs(values) + np.float32(_MAGNITUDE_EPSILON)
    phasors, log_magnitudes = values / magnitudes, np.log(magnitudes)
    first_channel, second_channel, *other_channels = np.roll(
        np.arange(channel_count), channel_rotation
    )
    pair_spectrum = weights * phasors[second_channel] * phasors[first_channel].conj()
    arrivals = []
    for lag_s in correlator.find_peak_lags(pair_spectrum, 2, lag_scale_s):
        arrival, beam, agreement = np.zeros((3, channel_count)), phasors[first_channel], weights
        for channel in (second_channel, *other_channels):
            cross_spectrum = phasors[channel] * beam.conj()
            if channel != second_channel:
                lag_s = correlator.find_peak_lags(agreement * cross_spectrum, 1, lag_scale_s)[0]
            arrival[0, channel] = lag_s
            steering = cycles_to_phasors(lag_s * frequencies_hz)
            in_phase, beam_norm = (cross_spectrum * steering).real, abs(beam) + _MAGNITUDE_EPSILON
            agreement = agreement * (0.5 + 0.5 * in_phase / beam_norm) ** 2
            beam = beam + phasors[channel] * steering
        arrival[2] = log_magnitudes @ agreement / (agreement.sum() + _DIVISION_EPSILON)
        arrivals.append(arrival - arrival.mean(axis=1, keepdims=True))
    return np.array(arrivals)


def cycles_to_phasors(phase_cycles: np.ndarray) -> np.ndarray:
    """Return exp(2πi `phase_cycles`) in complex64, many times faster than `np.exp` does."""
    phase_rad = (2 * np.pi * phase_cycles).astype(np.float32, copy=False)
    phasors = np.empty(phase_rad.shape, np.complex64)
    phasors.real, phasors.imag = np.cos(phase_rad), np.sin(phase_rad)
    return phasors
