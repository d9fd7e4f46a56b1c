import tracemalloc

import numpy as np
import pytest
import soxr
import torch
from scipy import signal

import uwsep
from uwsep.audio.recording import ArrayRecording
from uwsep.evaluation.metrics import compute_sdr
from uwsep.separation.driver import separate_chunks
from uwsep.separation.method_selection import prepare_method
from uwsep.simulation.examples import ExampleGenerator
from uwsep.simulation.scenario import load_scenario

SAMPLE_RATE = 48_000
STEMS = ("ship", "sonar", "impulsive", "biological", "ambient")


@pytest.fixture(scope="module")
def scene():
    [example] = ExampleGenerator(load_scenario("harbour"), seed=1).generate_examples([0])
    return example.mixture[0], example.sources


@pytest.fixture(scope="module")
def result(scene):
    return uwsep.separate(scene[0], SAMPLE_RATE)


def test_stems_match_scene_sources(scene, result):
    assert (result.method, result.names, result.sources.shape) == ("stems", STEMS, scene[1].shape)
    scores = uwsep.evaluate(scene[1], result.sources, mixture=scene[0])
    assert scores.assignment.tolist() == [0, 1, 2, 3, 4]
    assert scores["si_sdr_improvement"].mean() > 10


def test_attention_matches_in_training_and_evaluation_modes():
    network = uwsep.load_model("stems")
    power = torch.from_numpy(np.random.default_rng(0).lognormal(0, 2, (1, 64, 256)))
    with torch.no_grad():
        expected = network.eval()(power)
        for block in network.waist:
            block.train().drop.eval()
        torch.testing.assert_close(network(power), expected, atol=1e-3, rtol=0)


def test_stems_are_invariant_to_gain(scene, result):
    assert (
        compute_sdr(
            result.sources, 1000 * uwsep.separate(scene[0] / 1000, SAMPLE_RATE).sources
        ).min()
        > 60
    )


def test_stems_are_robust_to_doubled_sample_rate(scene, result):
    doubled = uwsep.separate(soxr.resample(scene[0], SAMPLE_RATE, 2 * SAMPLE_RATE), 2 * SAMPLE_RATE)
    expected = soxr.resample(result.sources.T, SAMPLE_RATE, 2 * SAMPLE_RATE).T
    assert compute_sdr(expected, doubled.sources).min() > 30


@pytest.mark.parametrize("sample_rate", [2000, 8000, 32_000, 44_100])
def test_stems_are_robust_to_upsampling_of_narrowband_input(scene, sample_rate):
    narrowband = signal.resample(
        scene[0], len(scene[0]) * sample_rate // SAMPLE_RATE
    )  # no roll-off
    expected = soxr.resample(
        uwsep.separate(narrowband, sample_rate).sources.T, sample_rate, 96_000
    ).T
    actual = uwsep.separate(soxr.resample(narrowband, sample_rate, 96_000), 96_000).sources
    is_active = expected.var(axis=1) > 0.01 * narrowband.var()
    assert compute_sdr(expected, actual)[is_active].min() > 30


def test_stems_are_robust_to_repeated_lowpass_filtering(scene):
    filtered_once = soxr.resample(
        soxr.resample(scene[0], SAMPLE_RATE, 4 * SAMPLE_RATE), 4 * SAMPLE_RATE, SAMPLE_RATE
    )
    filtered_twice = soxr.resample(
        soxr.resample(filtered_once, SAMPLE_RATE, 4 * SAMPLE_RATE), 4 * SAMPLE_RATE, SAMPLE_RATE
    )
    assert (
        compute_sdr(
            *(
                uwsep.separate(audio, SAMPLE_RATE).sources
                for audio in (filtered_once, filtered_twice)
            )
        ).min()
        > 20
    )


@pytest.mark.parametrize("sample_rate", [250, 2000, 44_100, 576_000])
@pytest.mark.parametrize("shape", [(3001,), (1, 3001), (3, 3001)])
def test_stems_support_any_sample_rate_and_shape(sample_rate, shape):
    audio = np.random.default_rng(0).normal(size=shape)
    result = uwsep.separate(audio, sample_rate)
    assert (result.sources.shape, result.sources.dtype) == ((5, *shape), np.float64)
    # The stems contain the band from 10 Hz up, so the residual has only the remaining power.
    in_band_fraction = 1 - 10 / (sample_rate / 2)
    assert np.mean(result.residual**2) < (1.02 - in_band_fraction) * np.mean(audio**2)


@pytest.mark.parametrize("sample_rate", [22_050, 37_123, 47_900, 48_100, 88_200, 100_000])
def test_rounded_fft_size_leaves_no_band_in_residual(sample_rate):
    audio = np.random.default_rng(0).standard_normal(2 * sample_rate, np.float32)
    frequencies, density = signal.welch(uwsep.separate(audio, sample_rate).residual, sample_rate)
    assert density[frequencies > 1000].max() * sample_rate / 2 < 1e-2


def test_many_channels_store_no_whole_block_of_stems():
    audio = np.random.default_rng(0).standard_normal(8 * SAMPLE_RATE, np.float32)
    recording = ArrayRecording(np.broadcast_to(audio, (32, len(audio))), SAMPLE_RATE)
    _, separator = prepare_method(recording, "stems", {"device": "cpu"})
    tracemalloc.start()
    try:
        length = sum(chunk.sources.shape[-1] for chunk in separate_chunks(recording, separator))
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert length == len(audio)
    assert peak_bytes < len(STEMS) * 32 * audio.nbytes


def test_non_finite_masks_raise():
    network = uwsep.load_model("stems")
    network.shares.bias.detach()[0] = torch.nan
    audio = np.random.default_rng(0).normal(size=3001)
    with pytest.raises(uwsep.InputError, match="non-finite masks: the model's weights"):
        uwsep.separate(audio, 8000, model=network)


def test_stems_preserve_inter_channel_delays(scene):
    result = uwsep.separate(np.array([scene[0], np.roll(scene[0], 17)]), SAMPLE_RATE)
    for first, second in result.sources:
        assert signal.correlate(second, first).argmax() - (len(first) - 1) == 17


def test_residual_contains_only_frequencies_below_10_hz():
    time_s = np.arange(12 * 96_000) / 96_000
    infrasound, whale, ping, click = np.sin(2 * np.pi * np.outer([1.3, 17, 23_000, 30_000], time_s))
    result = uwsep.separate(5 + 3 * infrasound + whale + ping + click, 96_000)
    interior = slice(96_000, -96_000)
    assert compute_sdr((whale + ping + click)[interior], result.sources.sum(0)[interior]) > 35


def test_block_boundaries_add_no_discontinuities():
    tone = np.sin(2 * np.pi * 300 * np.arange(20 * 8000) / 8000)
    noise = np.random.default_rng(0).normal(0, 1e-4, len(tone))
    high_pass = signal.butter(8, 1500, "highpass", fs=8000, output="sos")
    artefacts = signal.sosfilt(high_pass, uwsep.separate(tone + noise, 8000).sources)
    assert np.abs(artefacts[:, 4000:-4000]).max() < 1e-3


def test_deep_clustering_defaults_to_shipped_model(scene):
    sources = scene[1][[0, 1]] * [[1], [3]]
    result = uwsep.separate(sources.sum(0), SAMPLE_RATE, n_sources=2)
    assert result.method == "deep-clustering"
    assert uwsep.evaluate(sources, result)["si_sdr"].min() > 10
