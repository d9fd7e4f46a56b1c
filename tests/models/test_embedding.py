import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from uwsep.models.embedding import EmbeddingNetwork, EmbeddingSettings


def test_default_network_has_published_parameter_count():
    with torch.device("meta"):
        network = EmbeddingNetwork(EmbeddingSettings())
    lstm_parameter_count = 2 * 4 * 600 * ((706 + 600 + 2) + (1200 + 600 + 2))
    assert (
        sum(weight.numel() for weight in network.parameters())
        == lstm_parameter_count + 1201 * 706 * 100
    )


@given(n_fft=st.integers(16, 16_384), fraction=st.floats(0, 1))
def test_band_edges_cover_spectrum_starting_from_one_bin(n_fft, fraction):
    bin_count = n_fft // 2 + 1
    band_count = 2 + round(fraction * (bin_count - 2))
    edges = EmbeddingSettings(n_fft=n_fft, hop=4, bands=band_count).compute_band_edges()
    assert (len(edges), edges[0], edges[1], edges[-1]) == (band_count + 1, 0, 1, bin_count)
    assert np.diff(edges).min() >= 1


@given(frame_count=st.integers(1, 9), cell=st.sampled_from(["rnn", "lstm", "bi-lstm"]))
def test_dual_path_embeds_each_example_independently_at_any_length(frame_count, cell):
    torch.manual_seed(0)
    settings = EmbeddingSettings(
        n_fft=32, hop=8, bands=12, cell=cell, hidden=8, dimensions=3, dual_path=True
    )
    network, power = EmbeddingNetwork(settings).eval(), torch.rand(2, frame_count, 12)
    embeddings = network(power)
    assert embeddings.shape == (2, frame_count, 12, 3)
    torch.testing.assert_close(embeddings[1:], network(power[1:]))


@pytest.mark.parametrize("bands", [None, 10])
def test_dual_path_requires_whole_patches(bands):
    with pytest.raises(ValueError, match="bands must be a multiple of 4"):
        EmbeddingSettings(dual_path=True, bands=bands)


@pytest.mark.parametrize("cell", ["rnn", "lstm", "bi-lstm"])
def test_embeddings_are_causal_unless_bidirectional(cell):
    torch.manual_seed(0)
    settings = EmbeddingSettings(n_fft=32, hop=8, bands=6, cell=cell, hidden=8, dimensions=3)
    network, power = EmbeddingNetwork(settings).eval(), torch.rand(1, 5, 17)
    perturbed_power = power.clone()
    perturbed_power[:, 3:] *= 100
    original, perturbed = (network.embed(x, torch.tensor([0, 2])) for x in (power, perturbed_power))
    assert original.shape == (1, 2, 6, 3)
    assert torch.equal(original, perturbed) == (cell != "bi-lstm")
