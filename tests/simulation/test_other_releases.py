"""Continuing a dataset that another release began."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import uwsep
from uwsep.datasets.manifest import MADE_BY, read_manifest, write_manifest
from uwsep.simulation import run
from uwsep.simulation.generators.table import GENERATORS
from uwsep.simulation.sections.channel import ChannelRealisation

OTHER_RELEASE = "uwsep 0.0.1"


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.fixture
def scenario(minimal_scenario):
    return minimal_scenario | {"channel": {"distances": 500, "solver": "spectral"}}


@pytest.fixture
def directory(scenario, tmp_path):
    path = uwsep.simulate(scenario, tmp_path / "data", count=6).path
    write_manifest(path, read_manifest(path).model_copy(update={"made_by": OTHER_RELEASE}))
    return path


def scale_received_pressure(monkeypatch, gain):
    propagate_mixtures = ChannelRealisation.propagate_mixtures
    monkeypatch.setattr(
        ChannelRealisation,
        "propagate_mixtures",
        lambda *arguments: propagate_mixtures(*arguments) * np.float32(gain),
    )


def test_dataset_is_extended_if_examples_match_within_solver_accuracy(
    scenario, directory, monkeypatch
):
    first_shard = (directory / "shard-000000.safetensors").read_bytes()
    scale_received_pressure(monkeypatch, 1.001)
    dataset = uwsep.simulate(scenario, directory, count=10)
    assert len(list(dataset)) == 10
    assert dataset.manifest.made_by == OTHER_RELEASE
    assert (directory / "shard-000000.safetensors").read_bytes() == first_shard


@pytest.mark.parametrize("changed_tensor", ["sources", "mixture"])
def test_dataset_is_refused_and_unchanged_if_examples_differ(
    scenario, directory, monkeypatch, changed_tensor
):
    (directory / "shard-000000.safetensors").write_bytes(b"corrupt")
    expected_files = read_files(directory)
    if changed_tensor == "mixture":
        scale_received_pressure(monkeypatch, 1.01)
    else:
        monkeypatch.setitem(GENERATORS, "ship", GENERATORS["vessel"])
    with pytest.raises(uwsep.InputError, match=f"0.0.1.*the {changed_tensor} of its example 4"):
        uwsep.simulate(scenario, directory, count=10)
    assert read_files(directory) == expected_files


def test_dataset_without_valid_shards_is_attributed_to_this_release(scenario, directory):
    for path in directory.glob("shard-*"):
        path.unlink()
    assert uwsep.simulate(scenario, directory, count=6).manifest.made_by == MADE_BY


def test_worker_of_another_release_is_refused(scenario, tmp_path, monkeypatch):
    def change_release():
        monkeypatch.setattr(run, "MADE_BY", OTHER_RELEASE)

    with (
        ThreadPoolExecutor(1, initializer=change_release) as executor,
        pytest.raises(uwsep.InputError, match=f"a worker runs {OTHER_RELEASE}"),
    ):
        uwsep.simulate(scenario, tmp_path, count=4, executor=executor)
