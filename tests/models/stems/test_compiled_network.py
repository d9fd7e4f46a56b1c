"""The CPU path matches the PyTorch network, and its exported graphs are current."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import uwsep
from uwsep._core import native
from uwsep.audio.writing import write_audio
from uwsep.models.model_file import save_model
from uwsep.models.stems.compiled import GRAPH_DIRECTORY
from uwsep.models.stems.export import export_graphs
from uwsep.models.stems.features import compute_features
from uwsep.models.stems.model import StemModel, resolve_model
from uwsep.models.stems.network import StemNetwork, StemSettings
from uwsep.separation.batch.identity import hash_model


def generate_power(frame_count, cell_count, seed=0):
    rng = np.random.default_rng(seed)
    power = rng.exponential(size=(frame_count, cell_count)) * np.geomspace(1, 1e-4, cell_count)
    power[frame_count // 3 : frame_count // 2, 5:12] *= 1e4
    power[:, -3:] = 0
    return power.astype(np.float32)


def create_random_network(**options):
    torch.manual_seed(0)
    network = StemNetwork(StemSettings(**options)).eval()
    for parameter in network.parameters():
        parameter.detach().add_(0.03 * torch.randn_like(parameter))
    return network


def assert_outputs_match(network, power, first_cell=0):
    compiled_network = StemModel.from_network(network).compiled_network
    masks, logits = compiled_network.compute_outputs(power, first_cell)
    with torch.no_grad():
        encoding = network.encode(torch.from_numpy(power)[None], first_cell)
        expected_masks = network.compute_logits(encoding).softmax(dim=1)[0]
        expected_logits = network.compute_activity_logits(encoding)
    np.testing.assert_allclose(masks, expected_masks, atol=1e-2)
    assert np.std(masks - expected_masks.numpy()) < 3e-4
    assert (logits is None) == (expected_logits is None)
    if logits is not None:
        np.testing.assert_allclose(logits, expected_logits[0], atol=2e-2)


def test_exported_graphs_are_current():
    stored_graphs = {path.name: path.read_text() for path in GRAPH_DIRECTORY.iterdir()}
    assert stored_graphs == export_graphs(), "run `python -m uwsep.models.stems.export`"


@pytest.mark.parametrize(
    ("frame_count", "cell_count", "first_cell"),
    [(287, 256, 0), (1, 256, 0), (33, 112, 0), (100, 128, 128)],
)
def test_shipped_model_matches_pytorch(frame_count, cell_count, first_cell):
    power = generate_power(frame_count, cell_count)
    assert_outputs_match(uwsep.load_model("stems"), power, first_cell)


@pytest.mark.parametrize(
    "options",
    [
        {"widths": (9, 15, 21, 32), "attention_blocks": 0, "stems": ("a", "b")},
        {"widths": (8, 24, 40, 64), "attention_blocks": 1, "temporal_context": True},
        {"energy_detectors": True, "event_head": True, "attention_blocks": 2},
    ],
)
def test_other_architectures_match_pytorch(options):
    assert_outputs_match(create_random_network(cells=64, **options), generate_power(50, 64))


@settings(max_examples=20)
@given(
    frame_count=st.integers(1, 200),
    has_detectors=st.booleans(),
    has_quantile_floor=st.booleans(),
    gain=st.sampled_from([0, 1e-12, 1, 1e12]),
)
def test_features_match_pytorch(frame_count, has_detectors, has_quantile_floor, gain):
    power = generate_power(frame_count, 48, frame_count) * np.float32(gain)
    planes = compute_features(
        torch.from_numpy(power)[None],
        energy_detectors=has_detectors,
        quantile_floor=has_quantile_floor,
    )
    features = np.empty((*power.shape, len(planes)), np.float32)
    native.stem_features(power, has_quantile_floor, features)
    np.testing.assert_allclose(features, torch.stack(planes, -1)[0], atol=1e-3, rtol=1e-4)


def test_outputs_are_independent_of_thread_count():
    network, power = resolve_model("stems").compiled_network, generate_power(100, 256)
    results = []
    for thread_count in (1, 3):
        with uwsep.limit_threads(thread_count):
            results.append(network.compute_outputs(power))
    np.testing.assert_equal(*results)


def test_loaded_network_is_compiled_again_only_after_edit():
    network = create_random_network(cells=32, widths=(8, 8, 8, 32))
    compiled_network = StemModel.from_network(network).compiled_network
    assert StemModel.from_network(network).compiled_network is compiled_network
    network.shares.bias.data[0] += 3
    assert_outputs_match(network, generate_power(20, 32))


def test_stem_model_equals_loaded_network():
    model = pickle.loads(pickle.dumps(resolve_model("stems")))
    assert isinstance(model, StemModel)
    assert hash_model(model) == hash_model(uwsep.load_model("stems")) == hash_model(model.network)


@pytest.mark.parametrize("change", [{"attention_blocks": 3}, {"stems": ("a", "b")}, {"cells": 64}])
def test_weights_of_another_architecture_raise(tmp_path, change):
    network = create_random_network(cells=32, widths=(8, 8, 8, 32))
    network.settings = network.settings.model_copy(update=change)
    save_model(network, tmp_path / "model.safetensors")
    with pytest.raises(uwsep.InputError, match="do not match its architecture"):
        resolve_model(tmp_path)


def test_command_imports_no_large_library(tmp_path):
    write_audio(tmp_path / "in.wav", np.random.default_rng(0).normal(0, 0.1, 8000), 8000)
    command = ["-X", "importtime", "-m", "uwsep", "separate", "in.wav", "--device", "cpu"]
    result = subprocess.run(
        [sys.executable, *command], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    packages = {line.split("|")[-1].strip().split(".")[0] for line in result.stderr.splitlines()}
    assert "numpy" in packages
    assert not packages & {"torch", "scipy", "matplotlib", "sklearn"}
