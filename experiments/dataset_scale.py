"""Measure dataset generation: its speed, its peak memory, and the speed-up from a second worker.

Usage: python experiments/dataset_scale.py [speed] [fdtd] [memory] [threads] [processes] [dask]
"""

import argparse
import re
import tempfile
import time
import timeit
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from reporting import measure_command
lazy from distributed import Client, LocalCluster

import uwsep
from uwsep.dsp.bubble_fdtd import FdtdScheme
from uwsep.reference.bubble_fdtd import advance_time_step
from uwsep.simulation.scenario import SHIPPED_SCENARIO_DIRECTORY, load_scenario
from uwsep.support.parallel.executors import open_process_executor
from uwsep.support.toml_files import find_toml

ROUND_COUNT = 3
PAPER_EXAMPLE_COUNT = 1000


def measure_simulate_command(
    scenario: str, example_count: int, *options: str
) -> tuple[float, float, float]:
    """Return the elapsed seconds, the seconds of audio generated, and the peak memory in MB."""
    with tempfile.TemporaryDirectory() as directory:
        usage = measure_command(
            "simulate", scenario, "-o", directory, f"--count={example_count}", *options
        )
        dataset = uwsep.load_dataset(directory)
    duration_s = example_count * dataset.samples / dataset.sample_rate
    return usage.elapsed_s, duration_s, usage.peak_memory_bytes / 1e6


def time_simulation(
    scenario: str | dict, example_count: int, executor: Executor | None = None
) -> float:
    with tempfile.TemporaryDirectory() as directory:
        start_time = time.perf_counter()
        uwsep.simulate(scenario, directory, count=example_count, executor=executor)
        return time.perf_counter() - start_time


def measure_speed(arguments: argparse.Namespace) -> None:
    cases = [("bubbly-lines", 1000), ("bubbly-ships", 1000), ("bubbly-wake", 16)]
    if arguments.ships:
        cases.append(("bubbly-ships", 1000, *(f"--recordings={path}" for path in arguments.ships)))
    for scenario, example_count, *options in cases:
        elapsed_s, duration_s, _ = min(
            measure_simulate_command(scenario, example_count, *options) for _ in range(2)
        )
        print(
            f"{scenario}{' (recorded)' if options else ''}: {duration_s:g} s of audio in",
            f"{elapsed_s:.1f} s, {duration_s / elapsed_s:.1f}x real time",
        )


def measure_fdtd(arguments: argparse.Namespace) -> None:
    """Extrapolate the paper's 1,000 examples from one example, and from one step in NumPy."""
    scenario = load_scenario("bubbly-lines").model_dump(exclude_none=True)
    scenario["channel"]["solver"] = "fdtd"
    example_time_s = time_simulation(scenario, 1)
    hours = PAPER_EXAMPLE_COUNT * example_time_s / 3600
    print(f"compiled FDTD: {example_time_s:.1f} s per example, {hours:.1f} h extrapolated")

    # NumPy updates only the cells that contain the signal, at 256 kHz.
    water, step_rate_hz = uwsep.BubblyWater(), 256_000
    sample_rate, distances_m = scenario["sample_rate"], scenario["channel"]["distances"]
    scheme = FdtdScheme(0.98, water.angular_resonance / step_rate_hz, water.loss, water.heat_ratio)
    sample_count = scenario["samples"] + 2 * uwsep.context_samples(sample_rate, max(distances_m))
    signal_length_m = sample_count / sample_rate * water.effective_speed
    cell_count = round(signal_length_m * step_rate_hz * scheme.courant / water.sound_speed)
    q, *state = np.random.default_rng(0).normal(0, 1e-4, (4, cell_count + 2)).astype(np.float32)
    interior_state = [values[1:-1] for values in state]
    run_step = partial(advance_time_step, q, *interior_state, water.coupling, scheme)
    step_time_s = min(timeit.repeat(run_step, number=200)) / 200
    example_time_s = step_time_s * sum(distances_m) / water.effective_speed * step_rate_hz
    days = PAPER_EXAMPLE_COUNT * example_time_s / 86_400
    print(f"NumPy FDTD: {1e6 * step_time_s:.0f} µs per step, {days:.1f} days extrapolated")


def measure_memory(arguments: argparse.Namespace) -> None:
    text = find_toml(arguments.scenario, SHIPPED_SCENARIO_DIRECTORY, "scenario").read_text("utf-8")
    if arguments.no_channel:
        text = re.sub(r"\[channel.*\n(.+\n)*", "", text)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "scenario.toml")
        path.write_text(text, encoding="utf-8")
        base_count = arguments.count or 10_000
        for example_count in (base_count, 10 * base_count):
            elapsed_s, _, peak_memory_mb = measure_simulate_command(str(path), example_count)
            print(
                f"{arguments.scenario}, {example_count:,} examples:",
                f"peak {peak_memory_mb:.1f} MB, {elapsed_s:.0f} s",
            )


def compare_executors(
    name: str, serial: Executor, parallel: Executor, arguments: argparse.Namespace
) -> None:
    """Print the times with one worker (`serial`) and with two (`parallel`)."""
    scenario, example_count = arguments.scenario, arguments.count or 1536
    for executor in (serial, parallel):
        time_simulation(scenario, example_count // 4, executor)  # Warm up the workers' imports.
    times_s = [
        [time_simulation(scenario, example_count, executor) for executor in (serial, parallel)]
        for _ in range(ROUND_COUNT)
    ]
    serial_s, parallel_s = np.min(times_s, axis=0)
    speedup = serial_s / parallel_s
    print(f"{scenario}, {name}: one {serial_s:.2f} s, two {parallel_s:.2f} s, {speedup:.2f}x")


def measure_threads(arguments: argparse.Namespace) -> None:
    with ThreadPoolExecutor(1) as serial, ThreadPoolExecutor(2) as parallel:
        compare_executors("threads", serial, parallel, arguments)


def measure_processes(arguments: argparse.Namespace) -> None:
    with open_process_executor(1) as serial, open_process_executor(2) as parallel:
        compare_executors("processes", serial, parallel, arguments)


def measure_dask(arguments: argparse.Namespace) -> None:
    options = {"host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        serial = client.get_executor(workers=[min(client.nthreads())])
        compare_executors("Dask workers", serial, client.get_executor(), arguments)


EXPERIMENTS = {
    "speed": measure_speed,
    "fdtd": measure_fdtd,
    "memory": measure_memory,
    "threads": measure_threads,
    "processes": measure_processes,
    "dask": measure_dask,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("experiments", nargs="*", choices=EXPERIMENTS, help="default: all")
    parser.add_argument("--scenario", default="bubbly-lines")
    parser.add_argument("--count", type=int, help="examples, for memory and the executors")
    parser.add_argument("--no-channel", action="store_true", help="for memory: a faster run")
    parser.add_argument("--ships", nargs=2, help="for speed: two recordings")
    arguments = parser.parse_args()
    for name in arguments.experiments or EXPERIMENTS:
        EXPERIMENTS[name](arguments)


if __name__ == "__main__":
    main()
