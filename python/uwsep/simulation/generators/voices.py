"""Animal vocalisations by source-filter synthesis: pulse or noise excitation, and formants."""

from typing import Annotated, Any, NamedTuple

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
    add_random_defaults,
    create_choice_sampler,
    create_log_uniform_sampler,
    create_uniform_sampler,
    sample_frequency,
    sample_log_uniform,
)
from uwsep.simulation.generators.reverberation import add_event, reverberate
from uwsep.simulation.generators.shaping import (
    check_below_nyquist,
    compute_bandpass_gain,
    generate_smooth_noise,
    normalise_rms,
)

_CONTOUR_KNOT_COUNT = 5


class _CallType(NamedTuple):
    """The synthesis parameters of one call type in a repertoire."""

    duration_s: float
    pitch: float
    contour: np.ndarray
    """The offset from `pitch` at each knot, in octaves."""
    formants: np.ndarray
    """`(formant_count, 3)`: centre frequency in Hz, bandwidth in octaves, and amplitude."""
    harmonic_ratio: float
    """The amplitude of each harmonic relative to the previous one."""
    noise_fraction: np.ndarray
    """The fraction of power that is noise, at the start and at the end."""
    trill_rate_hz: float
    """The amplitude modulation rate, or 0 for a continuous call."""


def _sample_formant_ratio(rng: np.random.Generator) -> float:
    """Sample the ratio of the main formant frequency to the fundamental."""
    return 1 if rng.random() < 0.4 else sample_log_uniform(rng, 1, 12)


def _sample_formant(rng: np.random.Generator, parameters: dict[str, Any]) -> float:
    if "pitch" in parameters:
        formant_hz = parameters["pitch"] * _sample_formant_ratio(rng)
        return min(formant_hz, MAX_NORMALISED_FREQUENCY * parameters["sample_rate"])
    return sample_frequency(rng, 45, 14_000, parameters["sample_rate"])


def _sample_pitch(rng: np.random.Generator, parameters: dict[str, Any]) -> float:
    formant_hz = parameters["formant"]
    return max(formant_hz / _sample_formant_ratio(rng), min(8, formant_hz))


def _sample_duration(rng: np.random.Generator, parameters: dict[str, Any]) -> float:
    return max(
        sample_log_uniform(rng, 0.12, 2.5), min(rng.uniform(8, 20) / parameters["formant"], 2)
    )


@add_random_defaults(
    formant=_sample_formant,
    pitch=_sample_pitch,
    duration=_sample_duration,
    interval=sample_call_interval,
    hoarseness=lambda rng, _: rng.random() ** 1.5,
    units=create_choice_sampler(1, 1, 2, 3),
    animals=create_choice_sampler(1, 1, 1, 1, 2, 3, 5),
    reverberation=create_log_uniform_sampler(0.05, 4),
    reverberation_db=create_uniform_sampler(-20, 8),
)
def voices(
    rng: np.random.Generator,
    samples: int,
    sample_rate: float,
    *,
    formant: Annotated[float, Field(ge=1)],
    pitch: Annotated[float, Field(ge=1)],
    duration: Seconds,
    interval: Seconds,
    hoarseness: Fraction,
    units: Annotated[int, Field(ge=1, le=64)],
    animals: Annotated[int, Field(ge=1, le=64)],
    reverberation: NonNegative,
    reverberation_db: Decibels,
) -> np.ndarray:
    """Return song, growls, grunts, trills or squeals, from one animal or a group.

    Args:
        rng: The random number generator.
        samples: The output length, in samples.
        sample_rate: The sample rate, in Hz.
        formant: The frequency of the main formant, in Hz.
        pitch: The fundamental frequency, in Hz. A value far below `formant` gives a pulsed call.
        duration: The duration of a call, in seconds.
        interval: The time between the call onsets of one animal, in seconds.
        hoarseness: The amount of noise excitation, from 0 (voiced) to 1 (unvoiced).
        units: The number of call types. All but the first deviate randomly from the values above.
        animals: The number of animals. All but the first are attenuated, as if more distant.
        reverberation: The reverberation time (60 dB of decay), in seconds.
        reverberation_db: The energy of the reverberation relative to the direct sound.

    Examples:
        >>> voices(np.random.default_rng(0), 8000, 2000, formant=200, pitch=30).shape
        (8000,)
    """
    check_below_nyquist(sample_rate, formant=formant, pitch=pitch)
    repertoire = [
        _sample_call_type(rng, formant, pitch, duration, hoarseness, deviation=min(index, 1))
        for index in range(units)
    ]
    variability = rng.random() ** 2
    signal = np.zeros(samples, np.float32)
    for animal_index in range(animals):
        amplitude = 10 ** -rng.random() if animal_index else 1.0
        for onset_s in sample_onset_times(rng, samples / sample_rate, duration, interval):
            call = _synthesise_call(rng, repertoire[rng.integers(units)], variability, sample_rate)
            add_event(
                signal, call * (amplitude * rng.lognormal(0, 0.3)), round(onset_s * sample_rate)
            )
    return reverberate(rng, signal, sample_rate, reverberation, reverberation_db)


def _sample_call_type(
    rng: np.random.Generator,
    formant: float,
    pitch: float,
    duration: float,
    hoarseness: float,
    deviation: float,
) -> _CallType:
    pitch_ratio = 2 ** rng.normal(0, 0.7 * deviation)
    contour = (
        np.cumsum(rng.normal(rng.normal(), 1, _CONTOUR_KNOT_COUNT)) * 0.008 * 35 ** rng.random()
    )
    formant_octaves = np.append(0, rng.uniform(-0.7, 3, rng.integers(4)))
    widths = 0.2 * 5 ** rng.random(len(formant_octaves))
    amplitudes = np.append(1, 10 ** rng.uniform(-1.6, -0.1, len(formant_octaves) - 1))
    return _CallType(
        duration_s=duration * rng.lognormal(0, 0.5 * deviation),
        pitch=pitch * pitch_ratio,
        contour=contour - contour.mean(),
        formants=np.column_stack([formant * pitch_ratio * 2**formant_octaves, widths, amplitudes]),
        harmonic_ratio=np.exp(-rng.uniform(0.1, 1) * min(pitch / formant, 4)),
        noise_fraction=np.clip(hoarseness * rng.lognormal(0, 0.4, 2), 0, 1) ** 2,
        trill_rate_hz=4 * 10 ** rng.random() * (rng.random() < 0.25),
    )


def _synthesise_call(
    rng: np.random.Generator, call_type: _CallType, variability: float, sample_rate: float
) -> np.ndarray:
    duration_s = call_type.duration_s * rng.lognormal(0, 0.1 + 0.3 * variability)
    call_length = max(round(duration_s * sample_rate), 8)
    contour_deviation = rng.normal(rng.normal(0, 0.3), 0.12, _CONTOUR_KNOT_COUNT)
    contour = call_type.contour + variability * contour_deviation
    knot_positions = np.linspace(0, _CONTOUR_KNOT_COUNT - 1, call_length, dtype=np.float32)
    # A random time warp gives anything from a linear glide to steps between the knots.
    warp_depth = np.float32(rng.random() ** 3 / (2 * np.pi))
    knot_positions -= warp_depth * np.sin(2 * np.pi * knot_positions)
    octaves = np.interp(knot_positions, np.arange(_CONTOUR_KNOT_COUNT), contour).astype(np.float32)
    noise_fraction = np.linspace(
        call_type.noise_fraction[0], call_type.noise_fraction[1], call_length, dtype=np.float32
    )
    pitch_jitter = generate_smooth_noise(rng, call_length, sample_rate, 4 / call_type.pitch)
    octaves += (0.003 + 0.15 * noise_fraction) * pitch_jitter
    final_trill_phase = 2 * np.pi * call_type.trill_rate_hz * call_length / sample_rate
    trill_phase = np.linspace(0, final_trill_phase, call_length, dtype=np.float32)
    octaves += np.float32(0.08 * rng.random() ** 2) * np.sin(trill_phase)

    cycles_per_sample = np.minimum(
        np.exp2(octaves) * np.float32(call_type.pitch / sample_rate), MAX_NORMALISED_FREQUENCY
    )
    cycles = np.cumsum(cycles_per_sample, dtype=np.float64)
    cosine = np.cos((2 * np.pi * (cycles - np.rint(cycles))).astype(np.float32))
    # The Poisson kernel sums all harmonics in closed form. `ratio` is limited so that those above
    # the Nyquist frequency are attenuated by at least 40 dB.
    ratio = np.float32(min(call_type.harmonic_ratio, 0.01 ** (2 * cycles_per_sample.max()), 0.97))
    glottal_pulses = 1 / (1 + ratio * ratio - 2 * ratio * cosine)
    white_noise = rng.standard_normal(call_length, np.float32)
    noise = white_noise * glottal_pulses ** np.float32(rng.random() / 2)

    n_fft = fft.next_fast_len(call_length, real=True)
    bin_width_hz = np.float32(sample_rate / n_fft)
    frequencies_hz = np.arange(1, n_fft // 2 + 2, dtype=np.float32) * bin_width_hz
    gain = sum(
        float(amplitude) * compute_bandpass_gain(frequencies_hz, centre_hz, 6 / width, 5 / width)
        for centre_hz, width, amplitude in call_type.formants
    )
    envelope = generate_envelope(rng, call_length)
    envelope = envelope * (1 + np.float32(rng.uniform(0.4, 1)) * np.cos(trill_phase)) ** 2
    excitations = np.stack([glottal_pulses - glottal_pulses.mean(), noise]) * envelope
    filtered = fft.irfft(fft.rfft(excitations, n_fft) * gain, n_fft)[:, :call_length]
    voiced, unvoiced = map(normalise_rms, filtered)
    return np.sqrt(1 - noise_fraction) * voiced + np.sqrt(noise_fraction) * unvoiced
