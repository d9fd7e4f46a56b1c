"""The noise that a mooring and its recorder add to the sea's."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field
from scipy import signal

from uwsep.simulation.generators.random_defaults import (
    MAX_NORMALISED_FREQUENCY,
    Decibels,
    add_random_defaults,
    create_log_uniform_sampler,
    create_uniform_sampler,
    sample_frequency,
)
from uwsep.simulation.generators.reverberation import add_event
from uwsep.simulation.generators.sea import weather
from uwsep.simulation.generators.shaping import generate_smooth_noise, normalise_rms

_HUM_HARMONIC_COUNT = 7


def _sample_hum_frequency(rng: np.random.Generator, parameters: dict[str, Any]) -> float:
    """Sample the frequency of the mains, or of a recorder's own electronics."""
    if rng.random() < 0.55:
        return float(rng.choice([50, 60]))
    return sample_frequency(rng, 90, 12_000, parameters["sample_rate"])


def _sample_hum_db(rng: np.random.Generator, _parameters: dict[str, Any]) -> float:
    return rng.uniform(0, 35) if rng.random() < 0.35 else rng.uniform(-60, 8)


@add_random_defaults(
    knock_rate=create_log_uniform_sampler(0.15, 4),
    knocks_db=create_uniform_sampler(-45, 8),
    strumming_db=create_uniform_sampler(-90, 8),
    hum_frequency=_sample_hum_frequency,
    hum_db=_sample_hum_db,
    self_noise_db=create_uniform_sampler(-50, 0),
)
def mooring(
    rng: np.random.Generator,
    samples: int,
    sample_rate: float,
    *,
    knock_rate: Annotated[float, Field(gt=0, le=100)],
    knocks_db: Decibels,
    strumming_db: Decibels,
    hum_frequency: Annotated[float, Field(ge=1)],
    hum_db: Decibels,
    self_noise_db: Decibels,
) -> np.ndarray:
    """Return `weather` plus knocks, cable strumming, steady hum and white noise, of unit RMS.

    Args:
        rng: The random number generator.
        samples: The output length, in samples.
        sample_rate: The sample rate, in Hz.
        knock_rate: The mean number of impacts on the hydrophone per second.
        knocks_db: The power of the impacts, relative to the weather's.
        strumming_db: The power of the cable's vibration below 20 Hz, relative to the weather's.
        hum_frequency: The fundamental of the hum, in Hz.
        hum_db: The power of the hum, relative to the weather's.
        self_noise_db: The power of the recorder's white noise, relative to the weather's.

    Examples:
        >>> mooring(np.random.default_rng(0), 8000, 2000, hum_db=0).shape
        (8000,)
    """
    output = weather(rng, samples, sample_rate)
    strumming_hz = rng.uniform(5, 14) * np.exp(
        0.08 * generate_smooth_noise(rng, samples, sample_rate, 1).astype(float)
    )
    strumming = _generate_harmonics(rng, strumming_hz / sample_rate, 3)
    strumming *= np.exp(generate_smooth_noise(rng, samples, sample_rate, rng.uniform(0.3, 1.5)))
    hum_frequencies = np.full(samples, hum_frequency / sample_rate)
    for component, level_db in (
        (_generate_knocks(rng, samples, sample_rate, knock_rate), knocks_db),
        (strumming, strumming_db),
        (_generate_harmonics(rng, hum_frequencies, _HUM_HARMONIC_COUNT), hum_db),
        (rng.standard_normal(samples, np.float32), self_noise_db),
    ):
        output += 10 ** (level_db / 20) * normalise_rms(component)
    return normalise_rms(output)


def _generate_harmonics(
    rng: np.random.Generator, normalised_frequencies: np.ndarray, harmonic_count: int
) -> np.ndarray:
    """Return a harmonic tone whose fundamental is given for each sample, in cycles per sample."""
    cycles = np.cumsum(normalised_frequencies)
    phase = (2 * np.pi * (cycles - np.rint(cycles))).astype(np.float32)
    max_order = int(MAX_NORMALISED_FREQUENCY / normalised_frequencies.max())
    tone, decay_exponent = np.zeros_like(phase), rng.uniform(1, 3)
    for order in range(1, min(harmonic_count, max_order) + 1):
        amplitude = rng.lognormal(0, 0.7) / order**decay_exponent
        tone += amplitude * np.sin(order * phase + rng.uniform(0, 2 * np.pi))
    return tone


def _generate_knocks(
    rng: np.random.Generator, sample_count: int, sample_rate: float, knock_rate: float
) -> np.ndarray:
    """Return bursts of impacts at Poisson times. Unlike a fish's pulses, they extend to DC."""
    impacts = np.zeros(sample_count, np.float32)
    for _ in range(rng.poisson(knock_rate * sample_count / sample_rate) + 1):
        length = max(round(0.002 * 200 ** rng.random() * sample_rate), 2)
        burst = rng.standard_normal(length, np.float32)
        burst *= np.exp(np.linspace(0, -rng.uniform(3, 8), length, dtype=np.float32))
        add_event(impacts, burst * rng.lognormal(0, 0.9), int(rng.integers(sample_count)))
    cutoff_hz = sample_frequency(rng, 10, 300, sample_rate)
    lowpass = signal.butter(rng.integers(1, 4), cutoff_hz, fs=sample_rate, output="sos")
    return signal.sosfilt(lowpass, impacts).astype(np.float32)
