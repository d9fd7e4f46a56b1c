"""Each test times one implementation on one workload. `table.py` formats the results."""

import os

import pytest
import torch
from threadpoolctl import threadpool_limits

import uwsep
from uwsep._core import instruction_set

THREAD_COUNT = int(os.environ.get("OMP_NUM_THREADS", "2"))


@pytest.fixture(autouse=True)
def limit_all_thread_pools():
    torch.set_num_threads(THREAD_COUNT)
    with threadpool_limits(THREAD_COUNT), uwsep.limit_threads(THREAD_COUNT):
        yield


@pytest.fixture
def run_benchmark(benchmark):
    """Return a function that times `function` as one implementation of `workload`.

    The names of uwsep's implementations start with "uwsep"; the others are baselines. A slow
    baseline may process only `workload_fraction` of the workload. Its time is then extrapolated,
    and marked as such in the table.
    """

    def time_function(workload, implementation, function, *, rounds=None, workload_fraction=1.0):
        benchmark.group = workload
        benchmark.extra_info.update(
            implementation=implementation,
            workload_fraction=workload_fraction,
            thread_count=THREAD_COUNT,
            instruction_set=instruction_set,
        )
        return benchmark.pedantic(function, rounds=rounds) if rounds else benchmark(function)

    return time_function


@pytest.fixture
def create_conv_tasnet():
    """Return a factory for Asteroid's Conv-TasNet, which skips the test if Asteroid is missing."""

    def create_network(**options):
        reason = "Asteroid is not in the benchmark extra: see docs/performance.md"
        models = pytest.importorskip("asteroid.models", reason=reason)
        return models.ConvTasNet(n_src=5, **options).eval()

    return create_network
