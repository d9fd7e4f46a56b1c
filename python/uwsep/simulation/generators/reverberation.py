"""Synthetic reverberation: discrete echoes and an exponentially decaying diffuse tail."""

import math

import numpy as np
from scipy import fft


def reverberate(
    rng: np.random.Generator,
    signal: np.ndarray,
    sample_rate: float,
    decay_time_s: float,
    level_db: float,
) -> np.ndarray:
    """Add a tail that decays by 60 dB in `decay_time_s`, at `level_db` relative to `signal`."""
    tail_length = min(round(decay_time_s * sample_rate), len(signal))
    if tail_length < 2:
        return signal
    decay_per_sample = -math.log(1000) / (decay_time_s * sample_rate)
    log_envelope = np.arange(tail_length, dtype=np.float32) * decay_per_sample
    response = rng.standard_normal(tail_length, np.float32) * np.exp(log_envelope)
    echo_indices = (rng.random(rng.integers(6)) ** 2 * tail_length / 3).astype(int)
    response[echo_indices] += rng.normal(0, 0.4, len(echo_indices)) * np.linalg.norm(response)
    response *= 10 ** (level_db / 20) / np.linalg.norm(response)
    response[0] = 1
    n_fft = fft.next_fast_len(len(signal) + tail_length, real=True)
    return fft.irfft(fft.rfft(signal, n_fft) * fft.rfft(response, n_fft), n_fft)[: len(signal)]


def add_event(signal: np.ndarray, event: np.ndarray, offset: int) -> None:
    """Add `event` to `signal` in place at index `offset`, dropping out-of-range samples."""
    start, stop = max(offset, 0), min(offset + len(event), len(signal))
    if start < stop:
        signal[start:stop] += event[start - offset : stop - offset]
