import json

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

import uwsep
from uwsep import InputError
from uwsep.audio.resampling import resample_audio
from uwsep.separation.bss.joint_diagonalisation import estimate_demixing_matrix

CHANNEL_OPTIONS = {"water": uwsep.BubblyWater(), "distances": [8000, 10_000]}


def separate_with_channel(audio, sample_rate=4000, **options):
    return uwsep.separate(audio, sample_rate, **CHANNEL_OPTIONS | options)


def compute_si_sdr(sources, result):
    return uwsep.evaluate(sources, result)["si_sdr"].mean()


def test_post_nonlinear_tracks_match_source_images_at_first_channel(bubbly_scene):
    sources, mixture = bubbly_scene
    result = separate_with_channel(
        mixture / [[100], [1000]], full_scale_db=[160, 180], max_gain_db=10
    )
    assert (result.method, result.residual) == ("post-nonlinear", None)
    assert uwsep.evaluate(sources * [[0.0045], [0.0013]], result)["sdr"].min() > 25


def test_gain_estimate_is_robust_to_dc_offset(bubbly_scene):
    sources, mixture = bubbly_scene
    result = separate_with_channel(mixture / [[100], [1000]] + 0.5)
    assert result.details["full_scale_db"] == pytest.approx([160, 180], abs=1)
    assert compute_si_sdr(sources, result) > 20


def test_gain_estimate_is_robust_to_lowpass_filtering(bubbly_scene):
    filtered = resample_audio(resample_audio(bubbly_scene[1], 4000, 2400), 2400, 4000)
    assert separate_with_channel(filtered).details["full_scale_db"] == pytest.approx(
        [120, 120], abs=2
    )


def test_post_nonlinear_demixes_linearly_in_bubble_free_water(bubbly_scene):
    sources = bubbly_scene[0]
    result = separate_with_channel(
        [[1, 0.5], [0.3, 1]] @ sources, water=uwsep.BubblyWater(void_fraction=0)
    )
    assert result.details["full_scale_db"] == [None, None]
    assert compute_si_sdr(sources, result) > 30


def test_post_nonlinear_is_continuous_across_blocks(bubbly_scene):
    actual = separate_with_channel(np.tile(bubbly_scene[1], 5), full_scale_db=120).sources.reshape(
        2, 5, -1
    )
    assert np.abs(actual[:, 3] - actual[:, 1]).max() < 0.05 * actual[1].std()


def test_post_nonlinear_removes_noise_above_passband(bubbly_scene):
    sources, mixture = (resample_audio(x[:, :2000], 4000, 48_000) for x in bubbly_scene)
    noise = np.random.default_rng(0).standard_normal(mixture.shape)
    assert (
        compute_si_sdr(
            sources, separate_with_channel(mixture + 0.1 * noise, 48_000, full_scale_db=120)
        )
        > 15
    )


def test_post_nonlinear_inverts_single_channel(bubbly_scene):
    result = separate_with_channel(
        bubbly_scene[1][0], distances=8000, full_scale_db=120, max_gain_db=10
    )
    assert uwsep.evaluate([[0.45, 0.13]] @ bubbly_scene[0], result)["sdr"] > 25


@pytest.mark.parametrize("sample_count", [2, 50])
def test_post_nonlinear_accepts_silent_and_short_input(sample_count):
    assert not separate_with_channel(np.zeros((2, sample_count))).sources.any()
    audio = np.random.default_rng(0).standard_normal((2, sample_count))
    assert np.isfinite(separate_with_channel(audio).sources).all()


def test_post_nonlinear_excludes_dead_first_channel(bubbly_scene):
    audio = np.vstack([np.zeros(4000), bubbly_scene[1][:, :4000]])
    with pytest.warns(UserWarning, match="dead channel 0"):
        result = separate_with_channel(audio, distances=[0, 8000, 10_000], n_sources=2)
    assert compute_si_sdr(bubbly_scene[0][:, :4000], result) > 15


def test_separate_files_expects_one_track_per_channel(tmp_path):
    audio = np.random.default_rng(0).uniform(-0.5, 0.5, (2000, 7))
    soundfile.write(tmp_path / "array.wav", audio, 4000)
    bubble_free_options = {"water": uwsep.BubblyWater(void_fraction=0), "distances": 10}
    uwsep.separate_files(
        tmp_path / "array.wav", tmp_path / "out", stems="source_7", **bubble_free_options
    )
    assert [x.name for x in (tmp_path / "out").rglob("*.wav")] == ["source_7.wav"]


@given(st.integers(1, 4), st.integers(0, 2), st.integers(0, 1000))
def test_demixing_matrix_separates_spectrally_distinct_sources(
    source_count, extra_channel_count, seed
):
    rng = np.random.default_rng(seed)
    sources = np.sin(np.outer(0.3 + 0.6 * np.arange(source_count), np.arange(3000)) + rng.random())
    mixing_matrix = rng.standard_normal((source_count + extra_channel_count, source_count))
    tracks = (
        estimate_demixing_matrix([mixing_matrix @ sources], source_count) @ mixing_matrix @ sources
    )
    assert uwsep.evaluate(mixing_matrix[0, :, None] * sources, tracks)["sdr"].min() > 25


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"full_scale_db": 150}, "can't be inverted, so check full_scale_db"),
        ({"full_scale_db": 200}, "can't be inverted, so check full_scale_db"),
        ({"distances": [1, 2, 3]}, "distances has 3 values"),
        ({"distances": -5}, "from 0 to"),
        ({"distances": None}, "needs distances"),
        ({"water": "bubbly"}, "BubblyWater"),
        ({"n_sources": 3}, "no more sources than channels"),
    ],
)
def test_post_nonlinear_raises_for_invalid_option(bubbly_scene, options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        separate_with_channel(bubbly_scene[1][:, :200], **options)


def test_cli_separates_with_water_and_distances(bubbly_scene, run_cli, tmp_path):
    sources, mixture = (x[:, :6000] for x in bubbly_scene)
    soundfile.write(tmp_path / "sea.wav", mixture.T / 1000, 4000)
    completed_process = run_cli(
        "separate", "sea.wav", "--water", "radius=1e-4", "--distances", "8000,10000"
    )
    assert completed_process.returncode == 0, completed_process.stderr
    output_directory = tmp_path / "separated/sea"
    details = json.loads((output_directory / "separation.json").read_text())["details"]
    assert details["full_scale_db"] == pytest.approx([180, 180], abs=1.5)
    assert (
        compute_si_sdr(
            sources, [soundfile.read(file)[0] for file in output_directory.glob("*.wav")]
        )
        > 15
    )


def test_post_nonlinear_outperforms_fastica_on_ship_recordings(field_data, tmp_path):
    names = "deepship-tanker-10.flac", "deepship-tanker-14.flac"
    ship_paths = [field_data / "recordings/ship" / name for name in names]
    examples = uwsep.simulate("bubbly-ships", tmp_path, count=10, recordings=ship_paths)

    def compute_mean_score(**options):
        results = ((x["sources"], uwsep.separate(x["mixture"], 4000, **options)) for x in examples)
        return np.mean([compute_si_sdr(*pair) for pair in results])

    channel_options = CHANNEL_OPTIONS | {"distances": [10_000, 12_000]}
    fastica_score = compute_mean_score(method="fastica", n_sources=2)
    assert compute_mean_score(**channel_options, full_scale_db=120) > fastica_score + 5
    assert compute_mean_score(**channel_options) > fastica_score + 3
