import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import correlate

import uwsep
from uwsep.models.waveform.end_to_end import EndToEndNetwork, EndToEndSettings
from uwsep.models.waveform.least_squares import apply_filter, compute_window_gram, solve_filter
from uwsep.training.schedule import compute_learning_rate
from uwsep.training.task_registry import load_recipe

KINDS = ["rann", "rnn", "transformer", "u-net"]


def build_small_network(**settings):
    torch.manual_seed(0)
    return EndToEndNetwork(EndToEndSettings(width=8, blocks=1, heads=2, **settings)).eval()


def count_parameters(recipe, **overrides):
    network = EndToEndNetwork(load_recipe(recipe).network.model_copy(update=overrides))
    return sum(weights.numel() for weights in network.parameters())


def test_parameter_counts_match_table_1():
    millions = [round(count_parameters("rann-ships", blocks=n) / 1e6, 1) for n in (1, 2, 3, 4)]
    assert millions == [1.1, 2.1, 3.2, 4.2]
    parameter_counts = [count_parameters(f"rann-baseline-{kind}") for kind in KINDS[1:]]
    assert parameter_counts == pytest.approx([0.3e6, 24e3, 3.4e6], rel=0.1)


@pytest.mark.parametrize("recipe", ["rann-lines", "rann-ships"])
def test_learning_rate_decays_20_percent_every_ten_epochs(recipe):
    training = load_recipe(recipe).training
    assert training.steps * training.batch_size == 100 * 700
    learning_rates = [
        compute_learning_rate(training, epoch / 100) for epoch in (0, 9.9, 10.1, 55, 100)
    ]
    assert learning_rates == pytest.approx(1e-4 * 0.8 ** np.array([0, 0, 1, 5, 9]))


@given(st.sampled_from(KINDS), st.integers(1, 4), st.integers(1, 3), st.integers(1, 130))
def test_end_to_end_output_shape_for_any_input_size(
    kind, channel_count, source_count, sample_count
):
    network = build_small_network(
        kind=kind, channels=channel_count, names=tuple("abc"[:source_count]), segment=14
    )
    mixture = torch.randn(2, channel_count, sample_count)
    with torch.no_grad():
        for actual in (network(mixture), network.estimate(mixture)):
            assert actual.shape == (2, source_count, sample_count)
            assert actual.isfinite().all()


@given(st.integers(1, 300))
def test_segmentation_round_trip_is_identity(sample_count):
    network, mixture = build_small_network(), torch.randn(3, 2, sample_count)
    network.body = torch.nn.Identity()
    torch.testing.assert_close(network(mixture), mixture)
    torch.testing.assert_close(network.estimate(mixture), mixture)


def test_estimate_reduces_discontinuities_between_segments():
    network, ramp = build_small_network(), torch.linspace(-2, 2, 400).expand(1, 2, -1)
    with torch.no_grad():
        max_discontinuities = [
            x[..., 20:-20].diff().abs().max() for x in (network(ramp), network.estimate(ramp))
        ]
    assert max_discontinuities[1] < max_discontinuities[0] / 4


@pytest.mark.parametrize("kind", KINDS)
def test_blockwise_separation_matches_single_pass(kind):
    network = build_small_network(kind=kind)
    audio = np.random.default_rng(0).standard_normal((2, 43_211), np.float32)
    audio -= audio.mean(axis=1, keepdims=True)
    with torch.no_grad():
        expected = network.estimate(torch.from_numpy(audio[None]))[0]
    np.testing.assert_allclose(
        uwsep.separate(audio, 4000, model=network).sources, expected, atol=1e-4
    )


@given(st.integers(1, 3), st.integers(1, 12), st.integers(0, 30))
def test_window_gram_matches_explicit_windows(channel_count, length, extra_length):
    signals = np.random.default_rng(extra_length).standard_normal(
        (2, channel_count, length + extra_length)
    )
    windows = np.lib.stride_tricks.sliding_window_view(signals, length, axis=-1)
    expected = np.einsum("eati,ebtj->aibj", windows, windows)
    np.testing.assert_allclose(
        compute_window_gram(torch.from_numpy(signals), length), expected, atol=1e-9
    )


@given(st.integers(1, 3), st.integers(1, 9))
def test_solve_filter_recovers_taps(input_count, length):
    rng = np.random.default_rng(length)
    signals, taps = (
        rng.standard_normal((3, input_count, 77)),
        rng.standard_normal((2, input_count, length)),
    )
    targets = np.array([[correlate(x, row, "valid")[0] for row in taps] for x in signals])
    signals, taps, targets = (torch.from_numpy(x).float() for x in (signals, taps, targets))
    torch.testing.assert_close(apply_filter(signals, taps), targets, atol=1e-4, rtol=0)
    torch.testing.assert_close(solve_filter(signals, targets), taps, atol=1e-4, rtol=0)
