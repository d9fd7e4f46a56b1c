import numpy as np
import pytest
from scipy import signal

import uwsep
from uwsep.separation.methods.spatial import method as spatial

SAMPLE_RATE = 50_000
TIMES_S = np.arange(SAMPLE_RATE) / SAMPLE_RATE
SWEEPS = [
    (6e3, 8e3, 0.1, 0.3),
    (6.5e3, 10e3, 0.5, 0.2),
    (12e3, 15e3, 0.6, 0.3),
    (2e3, 5e3, 0.2, 0.6),
]
CHIRPS = np.array(
    [
        signal.chirp(TIMES_S - start_s, start_hz, duration_s, end_hz)
        * (abs(TIMES_S - start_s - duration_s / 2) < duration_s / 2)
        for start_hz, end_hz, start_s, duration_s in SWEEPS
    ]
)
MIXING_ANGLES_RAD = np.radians([15, 45, 75])
MIXTURE = np.array([np.cos(MIXING_ANGLES_RAD), np.sin(MIXING_ANGLES_RAD)]) @ CHIRPS[:3]


def mix_on_triangular_array(sources, spacing_m):
    bearings_rad = 0.4 + np.arange(len(sources)) * 2 * np.pi / len(sources)
    delays_s = (
        spacing_m
        * np.array([[0, 0], [1, 0], [0.5, 0.866]])
        @ [np.cos(bearings_rad), np.sin(bearings_rad)]
        / 1500
    )
    phase_shifts = np.exp(
        -2j * np.pi * delays_s[..., None] * np.fft.rfftfreq(SAMPLE_RATE, 1 / SAMPLE_RATE)
    )
    return np.fft.irfft((phase_shifts * np.fft.rfft(sources)).sum(axis=1)), delays_s.T


def compute_mean_similarity(sources, audio, max_residual_fraction=0.1, **options):
    result = uwsep.separate(audio, SAMPLE_RATE, method="spatial", n_sources=len(sources), **options)
    np.testing.assert_allclose(result.sources.sum(0) + result.residual, audio[0], atol=1e-9)
    assert np.square(result.residual).sum() <= max_residual_fraction * np.square(audio[0]).sum()
    return uwsep.evaluate(sources, result)["similarity"].mean()


@pytest.mark.parametrize("features", ["polar", "complex"])
def test_spatial_separates_three_chirps_from_two_channels(features):
    noisy_mixture = MIXTURE + np.random.default_rng(0).normal(0, MIXTURE.std(), MIXTURE.shape)
    assert compute_mean_similarity(CHIRPS[:3], MIXTURE, features=features) > 0.995
    assert (
        compute_mean_similarity(
            CHIRPS[:3], noisy_mixture, max_residual_fraction=0.6, features=features
        )
        > 0.98
    )
    assert compute_mean_similarity(CHIRPS[:3], noisy_mixture, features=features, plain=True) < 0.8


def test_spatial_plain_separates_noiseless_mixture():
    assert compute_mean_similarity(CHIRPS[:3], MIXTURE, plain=True) > 0.9


def test_spatial_handles_reversed_polarity():
    assert (
        compute_mean_similarity(CHIRPS[:3], np.array([[1, 1, 1], [1, -1, 0]]) @ CHIRPS[:3]) > 0.995
    )


@pytest.mark.parametrize("spacing_m", [0.04, 0.5, 3])
@pytest.mark.parametrize("is_spacing_known", [True, False])
def test_spatial_separates_four_delayed_sources_from_three_channels(spacing_m, is_spacing_known):
    audio, delays_s = mix_on_triangular_array(CHIRPS, spacing_m)
    result = uwsep.separate(
        audio,
        SAMPLE_RATE,
        method="spatial",
        n_sources=4,
        spacing=spacing_m if is_spacing_known else None,
    )
    scores = uwsep.evaluate(CHIRPS, result)
    assert scores["similarity"].min() > 0.99
    np.testing.assert_allclose(
        np.array(result.details["delays"])[scores.assignment], delays_s, atol=2e-6
    )
    assert result.details["spacing"] == pytest.approx(spacing_m, rel=0.1)


def test_noise_floor_excludes_stationary_sources():
    tones = np.sin(2 * np.pi * np.outer([300, 1100, 2500], TIMES_S))
    assert compute_mean_similarity(tones, mix_on_triangular_array(tones, 0.2)[0]) > 0.99


def test_noise_floor_excludes_alternating_sources():
    sources = np.random.default_rng(0).normal(size=(4, SAMPLE_RATE)) * (
        np.c_[0:4] == TIMES_S * 8 // 1 % 4
    )
    assert compute_mean_similarity(sources, mix_on_triangular_array(sources, 0.3)[0]) > 0.93


def test_spatial_separates_21_hz_source():
    times_s = np.arange(8 * SAMPLE_RATE) / SAMPLE_RATE
    whale = np.sin(2 * np.pi * 21 * times_s) * np.sin(np.pi * times_s / 2) ** 4
    sources = np.array([whale, np.tile(CHIRPS[0], 8)])
    assert compute_mean_similarity(sources, np.array([[1, 0.4], [0.3, 1]]) @ sources) > 0.98


def test_spatial_increases_n_fft_for_unknown_large_spacing():
    sources = np.random.default_rng(0).normal(size=(2, 8 * SAMPLE_RATE))
    sources *= np.arange(8 * SAMPLE_RATE) // SAMPLE_RATE % 2 == np.c_[0:2]
    audio = [sources.sum(0), np.roll(sources[0], 600) + np.roll(sources[1], -300)]
    result = uwsep.separate(audio, SAMPLE_RATE, method="spatial", n_sources=2)
    assert result.details["spacing"] == pytest.approx(18, rel=0.01)
    assert uwsep.evaluate(sources, result)["similarity"].min() > 0.95


def test_spatial_separates_source_20_db_below_others():
    sources = CHIRPS[:3] * [[1], [0.1], [1]]
    assert compute_mean_similarity(sources, mix_on_triangular_array(sources, 0.3)[0]) > 0.99


def test_spatial_separates_source_active_only_at_end_of_long_recording():
    sources = np.hstack([np.tile(CHIRPS[:3] * [[1], [1], [0]], 29), CHIRPS[:3]])
    assert (
        compute_mean_similarity(
            sources, np.array([np.cos(MIXING_ANGLES_RAD), np.sin(MIXING_ANGLES_RAD)]) @ sources
        )
        > 0.99
    )


def test_auto_selects_spatial_without_delays_and_beamform_with_delays():
    noise = np.random.default_rng(0).normal(0, MIXTURE.std(), MIXTURE.shape)
    assert uwsep.separate(MIXTURE + noise, SAMPLE_RATE, n_sources=3).method == "spatial"
    assert (
        uwsep.separate(mix_on_triangular_array(CHIRPS, 0.3)[0], SAMPLE_RATE, n_sources=4).method
        == "beamform"
    )


def test_spatial_excludes_dead_first_channel():
    with pytest.warns(UserWarning, match="dead channel 0"):
        result = uwsep.separate([0 * TIMES_S, *MIXTURE], SAMPLE_RATE, method="spatial", n_sources=3)
    assert uwsep.evaluate(CHIRPS[:3], result)["similarity"].min() > 0.995


def test_spatial_is_invariant_to_block_length(monkeypatch):
    audio = np.tile(MIXTURE, 4) + np.random.default_rng(0).normal(0, 0.05, (2, 4 * SAMPLE_RATE))
    results = []
    for block_samples in (1, 1 << 30):
        monkeypatch.setattr(spatial, "_BLOCK_SAMPLES", block_samples)
        results.append(
            uwsep.separate(audio, SAMPLE_RATE, method="spatial", n_sources=3, keep_masks=True)
        )
    np.testing.assert_allclose(results[0].sources, results[1].sources, atol=1e-12)
    np.testing.assert_array_equal(results[0].masks, results[1].masks)


def test_spatial_runs_on_field_recording(field_data):
    files = sorted((field_data / "array").glob("*.flac"))
    result = uwsep.separate(files, method="spatial", n_sources=2)
    assert result.details["spacing"] < 3
    assert all(np.linalg.norm(track) > 0 for track in result.sources)
