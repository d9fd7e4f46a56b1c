"""The channel's delay spread, which determines the padding that a signal needs."""

import math
from functools import lru_cache

import numpy as np

from uwsep.channel.water import BubblyWater
from uwsep.support.errors import InputError

MAX_SPREAD_SAMPLES = 1 << 24
_IGNORED_ENERGY_FRACTION = 1e-6
# Reflections below this relative amplitude (−60 dB) are ignored.
_MIN_ECHO_AMPLITUDE = 1e-3
# Keeps the logarithm finite in bubble-free water.
_MIN_ROUND_TRIP_GAIN = 1e-9


@lru_cache(maxsize=256)
def compute_linear_spread(
    water: BubblyWater, sample_rate: float, distance_m: float
) -> tuple[float, float]:
    """Return a small-amplitude wave's maximum advance and delay on its travel time, in seconds."""
    # Harmonics above the recorded band transfer energy back into it, so some are included.
    max_frequency_hz = min(0.75 * sample_rate, max(0.5 * sample_rate, 0.5 * water.resonance))
    frequency_hz = max_frequency_hz * np.linspace(0, 1, 2049) ** 2
    excess_phase = water.excess_wavenumber(frequency_hz) * distance_m
    group_delay_s = np.diff(excess_phase.real) / np.diff(2 * np.pi * frequency_hz)
    log_gain = np.maximum(excess_phase.imag[1:], excess_phase.imag[:-1])
    energy = np.exp(2 * log_gain) * np.diff(frequency_hz)
    quantiles = [_IGNORED_ENERGY_FRACTION, 1 - _IGNORED_ENERGY_FRACTION]
    min_delay_s, max_delay_s = np.quantile(
        group_delay_s, quantiles, weights=energy, method="inverted_cdf"
    )
    # Attenuation narrows the band, which broadens the impulse response in both directions.
    broadening_s = 0.0
    if energy.sum() < max_frequency_hz / 2:
        broadening_s = 1 / energy[frequency_hz[1:] <= water.resonance].sum()
    return max(-float(min_delay_s), 0.0) + broadening_s, max(float(max_delay_s), 0.0) + broadening_s


def compute_spread(
    water: BubblyWater, sample_rate: float, distance_m: float, peak_pa: float = 0.0
) -> tuple[int, int]:
    """Return the maximum advance and delay, in samples, of a signal of amplitude `peak_pa`."""
    nonlinear_shift_s = (
        distance_m / water.effective_speed * water.softening * peak_pa / water.stiffness
    )
    max_advance, max_delay = (
        math.ceil((linear_shift_s + nonlinear_shift_s) * sample_rate)
        for linear_shift_s in compute_linear_spread(water, sample_rate, distance_m)
    )
    if max_advance + max_delay > MAX_SPREAD_SAMPLES:
        raise InputError(
            f"the delay spread over {distance_m:g} m of this water is"
            f" {(max_advance + max_delay) / sample_rate:.3g} s, above the limit of"
            f" {MAX_SPREAD_SAMPLES:,} samples; lower distance or sample_rate, or raise damping"
        )
    return max_advance, max_delay


def compute_context_length(
    water: BubblyWater, sample_rate: float, distance_m: float, peak_pa: float, has_interfaces: bool
) -> int:
    """Return the number of input samples on each side that affect an output sample.

    With `has_interfaces`, this includes multiple reflections between the ends of the path.
    """
    bubbly_speed, water_speed = water.effective_speed, water.sound_speed
    # Each round trip between the interfaces multiplies the amplitude by R².
    reflection = (water_speed - bubbly_speed) / (water_speed + bubbly_speed)
    round_trip_gain = max(reflection**2, _MIN_ROUND_TRIP_GAIN)
    round_trip_count = 0
    if has_interfaces:
        round_trip_count = math.floor(math.log(_MIN_ECHO_AMPLITUDE) / math.log(round_trip_gain))
    echo_length = math.ceil(2 * round_trip_count * distance_m / bubbly_speed * sample_rate)
    return max(compute_spread(water, sample_rate, distance_m, peak_pa)) + echo_length
