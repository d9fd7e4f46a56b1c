import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from uwsep import InputError
from uwsep.simulation.generators.table import GENERATORS


def generate_source(kind, sample_count, sample_rate, seed=0, **parameters):
    return GENERATORS[kind](np.random.default_rng(seed), sample_count, sample_rate, **parameters)


@pytest.mark.parametrize("kind", GENERATORS)
@given(st.integers(0, 2**32), st.integers(1, 20_000), st.integers(2000, 48_000))
def test_generator_is_finite_and_deterministic(kind, seed, sample_count, sample_rate):
    waveform = generate_source(kind, sample_count, sample_rate, seed)
    assert waveform.shape == (sample_count,)
    assert np.isfinite(waveform).all()
    np.testing.assert_array_equal(waveform, generate_source(kind, sample_count, sample_rate, seed))


@pytest.mark.parametrize("sweep", ["linear", "hyperbolic"])
def test_chirp_matches_scipy(sweep):
    band = {"start_frequency": 300, "end_frequency": 1700}
    waveform = generate_source(
        "chirp", 4000, 4000, start=0.25, duration=0.5, sweep=sweep, taper=0, **band
    )
    expected = signal.chirp(np.arange(2000) / 4000, 300, 0.5, 1700, sweep)
    np.testing.assert_allclose(waveform, np.pad(expected, 1000), atol=1e-5)


def test_pings_are_periodic_with_specified_reverberation_energy():
    ping = {"start_frequency": 500, "end_frequency": 3500, "duration": 0.02, "interval": 1}
    ping |= {"start": 0.1, "sweep": "linear", "taper": 0.2, "reverberation_db": -6}
    dry = generate_source("pings", 24_000, 8000, reverberation=0, **ping)
    wet = generate_source("pings", 24_000, 8000, reverberation=0.8, **ping)
    np.testing.assert_allclose(dry[:8000], dry[16_000:], atol=1e-4)
    assert np.flatnonzero(dry)[0] == 800
    assert 10 * np.log10(np.sum((wet - dry) ** 2) / np.sum(dry**2)) == pytest.approx(-6, abs=0.7)


def test_lines_omit_harmonics_above_nyquist():
    waveform = generate_source("lines", 4000, 4000, fundamental=600, harmonics=8, decay=1)
    expected = np.zeros(2001)
    expected[[600, 1200, 1800]] = 1, 1 / 2, 1 / 3
    np.testing.assert_allclose(np.abs(np.fft.rfft(waveform)) / 2000, expected, atol=1e-5)


def test_ship_lines_are_shaft_and_engine_harmonics():
    waveform = generate_source(
        "ship", 80_000, 4000, shaft_rate=3, engine_rate=25, wander=0, lines_db=60
    )
    power = np.abs(np.fft.rfft(waveform)) ** 2
    frequencies_hz = np.rint(np.fft.rfftfreq(80_000, 1 / 4000))
    assert power[(frequencies_hz % 3 == 0) | (frequencies_hz % 25 == 0)].sum() > 0.99 * power.sum()


def test_ship_cavitation_is_modulated_at_blade_rate():
    waveform = generate_source(
        "ship", 80_000, 8000, shaft_rate=2.5, blades=5, wander=0, modulation=0.5
    )
    high_band = signal.sosfilt(signal.butter(4, 2000, "high", fs=8000, output="sos"), waveform)
    envelope = np.abs(np.fft.rfft(np.abs(high_band) - np.abs(high_band).mean()))
    assert envelope.argmax() / 10 == 12.5


def test_sea_noise_has_wind_rolloff_and_rain_peak_near_15_khz():
    def compute_spectrum_db(rain_rate):
        waveform = generate_source("sea-noise", 96_000, 48_000, wind_speed=3, rain_rate=rain_rate)
        return 10 * np.log10(signal.welch(waveform, 48_000, nperseg=48)[1])

    assert compute_spectrum_db(0)[2] - compute_spectrum_db(0)[16] == pytest.approx(17, abs=5)
    assert compute_spectrum_db(1)[15] > compute_spectrum_db(1)[9] + 6


@pytest.mark.parametrize(("component", "band"), [("flow_db", (0, 120)), ("rumble_db", (0, 500))])
def test_weather_low_frequency_components_have_specified_power(component, band):
    parameters = {"flow_db": -99, "rumble_db": -99, "crackle_db": -99, "peak_frequency": 3000}
    waveform = generate_source("weather", 192_000, 48_000, slope=1, **parameters | {component: 6})
    power = np.abs(np.fft.rfft(waveform)) ** 2
    band_power = power[4 * band[0] : 4 * band[1]].sum()
    assert 10 * np.log10(band_power / (power.sum() - band_power)) == pytest.approx(6, abs=1.5)


def test_vessel_clatter_is_modulated_at_shaft_rate():
    waveform = generate_source("vessel", 80_000, 8000, shaft_rate=2, clatter_db=20, whines=0)
    envelope = np.abs(np.fft.rfft(np.abs(waveform) - np.abs(waveform).mean()))
    assert envelope.argmax() / 10 == 2


def test_generator_raises_on_frequency_above_nyquist():
    with pytest.raises(InputError, match="end_frequency is 2500 Hz"):
        generate_source("chirp", 100, 4000, end_frequency=2500)


def test_surf_breakers_have_specified_power_and_are_intermittent():
    without_breakers, with_breakers = (
        generate_source(
            "surf", 240_000, 8000, period=5, peak_frequency=900, thumps_db=-99, breakers_db=level_db
        )
        for level_db in (-99, 6)
    )
    # Both signals have the same `weather` component, so a projection recovers it.
    weather = (
        without_breakers
        * (with_breakers @ without_breakers)
        / (without_breakers @ without_breakers)
    )
    assert 10 * np.log10((with_breakers - weather).var() / weather.var()) == pytest.approx(7, abs=2)
    segment_powers = (with_breakers - weather).reshape(120, -1).var(axis=1)
    assert segment_powers.max() > 100 * segment_powers.min()
