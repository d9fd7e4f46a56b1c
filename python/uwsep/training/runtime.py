"""Configuring a run for the hardware: devices, precision, threads and the data loader."""

import itertools
import logging
from collections.abc import Generator
from contextlib import contextmanager

import torch
from lightning_fabric import Fabric
from lightning_fabric.strategies import DDPStrategy
from torch import Tensor

from uwsep.models.network import Network
from uwsep.support.parallel.thread_limits import (
    get_thread_count,
    limit_threads,
    limit_torch_threads,
)
from uwsep.training.cluster import plan_processes
from uwsep.training.loader import iterate_host_batches
from uwsep.training.precision import select_precision
from uwsep.training.recipe import MachineSettings, Recipe
from uwsep.training.task import Task

_MAX_WORKERS_PER_GPU = 16


def launch_fabric(machine: MachineSettings, device: torch.device) -> Fabric:
    """Launch Fabric on every GPU, or on `device` if it has an index, at the fastest precision."""
    indices, group_count, environment = plan_processes(machine.devices, device)
    is_gpu = device.type == "cuda"
    devices = [torch.device("cuda", index) for index in indices] if is_gpu else [device]
    # Lightning's packages share the logger that reports the precision, and the last import sets it.
    for package in (
        "lightning_fabric",
        "lightning.fabric",
        "lightning.pytorch",
        "pytorch_lightning",
    ):
        logging.getLogger(f"{package}.utilities.rank_zero").setLevel(logging.WARNING)
    is_distributed = len(indices) * group_count > 1
    fabric = Fabric(
        accelerator=device.type,
        devices=indices if is_gpu else len(indices),
        num_nodes=group_count,
        precision=select_precision(machine.precision, devices),
        # A loss may leave parameters unused, such as a head whose loss weight has decayed to zero.
        strategy=DDPStrategy(find_unused_parameters=True) if is_distributed else "auto",
        plugins=environment,
    )
    fabric.launch()
    return fabric


@contextmanager
def allocate_cores(
    machine: MachineSettings, loader_core_fraction: float, fabric: Fabric
) -> Generator[int]:
    """Divide the cores between the network and the loader, and yield the loader's worker count."""
    local_process_count = getattr(fabric.strategy, "num_processes", 1)
    core_count = max(get_thread_count() // local_process_count, 1)
    if machine.workers is not None:
        worker_count = machine.workers
    elif fabric.device.type == "cuda":
        worker_count = min(core_count - 1, _MAX_WORKERS_PER_GPU)
    else:
        worker_count = int(core_count * loader_core_fraction)
    thread_count = machine.threads or max(core_count - worker_count, 1)
    with limit_torch_threads(thread_count), limit_threads(thread_count):
        yield worker_count


def load_batches[RecipeT: Recipe, NetworkT: Network](
    task: Task[RecipeT, NetworkT],
    fabric: Fabric,
    worker_count: int,
    batch_size: int,
    start_step: int,
) -> Generator[dict[str, Tensor]]:
    """Yield this device's `batch_size` examples for each step from `start_step`."""
    first_batch_index = start_step * fabric.world_size + fabric.global_rank
    loader = iterate_host_batches(
        task,
        (
            list(range(index * batch_size, (index + 1) * batch_size))
            for index in itertools.count(first_batch_index, fabric.world_size)
        ),
        worker_count,
        pin_memory=fabric.device.type == "cuda",
    )
    for batch in loader:
        yield batch | fabric.to_device({key: batch[key] for key in batch.keys() - task.host_keys})
