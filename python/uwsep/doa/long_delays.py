"""Delays that are too long for an STFT frame, from the cross-correlation of a whole excerpt."""

from collections.abc import Collection
from functools import cache

import numpy as np

from uwsep.audio.excerpts import compute_peak_amplitude, remove_dc_offset, select_excerpts
from uwsep.audio.recording import Recording
from uwsep.doa.geometry import MAX_APERTURE_TIME_S
from uwsep.dsp.fft_sizes import round_up_fft_size

_EXCERPT_DURATION_S = 4 * MAX_APERTURE_TIME_S
_MAX_EXCERPT_SAMPLES = 1 << 23  # over all channels
_MAX_PAIRS = 12
_MIN_PEAK_Z_SCORE = 8.0
_DIVISION_EPSILON = 1e-20


def measure_longest_delay(recording: Recording, pairs: Collection[tuple[int, ...]]) -> float:
    """Return the longest significant delay of the channel `pairs` in seconds, or 0, by GCC-PHAT."""
    if not pairs:
        return 0.0
    length = min(
        round(_EXCERPT_DURATION_S * recording.sample_rate),
        _MAX_EXCERPT_SAMPLES // recording.channel_count,
    )
    excerpt = select_excerpts(recording, length, 1)[0]
    excerpt = remove_dc_offset(excerpt / compute_peak_amplitude(excerpt)).astype(np.float32)
    max_lag = excerpt.shape[1] // 2
    n_fft = round_up_fft_size(excerpt.shape[1] + max_lag)

    @cache
    def transform_channel(channel: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the spectra of the whitened channel, and of its instantaneous power."""
        spectrum = np.fft.rfft(excerpt[channel], n_fft)
        spectrum /= abs(spectrum) + _DIVISION_EPSILON
        return spectrum, np.fft.rfft(np.fft.irfft(spectrum, n_fft) ** 2)

    lags, delays = np.arange(-max_lag, max_lag + 1), [0]
    for pair in sorted(pairs)[:: -(-len(pairs) // _MAX_PAIRS)]:
        correlation, variance = (
            np.fft.irfft(first * second.conj(), n_fft)[lags]
            for first, second in zip(*map(transform_channel, pair), strict=True)
        )
        # Dividing by the variance at each lag stops two unrelated clicks from counting as a delay.
        z_scores = correlation / np.sqrt(np.maximum(variance, variance.mean()) + _DIVISION_EPSILON)
        if z_scores.max() > _MIN_PEAK_Z_SCORE:
            delays.append(abs(lags[z_scores.argmax()]))
    return float(max(delays) / recording.sample_rate)
