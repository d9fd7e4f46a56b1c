"""Generating a task's examples in parallel, and collating them into batches."""

import sys
import warnings
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, default_collate

from uwsep.models.network import Network
from uwsep.support.parallel.thread_limits import limit_threads
from uwsep.training.recipe import Recipe
from uwsep.training.task import Task

CAN_FORK = sys.platform == "linux"
"""Windows has no fork, and the system libraries of macOS don't support it."""
_BATCHES_PER_WORKER = 4


class ExampleDataset[RecipeT: Recipe, NetworkT: Network](Dataset):
    """A task's unbounded sequence of examples, each a pure function of the seed and its index."""

    def __init__(self, task: Task[RecipeT, NetworkT]) -> None:
        self.task = task

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        rng = np.random.default_rng([self.task.recipe.seed, index])
        return self.task.generate_example(rng, index)


class WorkerDataset[RecipeT: Recipe, NetworkT: Network](ExampleDataset[RecipeT, NetworkT]):
    """Runs the kernels on one thread, since each worker is allocated one core."""

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        with limit_threads(1):
            return super().__getitem__(index)


def iterate_host_batches[RecipeT: Recipe, NetworkT: Network](
    task: Task[RecipeT, NetworkT],
    index_batches: Iterator[list[int]],
    worker_count: int,
    pin_memory: bool,
) -> Generator[dict[str, Tensor]]:
    """Yield the collated examples for each of `index_batches`.

    Workers are forked processes, or else threads. Python's other start methods would run the
    caller's script again in each worker, and send each a copy of the task's memory-mapped audio.
    """
    if not worker_count:
        dataset = ExampleDataset(task)
        yield from DataLoader(dataset, batch_sampler=index_batches, pin_memory=pin_memory)
    elif not CAN_FORK:
        yield from _load_in_threads(WorkerDataset(task), index_batches, worker_count)
    else:
        with warnings.catch_warnings():
            # The other threads poll the clock and draw the progress bar, which no worker uses.
            warnings.filterwarnings("ignore", ".* use of fork", DeprecationWarning)
            batches = iter(
                DataLoader(
                    WorkerDataset(task),
                    batch_sampler=index_batches,
                    num_workers=worker_count,
                    prefetch_factor=_BATCHES_PER_WORKER,
                    pin_memory=pin_memory,
                    multiprocessing_context="fork",
                    worker_init_fn=_limit_library_threads,
                )
            )
        yield from batches


def _limit_library_threads(_worker_id: int) -> None:
    threadpool_limits(1, user_api="blas")


def _load_in_threads(
    dataset: Dataset, index_batches: Iterator[list[int]], worker_count: int
) -> Generator[dict[str, Tensor]]:
    def load_batch(indices: list[int]) -> dict[str, Tensor]:
        return default_collate([dataset[index] for index in indices])

    executor = ThreadPoolExecutor(worker_count)
    try:
        buffer_size = worker_count * _BATCHES_PER_WORKER
        yield from executor.map(load_batch, index_batches, buffersize=buffer_size)
    finally:
        executor.shutdown(cancel_futures=True)
