"""Sonar signals: a single chirp, and pings and wavetrains with reverberation."""

import math
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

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
    sample_log_uniform,
)
from uwsep.simulation.generators.reverberation import add_event, reverberate
from uwsep.simulation.generators.shaping import check_below_nyquist, generate_smooth_noise

Sweep = Literal["linear", "hyperbolic"]


def _sample_sweep_end_frequency(rng: np.random.Generator, parameters: dict[str, Any]) -> float:
    octaves = rng.choice([-1, 1]) * sample_log_uniform(rng, 0.03, 1)
    return min(
        parameters["start_frequency"] * 2 ** float(octaves),
        MAX_NORMALISED_FREQUENCY * parameters["sample_rate"],
    )


def _sample_sequence_start(rng: np.random.Generator, parameters: dict[str, Any]) -> float:
    earliest_s = -min(parameters["duration"], 0.4 * parameters["seconds"])
    return rng.uniform(earliest_s, 0.7 * parameters["seconds"]) % parameters["interval"]


def _sample_ping_end_frequency(rng: np.random.Generator, parameters: dict[str, Any]) -> float:
    if rng.random() < 0.4:
        return parameters["start_frequency"]
    return _sample_sweep_end_frequency(rng, parameters)


@add_random_defaults(
    start_frequency=create_frequency_sampler(500, 20_000),
    end_frequency=_sample_sweep_end_frequency,
    duration=lambda rng, parameters: min(2, parameters["seconds"]) * rng.uniform(0.1, 0.8),
    start=lambda rng, parameters: (
        rng.random() * max(parameters["seconds"] - parameters["duration"], 0)
    ),
    sweep=create_choice_sampler("linear", "hyperbolic"),
    taper=create_uniform_sampler(0.02, 0.5),
)
def chirp(
    rng: np.random.Generator,
    samples: int,
    sample_rate: float,
    *,
    start_frequency: Positive,
    end_frequency: Positive,
    duration: Positive,
    start: NonNegative,
    sweep: Sweep,
    taper: Fraction,
) -> np.ndarray:
    """Return one sweep of unit amplitude, starting at `start` and lasting `duration` seconds.

    A linear sweep is linear in frequency, and a hyperbolic one in period. `taper` is the
    fraction of `duration` in the cosine tapers of a Tukey window.

    Examples:
        >>> sound = chirp(np.random.default_rng(0), 8000, 8000, start=0.5, duration=0.25)
        >>> bool(sound[:4000].any()), bool(sound[4000:6000].any())
        (False, True)
    """
    check_below_nyquist(sample_rate, start_frequency=start_frequency, end_frequency=end_frequency)
    start_index, stop_index = (
        min(math.ceil(round(time_s * sample_rate, 6)), samples)
        for time_s in (start, start + duration)
    )
    times_s = np.arange(start_index, stop_index) / sample_rate - start
    signal = np.zeros(samples, np.float32)
    signal[start_index:stop_index] = _synthesise_pulse(
        times_s, start_frequency, end_frequency, duration, sweep, taper
    )
    return signal


@add_random_defaults(
    start_frequency=create_frequency_sampler(800, 22_000),
    end_frequency=_sample_ping_end_frequency,
    duration=create_log_uniform_sampler(0.004, 1.5),
    interval=lambda rng, parameters: max(
        parameters["duration"] * 1.5, sample_log_uniform(rng, 0.15, 8)
    ),
    start=lambda rng, parameters: (
        rng.random() * min(parameters["interval"], 0.8 * parameters["seconds"])
    ),
    sweep=create_choice_sampler("linear", "hyperbolic"),
    taper=create_log_uniform_sampler(0.03, 1),
    reverberation=create_log_uniform_sampler(0.05, 3),
    reverberation_db=create_uniform_sampler(-25, 5),
)
def pings(
    rng: np.random.Generator,
    samples: int,
    sample_rate: float,
    *,
    start_frequency: Positive,
    end_frequency: Positive,
    duration: Positive,
    interval: Positive,
    start: NonNegative,
    sweep: Sweep,
    taper: Fraction,
    reverberation: NonNegative,
    reverberation_db: Decibels,
) -> np.ndarray:
    """Return a chirp or a tone that repeats every `interval` seconds, with one ping at `start`.

    The reverberation decays by 60 dB in `reverberation` seconds, and its energy relative to the
    direct sound is `reverberation_db`.

    Examples:
        >>> pings(np.random.default_rng(0), 16_000, 8000, interval=0.5).shape
        (16000,)
    """
    check_below_nyquist(sample_rate, start_frequency=start_frequency, end_frequency=end_frequency)
    # The pre-roll holds earlier pings, whose reverberation extends into the output.
    preroll_length = min(round(reverberation * sample_rate), samples)
    times_s = (
        np.arange(-preroll_length, samples) / sample_rate - start + 0.5 / sample_rate
    ) % interval
    is_active = times_s < duration
    signal = np.zeros(preroll_length + samples, np.float32)
    signal[is_active] = _synthesise_pulse(
        times_s[is_active], start_frequency, end_frequency, duration, sweep, taper
    )
    return reverberate(rng, signal, sample_rate, reverberation, reverberation_db)[preroll_length:]


@add_random_defaults(
    centre=create_frequency_sampler(900, 14_000),
    octaves=create_log_uniform_sampler(0.03, 0.7),
    parts=create_choice_sampler(1, 1, 2, 2, 3, 4, 6, 12),
    duration=lambda rng, parameters: sample_log_uniform(rng, 0.15 * parameters["parts"] ** 0.5, 5),
    interval=lambda rng, parameters: (
        parameters["duration"] * 1.1 + sample_log_uniform(rng, 0.5, 25)
    ),
    start=_sample_sequence_start,
    distortion_db=create_uniform_sampler(-60, -12),
    reverberation=create_log_uniform_sampler(0.5, 15),
    reverberation_db=create_uniform_sampler(-12, 12),
)
def wavetrains(
    rng: np.random.Generator,
    samples: int,
    sample_rate: float,
    *,
    centre: Annotated[float, Field(ge=1)],
    octaves: Annotated[float, Field(ge=0, le=4)],
    parts: Annotated[int, Field(ge=1, le=256)],
    duration: Annotated[float, Field(ge=0.001, le=600)],
    interval: Annotated[float, Field(ge=0.01)],
    start: NonNegative,
    distortion_db: Annotated[float, Field(ge=-200, le=0)],
    reverberation: NonNegative,
    reverberation_db: Decibels,
) -> np.ndarray:
    """Return a distant naval sonar or modem: a repeated sequence of tones and sweeps, with echoes.

    Args:
        rng: The random number generator.
        samples: The output length, in samples.
        sample_rate: The sample rate, in Hz.
        centre: The centre frequency of the band, in Hz.
        octaves: The bandwidth, in octaves.
        parts: The number of tones and sweeps in a sequence.
        duration: The duration of a sequence, in seconds. It is truncated to `interval`.
        interval: The time between sequence onsets, in seconds.
        start: The onset time of one sequence, in seconds.
        distortion_db: The level of the transducer's second harmonic relative to the fundamental,
            and of the third relative to the second.
        reverberation: The reverberation time (60 dB of decay), in seconds.
        reverberation_db: The energy of the reverberation relative to the direct sound.

    Examples:
        >>> wavetrains(np.random.default_rng(0), 16_000, 8000, centre=3000, parts=3).shape
        (16000,)
    """
    check_below_nyquist(sample_rate, centre=centre)
    durations_s = rng.lognormal(0, 0.6 * rng.integers(2), parts)
    durations_s *= duration / durations_s.sum()
    band_positions = rng.uniform(-0.5, 0.5, 2 * parts)
    if rng.random() < 0.6:  # Monotonic frequency steps, ascending or descending.
        band_positions = np.linspace(-0.5, 0.5, 2 * parts) * rng.choice([-1, 1])
    max_hz = MAX_NORMALISED_FREQUENCY * sample_rate
    frequencies_hz = np.minimum(centre * 2 ** (octaves * band_positions), max_hz).reshape(parts, 2)
    is_tone = rng.random(parts) < rng.choice([0, 0.5, 0.5, 1])
    frequencies_hz[is_tone, 1] = frequencies_hz[is_tone, 0]
    duty_cycle, taper = min(rng.uniform(0.5, 1.5), 1), 0.03 * 20 ** rng.random()
    sweep: Sweep = "linear" if rng.random() < 0.5 else "hyperbolic"

    sequence_length = min(math.ceil(min(duration, interval) * sample_rate), 2 * samples)
    sequence = np.zeros(sequence_length, np.float32)
    for (start_hz, end_hz), part_duration_s, end_s in zip(
        frequencies_hz, durations_s, durations_s.cumsum(), strict=True
    ):
        offset = round((end_s - part_duration_s) * sample_rate)
        pulse_duration_s = duty_cycle * part_duration_s
        pulse_length = min(round(pulse_duration_s * sample_rate), sequence_length - offset)
        times_s = np.arange(pulse_length) / sample_rate
        for order in range(1, 4):
            if order == 1 or order * max(start_hz, end_hz) < max_hz:
                pulse = _synthesise_pulse(
                    times_s, order * start_hz, order * end_hz, pulse_duration_s, sweep, taper
                )
                pulse *= 10 ** (distortion_db * (order - 1) / 20)
                add_event(sequence, pulse, offset)
    # Amplitude modulation by beam scanning and multipath fading.
    sequence *= np.exp(
        0.5 * rng.random() * generate_smooth_noise(rng, sequence_length, sample_rate, 0.3)
    )

    # The pre-roll holds earlier sequences, whose reverberation extends into the output.
    preroll_length = samples // 2
    signal = np.zeros(preroll_length + samples, np.float32)
    delays_s = rng.exponential(0.3, rng.integers(4))
    arrivals = [(0.0, 1.0), *zip(delays_s, rng.random(3), strict=False)]
    earliest_s = (start + preroll_length / sample_rate) % interval
    for onset_s in np.arange(earliest_s, len(signal) / sample_rate, interval):
        for delay_s, gain in arrivals:
            add_event(signal, sequence * np.float32(gain), round((onset_s + delay_s) * sample_rate))
    return reverberate(rng, signal, sample_rate, reverberation, reverberation_db)[preroll_length:]


def _sample_sounder_end_frequency(rng: np.random.Generator, parameters: dict[str, Any]) -> float:
    ratio = 1 if rng.random() < 0.8 else rng.uniform(1.1, 1.7)
    max_hz = MAX_NORMALISED_FREQUENCY * parameters["sample_rate"]
    return min(parameters["start_frequency"] * ratio, max_hz)


def _sample_sounder_duration(rng: np.random.Generator, parameters: dict[str, Any]) -> float:
    # The shortest pulses, which shallow water requires, last about 0.1 ms.
    min_cycles = max(5, 1e-4 * parameters["start_frequency"])
    max_cycles = float(rng.choice([4 * min_cycles, 800]))
    return sample_log_uniform(rng, min_cycles, max_cycles) / parameters["start_frequency"]


# Echosounders and current profilers: pulses of 5 to 800 cycles, several times a second.
echosounder = override_random_defaults(
    pings,
    start_frequency=create_frequency_sampler(11_000, 230_000),
    end_frequency=_sample_sounder_end_frequency,
    duration=_sample_sounder_duration,
    interval=lambda rng, parameters: max(
        parameters["duration"] * 4, sample_log_uniform(rng, 0.05, 3)
    ),
    reverberation=create_log_uniform_sampler(0.005, 1),
    reverberation_db=create_uniform_sampler(-40, 5),
)

# A calibration or test tone: one steady frequency, switched on and off, with no reverberation.
tone = override_random_defaults(
    chirp,
    start_frequency=create_frequency_sampler(90, 16_000),
    end_frequency=lambda rng, parameters: parameters["start_frequency"],
    duration=lambda rng, parameters: min(8, parameters["seconds"]) * rng.uniform(0.04, 0.8),
    taper=create_choice_sampler(0, 0, 0.02),
)


def _synthesise_pulse(
    times_s: np.ndarray, start_hz: float, end_hz: float, duration: float, sweep: Sweep, taper: float
) -> np.ndarray:
    if sweep == "hyperbolic" and start_hz != end_hz:
        slope = (start_hz / end_hz - 1) / duration
        cycles = start_hz * np.log1p(slope * times_s) / slope
    else:
        cycles = times_s * (start_hz + (end_hz - start_hz) / (2 * duration) * times_s)
    pulse = np.cos((2 * np.pi * (cycles - np.rint(cycles))).astype(np.float32))
    if taper > 0:
        ramp = np.clip(np.minimum(times_s, duration - times_s) / (taper * duration / 2), 0, 1)
        pulse *= np.sin(np.pi / 2 * ramp.astype(np.float32)) ** 2
    return pulse
