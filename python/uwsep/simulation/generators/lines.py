"""Line spectra: a fundamental and its harmonics."""

import math
from typing import Annotated

import numpy as np
from pydantic import Field

from uwsep.simulation.generators.random_defaults import (
    Positive,
    add_random_defaults,
    create_choice_sampler,
    create_frequency_sampler,
    create_uniform_sampler,
)
from uwsep.simulation.generators.shaping import check_below_nyquist


@add_random_defaults(
    fundamental=create_frequency_sampler(20, 400),
    harmonics=create_choice_sampler(*range(3, 17)),
    decay=create_uniform_sampler(0.5, 2),
)
def lines(
    rng: np.random.Generator,
    samples: int,
    sample_rate: float,
    *,
    fundamental: Positive,
    harmonics: Annotated[int, Field(ge=1, le=1000)],
    decay: Annotated[float, Field(ge=-4, le=20)],
    phase_seed: Annotated[int, Field(ge=0)] | None = None,
) -> np.ndarray:
    """Return Σₖ cos(2π k f t + φₖ) / k^decay with random phases, for k up to `harmonics`.

    Harmonics at or above the Nyquist frequency are omitted. A `phase_seed` fixes the phases,
    so that each call returns the same waveform with a random time shift.

    Examples:
        >>> rng = np.random.default_rng(0)
        >>> tone = lines(rng, 4000, 4000, fundamental=100, harmonics=8, decay=1)
        >>> (abs(np.fft.rfft(tone))[[100, 200, 400]] / 2000).round(3).tolist()
        [1.0, 0.5, 0.25]
    """
    check_below_nyquist(sample_rate, fundamental=fundamental)
    orders = np.arange(1.0, min(harmonics + 1, math.ceil(sample_rate / 2 / fundamental)))
    if phase_seed is None:
        phases = rng.random(len(orders))
    else:
        phases = np.random.default_rng(phase_seed).random(len(orders)) + orders * rng.random()
    weights = orders**-decay * np.exp(2j * np.pi * phases)
    phasor = np.exp(2j * np.pi * fundamental / sample_rate * np.arange(samples))
    # Horner's rule: all harmonics are evaluated from one complex exponential.
    signal = np.zeros(samples, complex)
    for weight in weights[::-1]:
        signal += weight
        signal *= phasor
    return signal.real.astype(np.float32)
