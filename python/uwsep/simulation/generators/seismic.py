"""Airgun arrays at long range, where multipath spreads each shot over seconds."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field

from uwsep.simulation.generators.random_defaults import (
    NonNegative,
    add_random_defaults,
    create_frequency_sampler,
    create_log_uniform_sampler,
    create_uniform_sampler,
)
from uwsep.simulation.generators.shaping import (
    check_below_nyquist,
    compute_bandpass_gain,
    generate_coloured_noise,
    generate_smooth_noise,
    generate_spectral_ripple,
)

_BAND_OCTAVES = (-0.8, 0, 1.5)  # relative to peak_frequency
_OVERLAPPING_SHOT_COUNT = 3
_NEPERS_PER_60_DB = 6.9


def _sample_shot_time(rng: np.random.Generator, parameters: dict[str, Any]) -> float:
    return rng.uniform(-0.1, 0.85) * parameters["seconds"] % parameters["interval"]


def _sample_plateau(rng: np.random.Generator, parameters: dict[str, Any]) -> float:
    return max(rng.uniform(-0.25, 0.4), 0) * parameters["interval"]


@add_random_defaults(
    peak_frequency=create_frequency_sampler(22, 400),
    slope=create_uniform_sampler(4, 20),
    rise=create_log_uniform_sampler(0.01, 0.7),
    decay=create_log_uniform_sampler(1.5, 25),
    interval=create_uniform_sampler(6, 16),
    plateau=_sample_plateau,
    start=_sample_shot_time,
)
def seismic_survey(
    rng: np.random.Generator,
    samples: int,
    sample_rate: float,
    *,
    peak_frequency: Annotated[float, Field(ge=1)],
    slope: Annotated[float, Field(ge=0, le=48)],
    rise: Annotated[float, Field(ge=0.001, le=10)],
    plateau: Annotated[float, Field(ge=0, le=60)],
    decay: Annotated[float, Field(ge=0.1, le=120)],
    interval: Annotated[float, Field(ge=0.1)],
    start: NonNegative,
) -> np.ndarray:
    """Return periodic shots whose reverberation may last until the next shot.

    Args:
        rng: The random number generator.
        samples: The output length, in samples.
        sample_rate: The sample rate, in Hz.
        peak_frequency: The frequency of the spectral peak, in Hz.
        slope: The roll-off above the peak, in dB per octave.
        rise: The time constant of the onset, in seconds.
        plateau: The time for which multipath arrivals sustain the level, in seconds.
        decay: The tail's 60 dB decay time, in seconds. Higher frequencies decay faster.
        interval: The time between shots, in seconds.
        start: The time of one shot, in seconds.

    Examples:
        >>> seismic_survey(np.random.default_rng(0), 8000, 1000, peak_frequency=60).shape
        (8000,)
    """
    check_below_nyquist(sample_rate, peak_frequency=peak_frequency)
    times_s = np.arange(samples, dtype=np.float32) / np.float32(sample_rate)
    decay_rate_ratio, dispersion_s = rng.uniform(1, 1.7), rise * rng.normal(0, 0.7)
    direct_gain, direct_decay_s = 12 * rng.random() ** 2, rng.uniform(0.1, 0.7) + rise
    highpass_slope = rng.uniform(6, 24)
    output = np.zeros(samples, np.float32)
    for band, octaves in enumerate(_BAND_OCTAVES):

        def compute_gain(frequencies_hz: np.ndarray, octaves: float = octaves) -> np.ndarray:
            centre_hz = peak_frequency * 2**octaves
            gain = compute_bandpass_gain(frequencies_hz, centre_hz, highpass_slope, slope)
            return gain * generate_spectral_ripple(rng, frequencies_hz, 3)

        shot_age_s = (times_s - (start - band * dispersion_s)) % interval
        decay_rate = _NEPERS_PER_60_DB * decay_rate_ratio**band / decay
        power = np.zeros(samples, np.float32)
        for shot in range(_OVERLAPPING_SHOT_COUNT):
            age_s = shot_age_s + shot * interval
            envelope = np.exp(-decay_rate * (age_s - plateau).clip(0))
            envelope += direct_gain * np.exp(-age_s / direct_decay_s)
            power += np.square(envelope * np.tanh(np.square(age_s / rise)))
        fluctuation = generate_smooth_noise(rng, samples, sample_rate, rng.uniform(0.15, 1))
        noise = generate_coloured_noise(rng, samples, sample_rate, compute_gain)
        level = 10 ** (-slope * max(octaves, 0) * rng.uniform(0.3, 1) / 20)
        output += level * noise * np.sqrt(power) * np.exp(0.3 * rng.random() * fluctuation)
    return output
