import json
import os

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import uwsep
from uwsep.models.embedding import EmbeddingNetwork, EmbeddingSettings
from uwsep.models.model_file import save_model

SETTINGS = EmbeddingSettings(sample_rate=8000, n_fft=64, hop=16, bands=12, hidden=8, dimensions=4)


@pytest.fixture
def network():
    torch.manual_seed(0)
    network = EmbeddingNetwork(SETTINGS).eval()
    network.fit_scaling(torch.rand(50, 12) ** 4)
    return network


@pytest.fixture
def path(network, tmp_path):
    save_model(network, tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def rewrite_model_file(path, tensors=None, **header_overrides):
    with safe_open(path, "pt") as file:
        header = json.loads(file.metadata()["uwsep"])
    header |= {"checksum": None, "header_checksum": None} | header_overrides
    stored_tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    save_file(stored_tensors | (tensors or {}), path, {"uwsep": json.dumps(header)})


def test_model_file_round_trip_preserves_network(network, path):
    loaded, power = uwsep.load_model(path), torch.rand(2, 9, 12)
    assert (loaded.settings, loaded.scaling, loaded.training) == (SETTINGS, network.scaling, False)
    assert torch.equal(loaded(power), network(power))
    assert uwsep.load_model(path.parent).settings == SETTINGS


def test_float16_storage_converts_only_representable_tensors(network, path):
    network.mean_db.fill_(1e6)
    save_model(network, path, storage="float16")
    assert load_file(path)["dense.weight"].dtype == torch.float16
    for name, tensor in uwsep.load_model(path).state_dict().items():
        torch.testing.assert_close(tensor, network.state_dict()[name], rtol=1e-3, atol=1e-6)


def test_load_model_preserves_random_state(path):
    state = torch.get_rng_state()
    uwsep.load_model(path)
    assert torch.equal(state, torch.get_rng_state())


def test_load_model_reads_format_1(tmp_path):
    """The header and tensor keys are literals, so that renaming one fails this test."""
    header = {
        "kind": "model",
        "format_version": 1,
        "written_by": "0.1.0",
        "architecture": "embedding",
        "settings": {"sample_rate": 100, "n_fft": 16, "hop": 4, "bands": 3, "cell": "rnn"}
        | {"layers": 1, "hidden": 1, "dimensions": 2},
        "scaling": {"deviation_db": 20.0},
        "provenance": {},
    }
    tensors = {
        "mean_db": torch.full((3,), 10.0),
        "recurrent.weight_ih_l0": torch.tensor([[1.0, 0, 0]]),
        "recurrent.weight_hh_l0": torch.zeros(1, 1),
        "recurrent.bias_ih_l0": torch.zeros(1),
        "recurrent.bias_hh_l0": torch.zeros(1),
        "dense.weight": torch.ones(6, 1),
        "dense.bias": torch.zeros(6),
    }
    save_file(tensors, tmp_path / "old.safetensors", {"uwsep": json.dumps(header)})
    loaded = uwsep.load_model(tmp_path / "old.safetensors")
    assert loaded.band_edges.tolist() == [0, 1, 3, 9]
    embeddings = loaded(torch.full((1, 1, 3), 100.0)).detach()
    np.testing.assert_allclose(embeddings, np.full((1, 1, 3, 2), np.tanh(0.5)), rtol=1e-6)


@pytest.mark.parametrize(
    ("corrupt_file", "expected_message"),
    [
        (lambda path: path.unlink(), "there is no model"),
        (lambda path: path.write_bytes(b""), "truncated"),
        (lambda path: path.write_bytes(path.read_bytes()[:-10]), "truncated"),
        (lambda path: torch.save({"a": 1}, path), "not a uwsep model"),
        (lambda path: save_file({"a": torch.ones(1)}, path), "another program's"),
        (lambda path: rewrite_model_file(path, format_version=2), "format version 2.*upgrade"),
        (
            lambda path: rewrite_model_file(path, architecture="later"),
            "architecture 'later'.*upgrade",
        ),
        (lambda path: rewrite_model_file(path, settings={"later": 1}), "setting 'later'.*upgrade"),
        (lambda path: rewrite_model_file(path, settings={"hidden": -1}), "header is not valid"),
        (lambda path: rewrite_model_file(path, scaling={}), "scaling does not match"),
        (lambda path: rewrite_model_file(path, kind="checkpoint"), "is a checkpoint, not a model"),
        (lambda path: rewrite_model_file(path, {"mean_db": torch.ones(3)}), "weights do not match"),
        (lambda path: rewrite_model_file(path, {"mean_db": torch.ones(12) * torch.nan}), "NaN"),
    ],
)
def test_load_model_raises_for_invalid_file(path, corrupt_file, expected_message):
    corrupt_file(path)
    with pytest.raises(uwsep.InputError, match=expected_message) as exception_info:
        uwsep.load_model(path)
    assert path.name in str(exception_info.value)


def test_load_model_detects_flipped_bit(path):
    corrupted = bytearray(path.read_bytes())
    corrupted[-8] ^= 1
    path.write_bytes(corrupted)
    with pytest.raises(uwsep.InputError, match="checksum"):
        uwsep.load_model(path)


@pytest.mark.parametrize(
    ("original", "replacement"),
    [(b"8000.0", b"9000.0"), (b'hop\\":16', b'hop\\":17'), (b'"F32"', b'"I32"')],
)
def test_load_model_detects_changed_header(path, original, replacement):
    path.write_bytes(path.read_bytes().replace(original, replacement, 1))
    with pytest.raises(uwsep.InputError, match="header does not match its checksum"):
        uwsep.load_model(path)


def test_save_model_writes_all_bytes_before_fsync(network, path, monkeypatch):
    synced_sizes = []
    monkeypatch.setattr(os, "fsync", lambda file: synced_sizes.append(os.fstat(file).st_size))
    save_model(network, path)
    assert synced_sizes[0] == path.stat().st_size


def test_inherit_copies_only_matching_tensors(network):
    child = EmbeddingNetwork(SETTINGS.model_copy(update={"dimensions": 5}))
    initial_weight = child.dense.weight.clone()
    child.inherit(network)
    assert torch.equal(child.recurrent.weight_ih_l0, network.recurrent.weight_ih_l0)
    assert torch.equal(child.dense.weight, initial_weight)
    assert child.scaling == network.scaling
