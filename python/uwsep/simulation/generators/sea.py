"""Ambient noise: wind, waves, rain and flow noise at the hydrophone."""

import math
from typing import Annotated, Any

import numpy as np
from pydantic import Field
from scipy import fft

from uwsep.simulation.generators.bouts import generate_envelope, sample_onset_times
from uwsep.simulation.generators.random_defaults import (
    Decibels,
    Fraction,
    add_random_defaults,
    create_frequency_sampler,
    create_log_uniform_sampler,
    create_uniform_sampler,
    sample_log_uniform,
)
from uwsep.simulation.generators.reverberation import add_event
from uwsep.simulation.generators.shaping import (
    MIN_FFT_SIZE,
    compute_bandpass_gain,
    generate_coloured_noise,
    generate_smooth_noise,
    generate_spectral_ripple,
    normalise_rms,
)


def _sample_rain_rate(rng: np.random.Generator, parameters: dict[str, Any]) -> float:
    return 0.0 if rng.random() < 0.6 else sample_log_uniform(rng, 0.5, 80)


@add_random_defaults(
    wind_speed=create_uniform_sampler(1, 22),
    rain_rate=_sample_rain_rate,
    gusts=create_uniform_sampler(0, 0.5),
)
def sea_noise(
    rng: np.random.Generator,
    samples: int,
    sample_rate: float,
    *,
    wind_speed: Annotated[float, Field(ge=0, le=100)],
    rain_rate: Annotated[float, Field(ge=0, le=1000)],
    gusts: Fraction,
) -> np.ndarray:
    """Return sea-surface noise, with unit RMS.

    Wind noise peaks near 400 Hz and rolls off at 6 dB per octave, above low-frequency turbulence
    noise. Rain adds broadband noise and a bubble resonance near 15 kHz, which wind suppresses.
    The spectra are approximations with a few dB of random ripple, not a calibrated model.

    Args:
        rng: The random number generator.
        samples: The output length, in samples.
        sample_rate: The sample rate, in Hz.
        wind_speed: The wind speed, in m/s.
        rain_rate: The rainfall rate, in mm per hour.
        gusts: The depth of amplitude modulation by gusts and breaking waves, from 0 to 1.

    Examples:
        >>> sea_noise(np.random.default_rng(0), 48_000, 48_000, rain_rate=5).shape
        (48000,)
    """

    def compute_gain(frequencies_hz: np.ndarray) -> np.ndarray:
        frequencies_khz = frequencies_hz / 1000
        wind_power = 10 ** (5 + 0.75 * math.sqrt(wind_speed))
        power = wind_power * np.square(frequencies_khz / np.square(frequencies_khz + 0.4))
        power += 50 / (frequencies_khz + 0.005) ** 3
        if rain_rate > 0:
            rolloff = 1 + (frequencies_khz / 6) ** 1.7
            power += 2e4 * rain_rate**1.5 * frequencies_khz / (frequencies_khz + 0.5) / rolloff
            half_width_khz = np.where(frequencies_khz < 15, np.float32(1), 5)
            bubble_resonance = 1 / (1 + np.square((frequencies_khz - 15) / half_width_khz))
            power += 3e5 * math.sqrt(rain_rate) / (1 + (wind_speed / 4) ** 2) * bubble_resonance
        return np.sqrt(power) * generate_spectral_ripple(rng, frequencies_hz, 1.5)

    gust_modulation = generate_smooth_noise(rng, samples, sample_rate, 2.5)
    gust_modulation += 0.4 * generate_smooth_noise(rng, samples, sample_rate, 0.3)
    noise = generate_coloured_noise(rng, samples, sample_rate, compute_gain)
    return normalise_rms(noise * np.exp(0.7 * gusts * gust_modulation))


@add_random_defaults(
    peak_frequency=create_frequency_sampler(150, 3000),
    slope=create_uniform_sampler(1, 7),
    gusts=lambda rng, _: rng.random() ** 2,
    flow_db=lambda rng, _: rng.triangular(-40, 0, 25),
    rumble_db=lambda rng, _: rng.triangular(-40, -10, 10),
    crackle_db=lambda rng, _: rng.triangular(-40, 0, 15),
    crackle_rate=create_log_uniform_sampler(60, 10_000),
)
def weather(
    rng: np.random.Generator,
    samples: int,
    sample_rate: float,
    *,
    peak_frequency: Annotated[float, Field(ge=1)],
    slope: Annotated[float, Field(ge=0, le=24)],
    gusts: Fraction,
    flow_db: Decibels,
    rumble_db: Decibels,
    crackle_db: Decibels,
    crackle_rate: Annotated[float, Field(gt=0, le=100_000)],
) -> np.ndarray:
    """Return the ambient noise received by a moored hydrophone, with unit RMS.

    Args:
        rng: The random number generator.
        samples: The output length, in samples.
        sample_rate: The sample rate, in Hz.
        peak_frequency: The spectral peak of the surface noise, in Hz.
        slope: The roll-off above the peak, in dB per octave.
        gusts: The depth of amplitude modulation by gusts and breaking waves, from 0 to 1.
        flow_db: The power of fluctuating flow noise below 100 Hz, relative to the surface noise.
        rumble_db: The relative power of stationary noise from distant storms and shipping.
        crackle_db: The relative power of clicks from raindrops, bubbles and ice.
        crackle_rate: The mean number of clicks per second.

    Examples:
        >>> weather(np.random.default_rng(0), 48_000, 48_000, flow_db=10).shape
        (48000,)
    """
    surface_noise = _generate_bandpass_noise(
        rng, samples, sample_rate, peak_frequency, rng.uniform(0, 6), slope
    )
    gust_modulation = generate_smooth_noise(rng, samples, sample_rate, 0.4 * 6 ** rng.random())
    surface_noise *= np.exp(0.4 * gusts * gust_modulation)

    n_fft = fft.next_fast_len(max(samples, MIN_FFT_SIZE), real=True)
    frequencies_hz = np.maximum(fft.rfftfreq(n_fft, 1 / sample_rate), 0.1).astype(np.float32)
    clicks = np.zeros(n_fft, np.float32)
    click_count = min(rng.poisson(crackle_rate * n_fft / sample_rate) + 1, n_fft)
    amplitudes = rng.normal(size=click_count) * rng.lognormal(0, rng.uniform(0.2, 1.2), click_count)
    clicks[rng.integers(n_fft, size=click_count)] = amplitudes
    click_gain = compute_bandpass_gain(
        frequencies_hz, 2000 * 8 ** rng.random(), rng.uniform(3, 14), rng.uniform(3, 14)
    )

    # Low-frequency components are synthesised at a reduced rate and summed in the frequency domain.
    decimated_length = min(max(round(2000 * n_fft / sample_rate), MIN_FFT_SIZE), n_fft)
    decimated_rate = decimated_length * sample_rate / n_fft
    rumble_passband = 20 * 6 ** rng.random(), rng.uniform(3, 12), rng.uniform(5, 14)
    rumble = _generate_bandpass_noise(rng, decimated_length, decimated_rate, *rumble_passband)
    spectrum = np.zeros(len(frequencies_hz), np.complex64)
    for component, level_db in (
        (fft.rfft(clicks) * click_gain, crackle_db),
        (fft.rfft(_generate_flow_noise(rng, decimated_length, decimated_rate)), flow_db),
        (fft.rfft(rumble), rumble_db),
    ):
        scale = 10 ** (level_db / 20) * n_fft / (2**0.5 * float(np.linalg.norm(component)))
        spectrum[: len(component)] += scale * component
    return normalise_rms(normalise_rms(surface_noise) + fft.irfft(spectrum, n_fft)[:samples])


@add_random_defaults(
    period=create_log_uniform_sampler(1, 10),
    breakers_db=create_uniform_sampler(-12, 10),
    peak_frequency=create_frequency_sampler(100, 8000),
    thumps_db=lambda rng, _: rng.triangular(-40, -15, 5),
)
def surf(
    rng: np.random.Generator,
    samples: int,
    sample_rate: float,
    *,
    period: Annotated[float, Field(ge=0.2, le=600)],
    breakers_db: Decibels,
    peak_frequency: Annotated[float, Field(ge=1)],
    thumps_db: Decibels,
) -> np.ndarray:
    """Return `weather` with waves that break near the hydrophone, with unit RMS.

    Args:
        rng: The random number generator.
        samples: The output length, in samples.
        sample_rate: The sample rate, in Hz.
        period: The mean time between waves, in seconds.
        breakers_db: The power of breaking-wave and bubble noise, relative to `weather`.
        peak_frequency: The spectral peak of the breaking-wave noise, in Hz.
        thumps_db: The power of wave-driven mooring impacts, relative to `weather`.

    Examples:
        >>> surf(np.random.default_rng(0), 8000, 2000, period=3).shape
        (8000,)
    """
    signal = weather(rng, samples, sample_rate)
    # Envelopes vary slowly, so they are synthesised at about 200 Hz.
    decimation_factor = max(int(sample_rate // 200), 1)
    envelope_length = samples // decimation_factor + 1
    envelope_rate = sample_rate / decimation_factor
    breaker_envelope, bubble_envelope, impact_envelope = np.zeros((3, envelope_length), np.float32)
    for onset_s in sample_onset_times(rng, samples / sample_rate, period / 3, period):
        offset, amplitude = round(onset_s * envelope_rate), rng.lognormal(0, 0.5)
        breaker_length = max(round(min(period, 4) * rng.uniform(0.3, 1.2) * envelope_rate), 8)
        add_event(breaker_envelope, amplitude * generate_envelope(rng, breaker_length), offset)
        add_event(bubble_envelope, amplitude * generate_envelope(rng, 2 * breaker_length), offset)
        for _ in range(rng.integers(4)):
            impact = np.exp(np.linspace(0, -6, rng.integers(8, 80), dtype=np.float32))
            add_event(
                impact_envelope,
                rng.lognormal() * impact,
                offset + int(rng.integers(breaker_length)),
            )
    modulation_depth = rng.random() * 0.6
    fluctuation = generate_smooth_noise(
        rng, envelope_length, envelope_rate, 0.02 * 6 ** rng.random()
    )
    modulation = np.exp(modulation_depth * fluctuation)
    for envelope, centre_hz, slopes, level_db in (
        (breaker_envelope * modulation, peak_frequency, rng.uniform(2, 10, 2), breakers_db),
        (
            bubble_envelope * modulation,
            4 * peak_frequency,
            rng.uniform(3, 12, 2),
            breakers_db - rng.uniform(0, 20),
        ),
        (impact_envelope, 10 * 5 ** rng.random(), (3, rng.uniform(6, 18)), thumps_db),
    ):
        noise = _generate_bandpass_noise(rng, samples, sample_rate, centre_hz, *slopes)
        burst = noise * envelope.repeat(decimation_factor)[:samples]
        signal += 10 ** (level_db / 20) * normalise_rms(burst)
    return normalise_rms(signal)


def _generate_flow_noise(
    rng: np.random.Generator, sample_count: int, sample_rate: float
) -> np.ndarray:
    """Return turbulence noise whose bandwidth increases with its amplitude."""
    centre_hz, upper_slope = 8 * 5 ** rng.random(), rng.uniform(9, 24)
    log_envelope = generate_smooth_noise(rng, sample_count, sample_rate, 0.3 * 10 ** rng.random())
    log_envelope += rng.random() * generate_smooth_noise(
        rng, sample_count, sample_rate, rng.uniform(0.08, 0.3)
    )
    envelope = np.exp(rng.uniform(0.1, 0.8) * log_envelope)
    low_band = _generate_bandpass_noise(rng, sample_count, sample_rate, centre_hz, 6, upper_slope)
    high_band = _generate_bandpass_noise(
        rng, sample_count, sample_rate, 2 * centre_hz, 0, upper_slope
    )
    return normalise_rms(low_band * envelope) + rng.random() * normalise_rms(
        high_band * envelope**2
    )


def _generate_bandpass_noise(
    rng: np.random.Generator,
    sample_count: int,
    sample_rate: float,
    centre_hz: float,
    lower_slope: float,
    upper_slope: float,
) -> np.ndarray:
    def compute_gain(frequencies_hz: np.ndarray) -> np.ndarray:
        return compute_bandpass_gain(frequencies_hz, centre_hz, lower_slope, upper_slope)

    return generate_coloured_noise(rng, sample_count, sample_rate, compute_gain)
