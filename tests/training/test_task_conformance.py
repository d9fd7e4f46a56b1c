"""Every entry of `TASKS` implements the `Task` protocol."""

import copy
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.data import default_collate

import uwsep
from uwsep.training.loader import ExampleDataset
from uwsep.training.task import Task
from uwsep.training.task_registry import TASKS, load_recipe

SMALL_RECIPES = {
    "deep-clustering": {
        "network": {"sample_rate": 4000, "n_fft": 64, "hop": 32, "context_frames": 16}
        | {"layers": 1, "hidden": 8, "dimensions": 4},
        "data": {"seconds": 0.5, "pieces": 2, "noise_share": 0.5, "validation_mixtures": 1},
    },
    "end-to-end": {"network": {"width": 16, "blocks": 1, "heads": 2}},
    "least-squares": {"network": {"taps": 5}},
    "module": {"module": torch.nn.Conv1d(2, 2, 1)},
    "physics": {"network": {"taps": 5}},
    "stems": {
        "network": {"sample_rate": 4000, "n_fft": 256, "cells": 32, "context_frames": 32},
        "data": {"validation_examples": 3},
    },
}


@pytest.fixture(scope="module")
def dataset_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dataset")
    uwsep.simulate("bubbly-lines", directory, count=10, show_progress=False)
    return directory


@pytest.fixture(scope="module", params=TASKS)
def task(request, recordings_directory, dataset_directory):
    name = request.param
    recipe = load_recipe({"task": name, "training": {"batch_size": 2}} | SMALL_RECIPES[name])
    uses_recordings = name in ("deep-clustering", "stems")
    return TASKS[name](recipe, recordings_directory if uses_recordings else dataset_directory)


def load_batches(task, device, batch_size, start_step):
    examples = ExampleDataset(task)
    for start in range(start_step * batch_size, 1000, batch_size):
        batch = default_collate([examples[start + offset] for offset in range(batch_size)])
        yield batch | {key: batch[key].to(device) for key in batch.keys() - task.host_keys}


def test_examples_depend_only_on_seed_and_index(task):
    examples = ExampleDataset(task)
    expected = [examples[index] for index in range(9)]
    worker_examples = ExampleDataset(copy.copy(task))
    for index in reversed(range(9)):
        np.testing.assert_equal(examples[index], expected[index])
        np.testing.assert_equal(worker_examples[index], expected[index])
    assert any(not np.array_equal(expected[0][key], expected[1][key]) for key in expected[0])


def test_task_returns_differentiable_loss_and_finite_scores(task):
    assert isinstance(task, Task)
    network = task.build_network().train()
    batch = next(task.iterate_batches(partial(load_batches, task, "cpu"), 0))
    losses = task.compute_losses(network, batch, torch.tensor(0.5))
    assert losses["loss"].requires_grad
    assert all(loss.shape == () and loss.isfinite() for loss in losses.values())
    with torch.no_grad():
        scores = task.compute_validation_scores(network.eval())
    assert scores
    assert np.isfinite(list(scores.values())).all()


class SameDeviceMode(TorchDispatchMode):
    """Applies CUDA's rule, which meta kernels omit: only scalars and indices may be on the CPU."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.overloadpacket.__name__
        operands = args[:1] if name in ("index", "copy_") else (args, kwargs)
        devices = {x.device for x in tree_leaves(operands) if torch.is_tensor(x) and x.ndim}
        assert len(devices) <= 1, f"{function} received tensors on {devices}"
        return function(*args, **(kwargs or {}))


def test_same_device_mode_rejects_mixed_devices():
    with SameDeviceMode(), pytest.raises(AssertionError, match="received tensors"):
        torch.ones(2, 2, device="meta") @ torch.ones(2, 2)


def assert_step_stays_on_device(task, monkeypatch):
    """A meta tensor has no values, so this also fails wherever a GPU would be waited for."""
    # The meta device has neither a generator nor autocast.
    monkeypatch.setattr(torch, "Generator", lambda device: torch.default_generator.clone_state())
    monkeypatch.setattr(torch, "autocast", lambda device_type, enabled: nullcontext())
    task, device = copy.copy(task), torch.device("meta")
    network = copy.deepcopy(task.build_network()).to(device).train()
    with SameDeviceMode():
        batch = next(task.iterate_batches(partial(load_batches, task, device), 0))
        task.compute_losses(network, batch, torch.tensor(0.5))["loss"].backward()
    assert {x.grad.device for x in network.parameters() if x.grad is not None} == {device}


def test_training_step_stays_on_device(task, monkeypatch):
    if task.recipe.task == "physics":
        pytest.skip("its solver plans the range steps on the CPU, from the signal")
    assert_step_stays_on_device(task, monkeypatch)


@pytest.mark.parametrize(
    ("labels", "network_keys"),
    [("energy", {}), ("balanced", {"bands": 8, "dual_path": True, "learned_weights": True})],
)
def test_augmented_training_step_stays_on_device(
    recordings_directory, monkeypatch, labels, network_keys
):
    keys = SMALL_RECIPES["deep-clustering"] | {"task": "deep-clustering"}
    keys["network"] = keys["network"] | network_keys
    keys["data"] = keys["data"] | {"labels": labels, "augmentation": {}}
    task = TASKS["deep-clustering"](load_recipe(keys), recordings_directory)
    assert_step_stays_on_device(task, monkeypatch)
