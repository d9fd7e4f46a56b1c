"""Onset times and amplitude envelopes of repeated sounds, such as bouts of animal calls."""

import math
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from uwsep.simulation.generators.random_defaults import sample_log_uniform
from uwsep.simulation.generators.shaping import generate_smooth_noise

Seconds = Annotated[float, Field(ge=0.01, le=600)]


def sample_call_interval(rng: np.random.Generator, parameters: dict[str, Any]) -> float:
    """Sample the interval between call onsets in seconds, as a multiple of `duration`."""
    return parameters["duration"] * sample_log_uniform(rng, 1.1, 12)


def sample_onset_times(
    rng: np.random.Generator, total_s: float, duration_s: float, interval_s: float
) -> list[float]:
    """Return jittered onset times in seconds. The first event always overlaps `[0, total_s)`."""
    first_s = rng.uniform(-0.3 * duration_s, max(min(interval_s, total_s - 0.5 * duration_s), 0))
    jitter = rng.uniform(0.05, 0.5)
    intervals_s = interval_s * rng.lognormal(0, jitter, math.ceil(2 * total_s / interval_s))
    onsets_s = first_s + np.append(0, np.cumsum(intervals_s))
    return [onset_s for onset_s in onsets_s if onset_s < total_s]


def generate_envelope(rng: np.random.Generator, sample_count: int) -> np.ndarray:
    """Return an amplitude envelope with a random attack, slow modulation and release."""
    progress = np.linspace(0, 1, sample_count, dtype=np.float32)
    ramps = np.minimum(progress / rng.uniform(0.03, 0.6), (1 - progress) / rng.uniform(0.05, 0.7))
    fluctuation = generate_smooth_noise(rng, sample_count, sample_count, rng.uniform(0.08, 0.4))
    modulation = np.exp(0.35 * fluctuation + rng.normal(0, 0.3))
    return np.square(np.sin(np.pi / 2 * np.minimum(ramps, 1))) * modulation
