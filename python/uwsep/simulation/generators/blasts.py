"""Explosions, airguns and pile driving."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field
from scipy import fft

from uwsep.simulation.generators.random_defaults import (
    NonNegative,
    add_random_defaults,
    create_frequency_sampler,
    create_log_uniform_sampler,
    create_uniform_sampler,
    override_random_defaults,
    sample_log_uniform,
)
from uwsep.simulation.generators.reverberation import add_event
from uwsep.simulation.generators.shaping import (
    SECOND_ORDER_DB_PER_OCTAVE,
    check_below_nyquist,
    generate_smooth_noise,
    generate_spectral_ripple,
)

_DECAY_BAND_COUNT = 4
_NEPERS_PER_60_DB = 6.9
# A delay that prevents the filter's pre-ringing from wrapping around the FFT buffer.
_PRE_RINGING_S = 0.03


def _sample_blast_interval(rng: np.random.Generator, parameters: dict[str, Any]) -> float:
    return rng.uniform(0.9, 3) if rng.random() < 0.3 else rng.uniform(4, 15)


@add_random_defaults(
    peak_frequency=create_frequency_sampler(30, 1500),
    slope=create_uniform_sampler(3, 15),
    decay=create_log_uniform_sampler(0.15, 4),
    bubble_period=lambda rng, parameters: (
        sample_log_uniform(rng, 0.008, 0.2) * (rng.random() < 0.5)
    ),
    dispersion=lambda rng, parameters: sample_log_uniform(rng, 0.02, 0.5) * (rng.random() < 0.25),
    interval=_sample_blast_interval,
    start=lambda rng, parameters: (
        rng.random() * min(parameters["interval"], 0.85 * parameters["seconds"])
    ),
)
def blasts(
    rng: np.random.Generator,
    samples: int,
    sample_rate: float,
    *,
    peak_frequency: Annotated[float, Field(ge=1)],
    slope: Annotated[float, Field(ge=0, le=48)],
    decay: Annotated[float, Field(ge=0.01, le=60)],
    bubble_period: NonNegative,
    dispersion: Annotated[float, Field(ge=0, le=10)],
    interval: Annotated[float, Field(ge=0.1)],
    start: NonNegative,
) -> np.ndarray:
    """Return periodic shock waves, each with bubble pulses, echoes and a reverberant tail.

    Args:
        rng: The random number generator.
        samples: The output length, in samples.
        sample_rate: The sample rate, in Hz.
        peak_frequency: The frequency of the spectral peak, in Hz.
        slope: The roll-off above the peak, in dB per octave.
        decay: The tail's 60 dB decay time, in seconds. Higher frequencies decay faster.
        bubble_period: The delay of the first bubble pulse in seconds, or 0 for none.
        dispersion: The shallow-water group delay of the lowest frequencies, in seconds.
        interval: The time between blasts, in seconds.
        start: The time of one blast, in seconds.

    Examples:
        >>> blasts(np.random.default_rng(0), 8000, 2000, peak_frequency=80, interval=10).shape
        (8000,)
    """
    check_below_nyquist(sample_rate, peak_frequency=peak_frequency)
    n_fft = fft.next_fast_len(round((0.1 + 1.2 * decay + dispersion) * sample_rate) + 16, real=True)
    times_s = np.arange(n_fft, dtype=np.float32) / np.float32(sample_rate)
    frequencies_hz = np.maximum(fft.rfftfreq(n_fft, 1 / sample_rate), 1).astype(np.float32)
    waveform = rng.standard_normal(n_fft, np.float32)
    waveform *= 1 - np.exp(-times_s / rng.uniform(0.001, 0.04))
    waveform *= np.exp(
        rng.uniform(0, 0.6) * generate_smooth_noise(rng, n_fft, sample_rate, decay / 15)
    )
    decay_envelope = np.exp(times_s * (-_NEPERS_PER_60_DB / decay))
    shock_amplitude = float(np.linalg.norm(waveform * decay_envelope)) * rng.lognormal(-0.7, 1)
    echo_delays_s = rng.random(rng.integers(8)) ** 2 * decay / 3
    arrival_times_s = np.concatenate([[0], bubble_period * np.array([1, 1.8, 2.5]), echo_delays_s])
    amplitudes = np.concatenate([[1, 0.6, 0.3, 0.1], rng.normal(0, 0.4, len(echo_delays_s))])
    arrival_indices = np.minimum(arrival_times_s * sample_rate, n_fft - 1).astype(int)
    np.add.at(waveform, arrival_indices, shock_amplitude * amplitudes)

    band_position = np.clip(
        np.log2(frequencies_hz / peak_frequency) / 1.7, 0, _DECAY_BAND_COUNT - 1
    )
    decay_rate_ratio, spectrum = rng.uniform(1, 1.8), np.zeros(len(frequencies_hz), np.complex64)
    for band in range(_DECAY_BAND_COUNT):
        band_weight = np.maximum(1 - np.abs(band_position - band), 0)
        decay_rate = _NEPERS_PER_60_DB * decay_rate_ratio**band / decay
        spectrum += band_weight * fft.rfft(waveform * np.exp(times_s * -decay_rate))
    frequency_ratio = frequencies_hz / peak_frequency
    highpass_gain = (frequency_ratio**2 / (1 + frequency_ratio**2)) ** rng.uniform(0.5, 2)
    spectrum *= highpass_gain * generate_spectral_ripple(rng, frequencies_hz, 3)
    spectrum *= (1 + frequency_ratio**2) ** (-slope / SECOND_ORDER_DB_PER_OCTAVE)
    group_delay_s = _PRE_RINGING_S + dispersion / (1 + frequency_ratio**2)
    phase_cycles = np.cumsum(group_delay_s, dtype=np.float64) * (sample_rate / n_fft) % 1
    blast = fft.irfft(spectrum * np.exp(-2j * np.pi * phase_cycles.astype(np.float32)), n_fft)

    signal = np.zeros(samples, np.float32)
    for onset_s in np.arange(start % interval - interval, samples / sample_rate, interval):
        offset = round((onset_s - _PRE_RINGING_S) * sample_rate)
        add_event(signal, blast * rng.lognormal(0, 0.15), offset)
    return signal


def _sample_shot_time(rng: np.random.Generator, parameters: dict[str, Any]) -> float:
    return (
        rng.uniform(-0.15 * parameters["decay"], 0.85 * parameters["seconds"])
        % parameters["interval"]
    )


# A distant seismic survey: low frequency, long decay, and an onset that may precede sample 0.
airguns = override_random_defaults(
    blasts,
    peak_frequency=create_frequency_sampler(20, 250),
    decay=create_log_uniform_sampler(1.5, 14),
    dispersion=create_log_uniform_sampler(0.02, 1),
    interval=create_uniform_sampler(8, 15),
    start=_sample_shot_time,
)
