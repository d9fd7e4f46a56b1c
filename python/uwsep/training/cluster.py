"""The processes of a run: those that uwsep starts, and those that `srun` or `torchrun` started."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from lightning_fabric import Fabric
from lightning_fabric.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from uwsep.support.errors import InputError

_FIRST_PORT, _PORT_COUNT = 15_000, 10_000


class ProcessLayout(NamedTuple):
    """Fabric's arguments. Each of `group_count` groups runs one process per device."""

    device_indices: list[int]
    group_count: int
    environment: ClusterEnvironment | None


class SlurmStepEnvironment(LightningEnvironment):
    """Joins the tasks of one `srun` step. To Fabric, each is a node that starts its own processes.

    Unlike Fabric's `SLURMEnvironment`, it accepts any number of devices per task.
    """

    @property
    def main_address(self) -> str:
        node_list = os.environ.get("SLURM_STEP_NODELIST", "127.0.0.1")
        return os.environ.get("MASTER_ADDR") or SLURMEnvironment.resolve_root_node_address(
            node_list
        )

    @property
    def main_port(self) -> int:
        offset = _get_integer("SLURM_JOB_ID", 0) * 101 + _get_integer("SLURM_STEP_ID", 0)
        return _get_integer("MASTER_PORT", _FIRST_PORT + offset % _PORT_COUNT)

    def node_rank(self) -> int:
        return _get_integer("SLURM_PROCID", 0)


def plan_processes(requested_count: int | None, device: torch.device) -> ProcessLayout:
    """Return the layout for `requested_count` devices per task, or by default the task's GPUs."""
    is_gpu = device.type == "cuda"
    if TorchElasticEnvironment.detect():
        process_count = _get_integer("LOCAL_WORLD_SIZE", 1)
        if requested_count not in (None, process_count) or (
            is_gpu and process_count > 1 and device.index is not None
        ):
            raise InputError(
                f"torchrun started {process_count} processes per node, each with its own device: "
                "omit machine.devices and the device's index"
            )
        indices = [device.index] if is_gpu and device.index else list(range(process_count))
        node_count = _get_integer("WORLD_SIZE", 1) // process_count
        return ProcessLayout(indices, node_count, TorchElasticEnvironment())

    task_count = _get_step_task_count()
    if not is_gpu:
        indices = list(range(requested_count or 1))
    elif device.index is not None:
        indices = [device.index]
    else:
        indices = _list_task_gpus(task_count)
        if requested_count and requested_count > len(indices):
            raise InputError(
                f"machine.devices is {requested_count}, but the GPU count is {len(indices)}"
                f"{' per task' if task_count > 1 else ''}: omit it"
            )
        # Each additional device's process reruns the main script, which a notebook doesn't have.
        has_script = hasattr(sys.modules["__main__"], "__file__")
        indices = indices[: requested_count or (None if has_script else 1)]
    if task_count > 1:
        return ProcessLayout(indices, task_count, SlurmStepEnvironment())
    # With None, Fabric detects MPI and LSF. It would also wait for SLURM to start the processes.
    is_self_launched = len(indices) == 1 or "SLURM_NTASKS" in os.environ
    return ProcessLayout(indices, 1, LightningEnvironment() if is_self_launched else None)


@contextmanager
def broadcast_errors(fabric: Fabric) -> Iterator[None]:
    """Raise one process's `InputError` or `OSError` in all, so that none waits for the others."""
    if fabric.world_size == 1:
        yield
        return
    error = None
    try:
        yield
    except (InputError, OSError) as caught_error:
        error = caught_error
    errors: list[Exception | None] = [None] * fabric.world_size
    torch.distributed.all_gather_object(errors, error)
    if first_error := next(filter(None, errors), None):
        raise first_error


def _get_step_task_count() -> int:
    """Return the number of tasks that `srun` started. A batch script is one process."""
    if "SLURM_STEP_NUM_TASKS" in os.environ:
        return _get_integer("SLURM_STEP_NUM_TASKS", 1)
    # The interactive step of `salloc` is one shell, and has an ID just below 2**32.
    is_step = 0 <= _get_integer("SLURM_STEP_ID", -1) < 2**31
    return _get_integer("SLURM_NTASKS", 1) if is_step else 1


def _list_task_gpus(task_count: int) -> list[int]:
    """Return the visible GPUs, or this task's share if the tasks of a node see the same ones."""
    indices = list(range(torch.cuda.device_count()))
    node_count = _get_integer("SLURM_STEP_NUM_NODES", _get_integer("SLURM_NNODES", 1))
    node_task_count = -(-task_count // node_count)
    is_bound = "SLURM_GPUS_PER_TASK" in os.environ or "gpu" in os.getenv("SLURM_TRES_PER_TASK", "")
    if task_count == 1 or is_bound or len(indices) == 1:
        return indices
    if len(indices) % node_task_count:
        raise InputError(
            f"{node_task_count} tasks can't divide a node's {len(indices)} GPUs equally: "
            "run srun with --ntasks-per-node=1, or with --gpus-per-task"
        )
    return indices[_get_integer("SLURM_LOCALID", 0) :: node_task_count]


def _get_integer(variable_name: str, default: int) -> int:
    return int(os.environ.get(variable_name) or default)
