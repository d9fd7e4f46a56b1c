"""The interface between the training loop and each kind of network."""

from collections.abc import Callable, Generator
from typing import Protocol, runtime_checkable

import numpy as np
from torch import Tensor

from uwsep.models.network import Network
from uwsep.training.recipe import Recipe

type BatchLoader = Callable[[int, int], Generator[dict[str, Tensor]]]
"""Takes `batch_size` and `start_step`, and yields each step's collated examples on the device."""


@runtime_checkable
class Task[RecipeT: Recipe, NetworkT: Network](Protocol):
    """The data, loss and validation of one kind of network. `task_registry.TASKS` lists them.

    Loader workers are forked processes or threads, so examples must not share a file position.
    """

    recipe: RecipeT
    host_keys: frozenset[str] = frozenset()
    """The entries of an example that the loader leaves on the CPU."""

    def build_network(self) -> NetworkT:
        """Return the network in its state before the first step."""

    def generate_example(self, rng: np.random.Generator, index: int) -> dict[str, np.ndarray]:
        """Return training example `index`, which is unbounded.

        `rng` is derived from the recipe's seed and `index`, and must be the only source of
        randomness, so that the example is the same in any worker and after resuming.
        """

    def iterate_batches(
        self, load_batches: BatchLoader, start_step: int
    ) -> Generator[dict[str, Tensor]]:
        """Yield the `batch` argument of `compute_losses` for `start_step` and each later step."""

    def compute_losses(
        self, network: NetworkT, batch: dict[str, Tensor], progress_fraction: Tensor
    ) -> dict[str, Tensor]:
        """Return the scalar to minimise as `"loss"`, and any other scalars to log.

        This runs under autocast. Use `torch.autocast(..., enabled=False)` for matrix products that
        need float32.

        Args:
            network: The network, of which any method may be called.
            batch: An item of `iterate_batches`, on the network's device.
            progress_fraction: The completed fraction of the run, from 0 to 1. It is a tensor
                because `torch.compile` would treat a float as a constant.
        """

    def compute_validation_scores(self, network: NetworkT) -> dict[str, float]:
        """Return scores on held-out data. The model with the highest first score is saved.

        The network is in evaluation mode, with gradients and autocast disabled.
        """
