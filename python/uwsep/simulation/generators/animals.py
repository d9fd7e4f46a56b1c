"""Animal sounds: tonal calls (moans to whistles) and pulse trains (knocks to clicks)."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field
from scipy import fft

from uwsep.simulation.generators.bouts import (
    Seconds,
    generate_envelope,
    sample_call_interval,
    sample_onset_times,
)
from uwsep.simulation.generators.random_defaults import (
    MAX_NORMALISED_FREQUENCY,
    Decibels,
    Fraction,
    NonNegative,
    Positive,
    add_random_defaults,
    create_choice_sampler,
    create_frequency_sampler,
    create_log_uniform_sampler,
    create_uniform_sampler,
    override_random_defaults,
    sample_frequency,
    sample_log_uniform,
)
from uwsep.simulation.generators.reverberation import add_event, reverberate
from uwsep.simulation.generators.shaping import (
    check_below_nyquist,
    generate_coloured_noise,
    generate_smooth_noise,
    generate_spectral_ripple,
)


def _sample_call_duration(rng: np.random.Generator, parameters: dict[str, Any]) -> float:
    return max(sample_log_uniform(rng, 0.08, 2.5), rng.uniform(8, 25) / parameters["pitch"])


def _sample_harmonic_count(rng: np.random.Generator, parameters: dict[str, Any]) -> int:
    if rng.random() < 0.25:
        return 1
    return int(sample_log_uniform(rng, 2, 4 if parameters["pitch"] > 3000 else 20))


@add_random_defaults(
    pitch=create_frequency_sampler(18, 14_000),
    duration=_sample_call_duration,
    interval=sample_call_interval,
    sweep=lambda rng, _: rng.normal(0, 0.5),
    wobble=create_log_uniform_sampler(0.015, 0.3),
    harmonics=_sample_harmonic_count,
    roughness=lambda rng, _: rng.random() ** 2,
    reverberation=create_log_uniform_sampler(0.05, 3),
    reverberation_db=create_uniform_sampler(-20, 6),
)
def calls(
    rng: np.random.Generator,
    samples: int,
    sample_rate: float,
    *,
    pitch: Annotated[float, Field(ge=1)],
    duration: Seconds,
    interval: Seconds,
    sweep: Annotated[float, Field(ge=-4, le=4)],
    wobble: Fraction,
    harmonics: Annotated[int, Field(ge=1, le=64)],
    roughness: Fraction,
    reverberation: NonNegative,
    reverberation_db: Decibels,
) -> np.ndarray:
    """Return moans, barks, upcalls or whistles, with random variation between calls.

    Args:
        rng: The random number generator.
        samples: The output length, in samples.
        sample_rate: The sample rate, in Hz.
        pitch: The fundamental frequency at the midpoint of a call, in Hz.
        duration: The duration of a call, in seconds.
        interval: The time between call onsets, in seconds.
        sweep: The rise in pitch over a call, in octaves.
        wobble: The random deviation of the pitch from that sweep, in octaves.
        harmonics: The number of harmonics.
        roughness: The depth of rapid pitch and amplitude jitter, from 0 (tonal) to 1 (hoarse).
        reverberation: The reverberation time (60 dB of decay), in seconds.
        reverberation_db: The energy of the reverberation relative to the direct sound.

    Examples:
        >>> calls(np.random.default_rng(0), 8000, 2000, pitch=100, sweep=1).shape
        (8000,)
    """
    check_below_nyquist(sample_rate, pitch=pitch)
    orders = np.arange(1, harmonics + 1)
    amplitudes = rng.lognormal(0, 0.7, harmonics) * orders ** -rng.uniform(0, 2.5)
    variability = rng.random() ** 2
    signal = np.zeros(samples, np.float32)
    for onset_s in sample_onset_times(rng, samples / sample_rate, duration, interval):
        call_duration_s = duration * rng.lognormal(0, 0.1 + 0.3 * variability)
        call_length = max(round(call_duration_s * sample_rate), 8)
        progress = np.linspace(-0.5, 0.5, call_length, dtype=np.float32)
        call_sweep = sweep + variability * rng.normal(0, 0.5)
        octaves = call_sweep * progress + variability * rng.normal(0, 0.4)
        pitch_drift = generate_smooth_noise(rng, call_length, call_length, rng.uniform(0.1, 0.6))
        octaves += wobble * (pitch_drift + rng.normal(0, 6) * progress**2)
        pitch_jitter = generate_smooth_noise(
            rng, call_length, sample_rate, rng.uniform(3, 12) / pitch
        )
        octaves += 0.06 * roughness * pitch_jitter
        frequencies_hz = pitch * np.exp2(octaves)
        cycles = np.cumsum(frequencies_hz / sample_rate, dtype=np.float64)
        phase = (2 * np.pi * (cycles - np.rint(cycles))).astype(np.float32)
        call = np.zeros(call_length, np.float32)
        for order, amplitude in zip(orders.tolist(), amplitudes.tolist(), strict=True):
            if order * frequencies_hz.min() < MAX_NORMALISED_FREQUENCY * sample_rate:
                headroom = MAX_NORMALISED_FREQUENCY - order * frequencies_hz / sample_rate
                antialiasing_gain = np.clip(headroom * 50, 0, 1)
                call += amplitude * antialiasing_gain * np.sin(order * phase + rng.uniform(0, 7))
        shimmer = generate_smooth_noise(rng, call_length, sample_rate, max(4 / pitch, 0.008))
        call *= np.exp(0.7 * roughness * shimmer)
        add_event(signal, call * generate_envelope(rng, call_length), round(onset_s * sample_rate))
    return reverberate(rng, signal, sample_rate, reverberation, reverberation_db)


def _sample_moan_duration(rng: np.random.Generator, parameters: dict[str, Any]) -> float:
    return rng.uniform(0.6, 1.8) if rng.random() < 0.8 else rng.uniform(2, 12)


# Baleen whales: fin whale pulses, and the downsweeps and long tones of sei and blue whales.
moans = override_random_defaults(
    calls,
    pitch=lambda rng, parameters: sample_frequency(
        rng, 17, float(rng.choice([28, 110])), parameters["sample_rate"]
    ),
    duration=_sample_moan_duration,
    interval=lambda rng, parameters: parameters["duration"] + rng.uniform(1.5, 15),
    sweep=lambda rng, parameters: rng.normal(-0.6, 0.4) / max(parameters["duration"], 1),
    wobble=create_log_uniform_sampler(0.005, 0.08),
    harmonics=create_choice_sampler(1, 1, 1, 2, 3, 4),
    reverberation=create_log_uniform_sampler(0.5, 8),
)


# Blue whales: nearly steady tones that can outlast an example.
long_moans = override_random_defaults(
    moans,
    pitch=lambda rng, parameters: sample_frequency(
        rng, 14, float(rng.choice([20, 50])), parameters["sample_rate"]
    ),
    duration=create_uniform_sampler(4, 20),
    interval=lambda rng, parameters: parameters["duration"] + rng.uniform(3, 30),
    wobble=create_log_uniform_sampler(0.003, 0.03),
)


def _sample_pulse_rate(rng: np.random.Generator, parameters: dict[str, Any]) -> float:
    return sample_log_uniform(rng, 1.5, max(min(parameters["centre"] / 5, 400), 2))


@add_random_defaults(
    centre=create_frequency_sampler(40, 20_000),
    octaves=create_log_uniform_sampler(0.15, 1.2),
    rate=_sample_pulse_rate,
    duration=lambda rng, parameters: max(sample_log_uniform(rng, 0.15, 4), 3 / parameters["rate"]),
    interval=sample_call_interval,
    jitter=create_log_uniform_sampler(0.01, 0.5),
    reverberation=create_log_uniform_sampler(0.01, 0.6),
    reverberation_db=create_uniform_sampler(-20, 3),
)
def pulses(
    rng: np.random.Generator,
    samples: int,
    sample_rate: float,
    *,
    centre: Annotated[float, Field(ge=1)],
    octaves: Positive,
    rate: Annotated[float, Field(ge=0.01, le=5000)],
    duration: Seconds,
    interval: Seconds,
    jitter: Fraction,
    reverberation: NonNegative,
    reverberation_db: Decibels,
) -> np.ndarray:
    """Return bouts of knocks, grunts, clicks or buzzes.

    Args:
        rng: The random number generator.
        samples: The output length, in samples.
        sample_rate: The sample rate, in Hz.
        centre: The peak frequency of a pulse, in Hz.
        octaves: The standard deviation of its spectrum, in octaves.
        rate: The pulse rate in Hz, which drifts within a bout.
        duration: The duration of a bout, in seconds.
        interval: The time between bout onsets, in seconds.
        jitter: The relative standard deviation of the interval between pulses.
        reverberation: The reverberation time (60 dB of decay), in seconds.
        reverberation_db: The energy of the reverberation relative to the direct sound.

    Examples:
        >>> pulses(np.random.default_rng(0), 8000, 2000, centre=200, rate=10).shape
        (8000,)
    """
    check_below_nyquist(sample_rate, centre=centre)
    impulse_train = np.zeros(samples, np.float32)
    for onset_s in sample_onset_times(rng, samples / sample_rate, duration, interval):
        pulse_count = max(round(duration * rate * rng.lognormal(0, 0.3)), 1)
        log_drift = np.linspace(-1, 1, pulse_count) * rng.normal(0, 0.3)
        intervals_s = rng.lognormal(log_drift, jitter) / rate
        pulse_times_s = onset_s + np.cumsum(intervals_s) - intervals_s[0]
        pulse_indices = np.rint(pulse_times_s * sample_rate).astype(int)
        amplitudes = generate_envelope(rng, pulse_count + 2)[1:-1]
        amplitudes = amplitudes * rng.lognormal(0, 0.1 + jitter, pulse_count)
        is_in_range = (pulse_indices >= 0) & (pulse_indices < samples)
        impulse_train[pulse_indices[is_in_range]] += amplitudes[is_in_range]

    def compute_pulse_gain(frequencies_hz: np.ndarray) -> np.ndarray:
        gaussian_gain = np.exp(-0.5 * np.square(np.log2(frequencies_hz / centre) / octaves))
        return (gaussian_gain + 0.003) * generate_spectral_ripple(rng, frequencies_hz, 3)

    pulse_length = min(round(rng.uniform(3, 12) / (centre * octaves) * sample_rate) + 8, samples)
    pulse = generate_coloured_noise(rng, pulse_length, sample_rate, compute_pulse_gain)
    decay_envelope = np.exp(np.linspace(0, -6, pulse_length, dtype=np.float32))
    pulse *= decay_envelope * generate_envelope(rng, pulse_length)
    n_fft = fft.next_fast_len(samples + pulse_length, real=True)
    signal = fft.irfft(fft.rfft(impulse_train, n_fft) * fft.rfft(pulse, n_fft), n_fft)[:samples]
    return reverberate(rng, signal, sample_rate, reverberation, reverberation_db)
