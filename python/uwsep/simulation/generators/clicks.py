"""The echolocation clicks of toothed whales, from sperm whales to porpoises."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field
from scipy import signal

from uwsep.simulation.generators.bouts import Seconds, sample_call_interval, sample_onset_times
from uwsep.simulation.generators.random_defaults import (
    Decibels,
    Fraction,
    NonNegative,
    add_random_defaults,
    create_frequency_sampler,
    create_log_uniform_sampler,
    create_uniform_sampler,
    sample_log_uniform,
)
from uwsep.simulation.generators.reverberation import reverberate
from uwsep.simulation.generators.shaping import check_below_nyquist, generate_smooth_noise

_CLICK_HALF_WIDTH = 5  # in standard deviations of the click's Gaussian envelope


def _sample_click_bandwidth(rng: np.random.Generator, parameters: dict[str, Any]) -> float:
    # Dolphins' and beaked whales' clicks are broadband. Porpoises' narrow ones are higher.
    min_bandwidth = 0.28 if 20_000 < parameters["centre"] < 100_000 else 0.08
    return sample_log_uniform(rng, min_bandwidth, 1)


def _sample_click_rate(rng: np.random.Generator, parameters: dict[str, Any]) -> float:
    # Larger animals click lower and more slowly.
    min_rate = np.clip(parameters["centre"] / 15_000, 0.7, 5)
    return sample_log_uniform(rng, min_rate, min_rate * rng.choice([8, 8, 100]))


@add_random_defaults(
    centre=create_frequency_sampler(1500, 160_000),
    bandwidth=_sample_click_bandwidth,
    rate=_sample_click_rate,
    duration=lambda rng, parameters: max(sample_log_uniform(rng, 0.5, 20), 4 / parameters["rate"]),
    interval=sample_call_interval,
    variation=lambda rng, parameters: rng.random() ** 1.5,
    reverberation=create_log_uniform_sampler(0.005, 0.8),
    reverberation_db=create_uniform_sampler(-35, 3),
)
def clicks(
    rng: np.random.Generator,
    samples: int,
    sample_rate: float,
    *,
    centre: Annotated[float, Field(ge=100)],
    bandwidth: Annotated[float, Field(ge=0.01, le=2)],
    rate: Annotated[float, Field(ge=0.01, le=5000)],
    duration: Seconds,
    interval: Seconds,
    variation: Fraction,
    reverberation: NonNegative,
    reverberation_db: Decibels,
) -> np.ndarray:
    """Return trains of Gabor clicks whose rate and level drift as the animal turns.

    Args:
        rng: The random number generator.
        samples: The output length, in samples.
        sample_rate: The sample rate, in Hz.
        centre: The frequency of the spectral peak, in Hz.
        bandwidth: The −3 dB bandwidth, as a fraction of `centre`.
        rate: The mean number of clicks per second.
        duration: The length of a train, in seconds.
        interval: The time between the onsets of trains, in seconds.
        variation: The drift and jitter of rate and level, from 0 (none) to 1.
        reverberation: The tail's 60 dB decay time, in seconds.
        reverberation_db: The tail's energy relative to a click's.

    Examples:
        >>> clicks(np.random.default_rng(0), 96_000, 384_000, centre=130_000).shape
        (96000,)
    """
    check_below_nyquist(sample_rate, centre=centre)
    impulses = np.zeros(samples, np.float32)
    for onset_s in sample_onset_times(rng, samples / sample_rate, duration, interval):
        click_count = max(round(duration * rate), 1)
        rate_drift, level_drift = (
            generate_smooth_noise(rng, click_count, rate, rng.uniform(0.2, 2)) for _ in range(2)
        )
        intervals_s = rng.lognormal(0.35 * variation * rate_drift, 0.1 * variation) / rate
        times_s = onset_s + np.cumsum(intervals_s) - intervals_s[0]
        indices = np.rint(times_s * sample_rate).astype(int)
        amplitudes = rng.lognormal(variation * level_drift, 0.4 * variation)
        is_inside = (indices >= 0) & (indices < samples)
        impulses[indices[is_inside]] += amplitudes[is_inside]

    # The bandwidth is limited so that the spectrum has decayed at the Nyquist frequency.
    bandwidth_hz = min(bandwidth * centre, max(sample_rate / 2 - centre, 0.01 * centre))
    deviation = np.sqrt(np.log(2)) / (np.pi * bandwidth_hz) * sample_rate
    half_width = int(_CLICK_HALF_WIDTH * deviation) + 2
    lags = np.arange(-half_width, half_width + 1)
    click = np.exp(-0.5 * (lags / deviation) ** 2) * np.sin(2 * np.pi * centre / sample_rate * lags)
    train = signal.oaconvolve(impulses, click.astype(np.float32), "same")
    return reverberate(rng, train, sample_rate, reverberation, reverberation_db)
