import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from uwsep import InputError
from uwsep.channel import mixing
from uwsep.channel.noise import add_noise

SAMPLE_RATE = 8000
TIME_S = np.arange(10_000) / SAMPLE_RATE
WAVEGUIDE = {"array_depth": 20, "water_depth": 90, "bottom_reflection": 0.5}


def generate_tone(frequency_hz, delay_s=0.0):
    return np.cos(2 * np.pi * frequency_hz * (TIME_S - delay_s))


@given(st.floats(20, 0.45 * SAMPLE_RATE), st.floats(-0.02, 0.02))
def test_mix_paths_fractional_delay_is_accurate_to_80_db(frequency_hz, delay_s):
    paths = mixing.MultipathResponse(np.full((1, 1, 1), delay_s), np.full((1, 1, 1), 0.5))
    left_context, right_context = paths.compute_context_lengths(SAMPLE_RATE)
    error = mixing.mix_paths([generate_tone(frequency_hz)], paths, SAMPLE_RATE)[
        0
    ] - 0.5 * generate_tone(frequency_hz, delay_s)
    assert np.abs(error[left_context:-right_context]).max() < 0.5e-4


def test_mix_paths_has_no_circular_wraparound():
    paths = mixing.MultipathResponse(np.full((1, 1, 1), 0.01), np.ones((1, 1, 1)))
    impulse = np.zeros((1, 512))
    impulse[0, -10] = 1
    assert np.abs(mixing.mix_paths(impulse, paths, SAMPLE_RATE)).max() < 1e-12


def test_plane_wave_bearings_are_clockwise_from_north():
    paths = mixing.compute_plane_wave_paths([[0, 0], [15, 0], [0, 30]], bearings=[0, 90, 180])
    expected = [[0, 0, 0], [0, -0.01, 0], [-0.02, 0, 0.02]]
    np.testing.assert_allclose(paths.delays[..., 0], expected, atol=1e-12)


def test_echo_paths_match_lloyds_mirror():
    frequency_hz, distance_m, depth = 500, 3000, 8
    paths = mixing.compute_echo_paths(
        [[0, 0]],
        [40],
        [distance_m],
        [depth],
        max_reflections=1,
        **WAVEGUIDE | {"bottom_reflection": 0},
    )
    received = mixing.mix_paths([generate_tone(frequency_hz)], paths, SAMPLE_RATE)[0, 400:1200]
    expected_amplitude = 2 * abs(
        np.sin(2 * np.pi * frequency_hz / 1500 * depth * WAVEGUIDE["array_depth"] / distance_m)
    )
    assert np.sqrt(2) * received.std() == pytest.approx(expected_amplitude, rel=1e-3)


def test_echo_paths_match_method_of_images():
    paths = mixing.compute_echo_paths(
        [[0, 0, 0], [0, 0, -5]], [90], [200], [7], max_reflections=2, **WAVEGUIDE
    )
    gains_by_image_depth = {7: 1, -7: -1, 180 - 7: 0.5, 180 + 7: -0.5, -180 + 7: -0.5}
    direct_length_m = np.hypot(200, 20 - 7)
    expected = sorted(
        (
            (np.hypot(200, 25 - z) - direct_length_m) / 1500,
            gain * direct_length_m / np.hypot(200, 25 - z),
        )
        for z, gain in gains_by_image_depth.items()
    )
    np.testing.assert_allclose(
        sorted(zip(paths.delays[1, 0], paths.gains[1, 0], strict=True)), expected
    )


def test_echo_paths_raise_for_source_below_bottom():
    with pytest.raises(InputError, match="a source at a depth of 95 m"):
        mixing.compute_echo_paths([[0, 0]], [0], [100], [95], max_reflections=1, **WAVEGUIDE)


def test_mix_instantaneous_equals_matrix_product():
    rng = np.random.default_rng(0)
    sources, matrix = rng.normal(size=(3, 100)).astype(np.float32), rng.normal(size=(2, 3))
    mixture = mixing.mix_instantaneous(sources, matrix)
    assert mixture.dtype == np.float32
    np.testing.assert_allclose(mixture, matrix @ sources, atol=1e-5)
    with pytest.raises(InputError, match="cannot mix"):
        mixing.mix_instantaneous(sources, matrix.T)


def test_saturation_third_harmonic_matches_taylor_series():
    spectrum = np.abs(np.fft.rfft(mixing.apply_saturation(generate_tone(400), limit=10))) / 5000
    assert spectrum[1500] == pytest.approx(1 / 12 / 10**2, rel=0.01)


@given(st.floats(-40, 80))
def test_add_noise_gives_requested_snr(snr_db):
    clean = np.array([generate_tone(300), 0.1 * generate_tone(700)])
    noise = add_noise(clean, np.random.default_rng(0).normal(size=clean.shape), snr_db) - clean
    assert 10 * np.log10((clean**2).sum() / (noise**2).sum()) == pytest.approx(snr_db, abs=1e-6)
