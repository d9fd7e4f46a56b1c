"""Ship noise: shaft, blade and engine lines plus propeller-modulated cavitation noise."""

from typing import Annotated

import numpy as np
from pydantic import Field
from scipy import fft

from uwsep.simulation.generators.random_defaults import (
    MAX_NORMALISED_FREQUENCY,
    Decibels,
    Fraction,
    Positive,
    add_random_defaults,
    create_choice_sampler,
    create_frequency_sampler,
    create_log_uniform_sampler,
    create_uniform_sampler,
    sample_frequency,
)
from uwsep.simulation.generators.shaping import (
    MIN_FFT_SIZE,
    SECOND_ORDER_DB_PER_OCTAVE,
    check_below_nyquist,
    compute_bandpass_gain,
    generate_coloured_noise,
    generate_smooth_noise,
    generate_spectral_ripple,
    normalise_rms,
)

MAX_HARMONIC_COUNT = 250
# At this density, the error of linear interpolation is below -55 dB.
WAVETABLE_POINTS_PER_HARMONIC = 32


@add_random_defaults(
    shaft_rate=create_log_uniform_sampler(1.2, 40),
    blades=create_choice_sampler(3, 4, 4, 5, 5, 6, 7),
    engine_rate=create_frequency_sampler(6, 120),
    wander=create_log_uniform_sampler(2e-4, 1e-2),
    cavitation_peak=create_frequency_sampler(40, 1000),
    cavitation_slope=create_uniform_sampler(3, 9),
    modulation=create_uniform_sampler(0.05, 0.8),
    lines_db=create_uniform_sampler(-15, 6),
)
def ship(
    rng: np.random.Generator,
    samples: int,
    sample_rate: float,
    *,
    shaft_rate: Annotated[float, Field(ge=0.1)],
    blades: Annotated[int, Field(ge=1, le=20)],
    engine_rate: Annotated[float, Field(ge=0.1)],
    wander: Annotated[float, Field(ge=0, le=0.02)],
    cavitation_peak: Positive,
    cavitation_slope: Annotated[float, Field(ge=0, le=24)],
    modulation: Fraction,
    lines_db: Decibels,
) -> np.ndarray:
    """Return a ship's radiated noise, with unit RMS.

    Args:
        rng: The random number generator.
        samples: The output length, in samples.
        sample_rate: The sample rate, in Hz.
        shaft_rate: Revolutions per second. Each harmonic is a line; every `blades`-th is stronger.
        blades: The number of propeller blades.
        engine_rate: The engine's firing rate in Hz, the fundamental of a second harmonic series.
        wander: The relative standard deviation of both rates, on a time scale of seconds.
        cavitation_peak: The spectral peak of the broadband noise, in Hz.
        cavitation_slope: The roll-off above the peak, in dB per octave.
        modulation: The amplitude modulation depth at the blade and shaft rates, from 0 to 1.
        lines_db: The power of the lines, relative to the broadband noise.

    Examples:
        >>> ship(np.random.default_rng(0), 8000, 4000, shaft_rate=2, blades=4).shape
        (8000,)
    """
    check_below_nyquist(
        MAX_NORMALISED_FREQUENCY * 2 * sample_rate, shaft_rate=shaft_rate, engine_rate=engine_rate
    )
    relative_speed = 1 + wander * generate_smooth_noise(rng, samples, sample_rate, 2).astype(float)
    warped_times_s = np.cumsum(relative_speed) / sample_rate

    def generate_harmonic_series(fundamental_hz: float, blades: int) -> np.ndarray:
        max_order = int(MAX_NORMALISED_FREQUENCY * sample_rate / fundamental_hz)
        orders = np.arange(1, min(max_order, MAX_HARMONIC_COUNT) + 1)
        frequencies_hz, corner_hz = (
            orders * fundamental_hz,
            rng.uniform(2, 10) * blades * fundamental_hz,
        )
        amplitudes = rng.lognormal(0, 0.9, len(orders))
        amplitudes /= 1 + (frequencies_hz / corner_hz) ** rng.uniform(1, 2)
        amplitudes *= np.where(orders % blades, 0.2, 1) * frequencies_hz / (frequencies_hz + 15)
        fading = 1 + 0.2 * generate_smooth_noise(rng, samples, sample_rate, 1.5)
        return (
            normalise_rms(_synthesise_harmonics(rng, amplitudes, fundamental_hz * warped_times_s))
            * fading
        )

    def compute_cavitation_gain(frequencies_hz: np.ndarray) -> np.ndarray:
        frequency_ratio = frequencies_hz / cavitation_peak
        exponent = 0.5 + cavitation_slope / SECOND_ORDER_DB_PER_OCTAVE
        gain = frequency_ratio / (1 + frequency_ratio**2) ** exponent
        return gain * generate_spectral_ripple(rng, frequencies_hz, 2.5)

    shaft_lines = generate_harmonic_series(shaft_rate, blades)
    tonal = shaft_lines + rng.lognormal(0, 0.7) * generate_harmonic_series(engine_rate, 1)
    orders = np.arange(1, 3 * blades + 1)
    modulator_amplitudes = np.where(orders % blades, 0.35 / orders, blades / orders)
    modulator = _synthesise_harmonics(rng, modulator_amplitudes, shaft_rate * warped_times_s)
    cavitation = generate_coloured_noise(rng, samples, sample_rate, compute_cavitation_gain)
    cavitation *= np.maximum(1 + modulation * modulator, 0.05)
    return normalise_rms(normalise_rms(cavitation) + 10 ** (lines_db / 20) * normalise_rms(tonal))


@add_random_defaults(
    shaft_rate=create_frequency_sampler(1.2, 40),
    peak_frequency=create_frequency_sampler(35, 2500),
    slope=create_uniform_sampler(2, 9),
    lines_db=create_uniform_sampler(-20, 5),
    whines=create_choice_sampler(0, 0, 1, 2, 4),
    clatter_db=create_uniform_sampler(-50, -8),
    resonance_db=create_uniform_sampler(0.5, 4.5),
)
def vessel(
    rng: np.random.Generator,
    samples: int,
    sample_rate: float,
    *,
    shaft_rate: Annotated[float, Field(ge=0.1)],
    peak_frequency: Annotated[float, Field(ge=1)],
    slope: Annotated[float, Field(ge=0, le=24)],
    lines_db: Decibels,
    whines: Annotated[int, Field(ge=0, le=64)],
    clatter_db: Decibels,
    resonance_db: Annotated[float, Field(ge=0, le=20)],
) -> np.ndarray:
    """Return a `ship` with machinery tones, impact noise and hull resonances, with unit RMS.

    Args:
        rng: The random number generator.
        samples: The output length, in samples.
        sample_rate: The sample rate, in Hz.
        shaft_rate: Revolutions per second.
        peak_frequency: The spectral peak of the broadband noise, in Hz.
        slope: The roll-off above the peak, in dB per octave.
        lines_db: The power of the shaft and engine lines, relative to the broadband noise.
        whines: The number of gear and propeller-singing tones, each with random FM and AM.
        clatter_db: The power of the impact noise on each revolution, relative to `ship`.
        resonance_db: The magnitude of the narrow peaks and notches in the spectrum.

    Examples:
        >>> vessel(np.random.default_rng(0), 8000, 4000, shaft_rate=2, whines=1).shape
        (8000,)
    """
    signal = ship(
        rng,
        samples,
        sample_rate,
        shaft_rate=shaft_rate,
        lines_db=lines_db,
        modulation=0.7 * rng.random() ** 2,
        cavitation_peak=peak_frequency,
        cavitation_slope=slope,
    )
    shaft_cycles = np.arange(samples, dtype=np.float32) * np.float32(shaft_rate / sample_rate)
    for _ in range(whines):
        tone_hz = sample_frequency(rng, 40, 8000, sample_rate)
        drift_depth = 3e-4 * 30 ** rng.random()
        drift = drift_depth * generate_smooth_noise(rng, samples, sample_rate, 3 ** rng.normal())
        cycles = (1 + drift).cumsum(dtype=np.float64) * (tone_hz / sample_rate)
        max_order = int(MAX_NORMALISED_FREQUENCY * sample_rate // tone_hz)
        harmonic_count = min(int(rng.integers(1, 6)), max_order)
        amplitudes = rng.lognormal(-np.arange(harmonic_count), 1)
        envelope = np.exp(rng.random() ** 3 * np.cos(2 * np.pi * shaft_cycles + rng.uniform(0, 7)))
        tone_gain = 10 ** rng.uniform(-1.5, 0.1)
        signal += tone_gain * normalise_rms(
            _synthesise_harmonics(rng, amplitudes, cycles) * envelope
        )

    n_fft = fft.next_fast_len(max(samples, MIN_FFT_SIZE), real=True)
    frequencies_hz = np.maximum(fft.rfftfreq(n_fft, 1 / sample_rate), 1).astype(np.float32)
    impact_envelope = np.exp(-((shaft_cycles + rng.random()) % 1) * rng.uniform(5, 40))
    impact_envelope *= np.exp(
        rng.random() * generate_smooth_noise(rng, samples, sample_rate, 1 / shaft_rate)
    )
    clatter = fft.rfft(impact_envelope * rng.standard_normal(samples, np.float32), n_fft)
    clatter *= compute_bandpass_gain(
        frequencies_hz, 100 * 60 ** rng.random(), *rng.uniform(4, 20, 2)
    )
    spectrum = fft.rfft(signal, n_fft)
    scale = float(np.linalg.norm(spectrum) / np.linalg.norm(clatter))
    spectrum += clatter * (scale * 10 ** (clatter_db / 20))
    warped_frequencies = np.log1p(frequencies_hz / 150)
    for spacing in (0.1 * 3 ** rng.random(), 0.008 * 6 ** rng.random()):
        levels_db = rng.normal(0, resonance_db / 2**0.5, int(warped_frequencies[-1] / spacing) + 2)
        gains = np.interp(
            warped_frequencies / spacing, np.arange(len(levels_db)), 10 ** (levels_db / 20)
        )
        spectrum *= gains.astype(np.float32)
    return normalise_rms(fft.irfft(spectrum, n_fft)[:samples])


def _synthesise_harmonics(
    rng: np.random.Generator, amplitudes: np.ndarray, cycles: np.ndarray
) -> np.ndarray:
    """Return Σₖ amplitudes[k] cos(2π (k + 1) cycles + φₖ), by wavetable lookup."""
    n_fft = 1 << (WAVETABLE_POINTS_PER_HARMONIC * (len(amplitudes) + 1)).bit_length()
    harmonics = amplitudes * np.exp(2j * np.pi * rng.random(len(amplitudes)))
    spectrum = np.zeros(n_fft // 2 + 1, complex)
    spectrum[1 : len(harmonics) + 1] = harmonics * (n_fft / 2)
    wavetable = np.fft.irfft(spectrum).astype(np.float32)
    position = cycles * n_fft
    index = position.astype(np.intp)
    fraction = (position - index).astype(np.float32)
    index &= n_fft - 1
    values = wavetable.take(index)
    return values + fraction * (wavetable.take(index + 1, mode="wrap") - values)
