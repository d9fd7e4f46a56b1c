"""Loader workers, SLURM layouts and precision. Environment variables and GPUs are mocked."""

import os
import socket
import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_info

import uwsep
from uwsep.models.model_file import read_tensors
from uwsep.support.parallel.thread_limits import get_thread_count
from uwsep.training import loader
from uwsep.training.cluster import plan_processes
from uwsep.training.precision import select_precision

SRUN_VARIABLES = {"NTASKS": 2, "STEP_ID": 0, "STEP_NUM_TASKS": 2, "PROCID": 1, "LOCALID": 1}


@pytest.mark.parametrize("can_fork", sorted({False, loader.CAN_FORK}))
def test_workers_share_task_memory_and_use_one_thread(can_fork, monkeypatch):
    monkeypatch.setattr(loader, "CAN_FORK", can_fork)
    audio = np.zeros(1000)

    def generate_example(rng, index):  # A local function can't be pickled.
        pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas" and can_fork]
        thread_count = max([get_thread_count(), *(pool["num_threads"] for pool in pools)])
        return {"values": np.array([index, audio.ctypes.data, thread_count])}

    task = SimpleNamespace(recipe=SimpleNamespace(seed=0), generate_example=generate_example)
    index_batches = ([index] for index in range(100))
    with (
        uwsep.limit_threads(4),
        closing(loader.iterate_host_batches(task, index_batches, 1, pin_memory=False)) as batches,
    ):
        rows = [next(batches)["values"][0].tolist() for _ in range(3)]
    assert rows == [[index, audio.ctypes.data, 1] for index in range(3)]


@pytest.mark.parametrize(
    ("variables", "gpu_count", "expected_layout"),
    [
        ({"NTASKS": 1, "STEP_ID": 0, "PROCID": 0}, 2, ([0, 1], 1, 0)),
        ({"NTASKS": 1, "NTASKS_PER_NODE": 1, "PROCID": 0}, 2, ([0, 1], 1, 0)),
        ({"NTASKS": 4, "PROCID": 0}, 2, ([0, 1], 1, 0)),  # a batch script without srun
        ({"NTASKS": 4, "STEP_ID": 2**32 - 6, "PROCID": 0}, 2, ([0, 1], 1, 0)),  # salloc
        (SRUN_VARIABLES, 1, ([0], 2, 1)),
        (SRUN_VARIABLES, 4, ([1, 3], 2, 1)),
        (SRUN_VARIABLES | {"GPUS_PER_TASK": 2}, 2, ([0, 1], 2, 1)),
        (SRUN_VARIABLES | {"STEP_NUM_NODES": 2, "LOCALID": 0}, 2, ([0, 1], 2, 1)),
    ],
)
def test_slurm_layout_uses_every_gpu_once(variables, gpu_count, expected_layout, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpu_count)
    monkeypatch.setattr(sys.modules["__main__"], "__file__", "train.py", raising=False)
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    indices, group_count, environment = plan_processes(None, torch.device("cuda"))
    assert (indices, group_count, environment.node_rank()) == expected_layout
    assert not environment.creates_processes_externally


@pytest.mark.skipif(os.name != "posix", reason="SLURM is POSIX only")
def test_two_slurm_tasks_run_unguarded_script_with_workers(recipe, recordings_directory, tmp_path):
    recipe["network"] |= {"input_dropout": 0, "hidden_dropout": 0}
    recipe["training"] |= {"optimiser": "sgd", "learning_rate": 1.0}
    recipe["machine"] |= {"precision": "float32"}
    uwsep.train(recipe, tmp_path / "one", data=recordings_directory, device="cpu")
    recipe["training"]["batch_size"] //= 2
    recipe["machine"]["workers"] = 1
    (tmp_path / "script.py").write_text(
        f"import uwsep\nuwsep.train({recipe}, 'two', data={str(recordings_directory)!r}, "
        "device='cpu')",
        encoding="utf-8",
    )
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(server.getsockname()[1])}
    processes = []
    for rank in range(2):
        variables = SRUN_VARIABLES | {"PROCID": rank, "LOCALID": rank}
        environment = address | {f"SLURM_{name}": str(value) for name, value in variables.items()}
        command_line = [sys.executable, "script.py"]
        processes.append(subprocess.Popen(command_line, cwd=tmp_path, env=os.environ | environment))
    try:
        assert [process.wait(timeout=200) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    paths = (tmp_path / name / "checkpoint.safetensors" for name in ("one", "two"))
    torch.testing.assert_close(*(read_tensors(path, "checkpoint")[1] for path in paths))


@pytest.mark.parametrize(
    ("indices", "expected"), [([0], "16-mixed"), ([1], "bf16-mixed"), ([1, 0], "16-mixed")]
)
def test_precision_depends_on_selected_gpus(indices, expected, monkeypatch):
    capabilities = [(7, 5), (8, 0)]
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda gpu: capabilities[gpu.index])
    assert select_precision("auto", [torch.device("cuda", index) for index in indices]) == expected
