"""A network with its optimiser and moving average: one training step, and the resumable state."""

import copy
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from lightning_fabric import Fabric
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from uwsep.models.network import Network
from uwsep.support.errors import InputError
from uwsep.training.muon import Muon
from uwsep.training.recipe import Recipe
from uwsep.training.schedule import compute_learning_rate
from uwsep.training.task import Task


class LossModule(nn.Module):
    """Runs a task's loss as a forward pass, which Fabric wraps in autocast and DDP.

    The batch is bound to the loss function, since Fabric would cast a tensor argument to 16 bits.
    """

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, compute_losses: Callable[[Network], dict[str, Tensor]]) -> dict[str, Tensor]:
        return compute_losses(self.network)


class Trainer[RecipeT: Recipe, NetworkT: Network]:
    """Runs optimiser steps on a task's network."""

    def __init__(self, task: Task[RecipeT, NetworkT], fabric: Fabric) -> None:
        self.task, self.fabric = task, fabric
        self.training = task.recipe.training
        torch.manual_seed(task.recipe.seed)
        self.network: NetworkT = task.build_network().to(fabric.device).train()
        self.averaged_network = copy.deepcopy(self.network) if self.training.average else None
        self.loss_module, self.optimiser = fabric.setup(
            LossModule(self.network), self._create_optimiser()
        )
        self.compute_losses = task.compute_losses
        if task.recipe.machine.compile:
            self.compute_losses = torch.compile(task.compute_losses)
        self._needs_gpu_seed = fabric.device.type == "cuda"

    @property
    def output_network(self) -> NetworkT:
        """The network to validate and save: the moving average, if the recipe has one."""
        return self.network if self.averaged_network is None else self.averaged_network

    def compute_gradients(
        self, batch: dict[str, Tensor], step: int, progress_fraction: float
    ) -> dict[str, Tensor]:
        """Queue the forward and backward passes of `batch`, and return its losses."""
        # Dropout is seeded from `step`, so a checkpoint needs no random state.
        entropy = [self.task.recipe.seed, step, self.fabric.global_rank]
        seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        # After each seed, cuDNN's recurrent layers wait for the GPU and rebuild their dropout
        # state. A GPU's results aren't bitwise reproducible, so it is seeded only at the start.
        if self._needs_gpu_seed:
            torch.cuda.manual_seed(seed)
            self._needs_gpu_seed = False
        for group in self.optimiser.param_groups:
            group["lr"] = compute_learning_rate(self.training, progress_fraction)

        losses = self.loss_module(
            partial(
                self.compute_losses, batch=batch, progress_fraction=torch.tensor(progress_fraction)
            )
        )
        self.fabric.backward(losses["loss"])
        return losses

    def update_weights(self, losses: dict[str, Tensor], step: int) -> dict[str, float] | None:
        """Apply the gradients and return `losses` as floats, or None if they were not finite."""
        max_norm = self.training.clip_norm or math.inf
        norm = self.fabric.clip_gradients(
            self.loss_module, self.optimiser, max_norm=max_norm, error_if_nonfinite=False
        )
        assert norm is not None
        # This is the step's only transfer from the device.
        *values, norm_value = torch.stack([x.float() for x in (*losses.values(), norm)]).tolist()
        is_finite = math.isfinite(norm_value)
        if not is_finite:
            self.optimiser.zero_grad()
        self.optimiser.step()  # This also updates float16's loss scale, so it is never skipped.
        self.optimiser.zero_grad()
        if self.averaged_network is not None:
            self._update_average(self.averaged_network, step)
        return dict(zip(losses, values, strict=True)) if is_finite else None

    def compute_validation_scores(self) -> dict[str, float]:
        """Return the task's scores for `output_network`."""
        with torch.no_grad():
            scores = self.task.compute_validation_scores(self.output_network.eval())
        self.network.train()
        return {name: float(score) for name, score in scores.items()}

    def get_state(self) -> dict[str, Tensor]:
        """Return every tensor that the next step depends on, under its checkpoint key."""
        tensors = self._collect_networks().state_dict()
        for index, moments in self.optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser.{index}.{name}": value for name, value in moments.items()}
        return tensors

    def load_state(self, tensors: dict[str, Tensor]) -> None:
        """Restore the result of `get_state`."""
        weights = {}
        moments: dict[int, dict[str, Tensor]] = {}
        for key, tensor in tensors.items():
            if key.startswith("optimiser."):
                _, index, name = key.split(".")
                moments.setdefault(int(index), {})[name] = tensor.clone()
            else:
                weights[key] = tensor
        try:
            self._collect_networks().load_state_dict(weights)
        except RuntimeError as error:
            raise InputError(
                "the checkpoint's weights don't match the network: restore the start_from model "
                "or the module with which the run began, or choose another directory"
            ) from error
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})

    def _collect_networks(self) -> nn.Module:
        networks = nn.ModuleDict({"network": self.network})
        if self.averaged_network is not None:
            networks["average"] = self.averaged_network
        return networks

    def _create_optimiser(self) -> torch.optim.Optimizer:
        training, parameters = self.training, list(self.network.parameters())
        options: dict[str, Any] = {"lr": 0.0, "weight_decay": training.weight_decay}
        if training.optimiser == "sgd":
            return torch.optim.SGD(parameters, momentum=training.momentum, **options)
        if training.optimiser == "muon":
            return Muon(parameters, training.momentum, **options)
        # Fabric can't clip the gradients of a fused optimiser under float16's loss scaling.
        can_fuse = getattr(self.fabric.strategy.precision, "scaler", None) is None
        can_fuse &= all(parameter.is_floating_point() for parameter in parameters)
        betas = (training.momentum, 0.99)
        return torch.optim.AdamW(parameters, betas=betas, fused=can_fuse, **options)

    @torch.no_grad()
    def _update_average(self, averaged_network: Network, step: int) -> None:
        # The decay is lower in the first steps, to reduce the weight of the initial parameters.
        update_average = get_ema_multi_avg_fn(min(self.training.average, (step + 1) / (step + 10)))
        update_average(list(averaged_network.parameters()), list(self.network.parameters()), step)
        for target, source in zip(averaged_network.buffers(), self.network.buffers(), strict=True):
            target.copy_(source)
