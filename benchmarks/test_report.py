"""A whole noise report, beside the spectra alone from pbp and pypam, with a process per thread."""

import itertools
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import datetime, timedelta

import numpy as np
import psutil
import pytest
import soundfile
from spectra_peers import PEERS, PYTHON_VARIABLE, PeerProcess

import uwsep
from uwsep.support.parallel.thread_limits import get_thread_count

DAY_MINUTES = 1440
FILE_MINUTES = 5
# The minutes that each is given. The time is extrapolated to a day, with any fixed cost in it.
MINUTES_BY_SAMPLE_RATE = {
    48_000: {"uwsep": 1440, "uwsep, with separation": 10, "pbp": 60, "pypam": 60},
    256_000: {"uwsep": 240, "uwsep, with separation": 10, "pbp": 20, "pypam": 20},
}


def write_deployment(directory, sample_rate, file_count, file_duration_s):
    """Write one file of 16-bit noise, and return it with its consecutive hard links."""
    directory.mkdir()
    times = (datetime(2023, 3, 4) + timedelta(minutes=FILE_MINUTES * x) for x in range(file_count))
    paths = [directory / f"noise_{time:%Y%m%dT%H%M%S}Z.wav" for time in times]
    samples = np.random.default_rng(0).integers(-999, 1000, file_duration_s * sample_rate, np.int16)
    soundfile.write(paths[0], samples, sample_rate)
    for path in paths[1:]:
        path.hardlink_to(paths[0])
    return paths


@pytest.mark.parametrize("implementation", ["uwsep", "uwsep, with separation", *PEERS])
@pytest.mark.parametrize("sample_rate", MINUTES_BY_SAMPLE_RATE)
def test_report(run_benchmark, benchmark, tmp_path, sample_rate, implementation):
    if implementation in PEERS and PYTHON_VARIABLE not in os.environ:
        pytest.skip(f"{PYTHON_VARIABLE} is not set: see docs/reporting.md")
    minute_count = MINUTES_BY_SAMPLE_RATE[sample_rate][implementation]
    sizes = (1, 2) if benchmark.disabled else (minute_count // FILE_MINUTES, 60 * FILE_MINUTES)
    paths = write_deployment(tmp_path / "recordings", sample_rate, *sizes)
    options = {"full_scale_db": 170, "separation": "separation" in implementation, "device": "cpu"}
    output_directories = (tmp_path / f"report-{index}" for index in itertools.count())

    def create_report(paths=paths):
        uwsep.create_report(paths, next(output_directories), show_progress=False, **options)

    def compute_peer_spectra(paths=paths):
        def run_worker(index):
            if worker_paths := paths[index :: len(processes)]:
                processes[index].compute_spectra(implementation, *worker_paths)

        with ThreadPoolExecutor(len(processes)) as pool:
            list(pool.map(run_worker, range(len(processes))))

    with ExitStack() as stack:
        process_count = get_thread_count() if implementation in PEERS else 0
        processes = [stack.enter_context(PeerProcess()) for _ in range(process_count)]
        function = compute_peer_spectra if processes else create_report
        if not benchmark.disabled:  # Exclude imports and compilation.
            function(
                write_deployment(
                    tmp_path / "warm-up", sample_rate, get_thread_count(), 60 if processes else 5
                )
            )

        def get_cpu_time():
            members = [psutil.Process(), *(psutil.Process(process.pid) for process in processes)]
            return sum(sum(member.cpu_times()[:2]) for member in members)

        start_s = get_cpu_time()
        run_benchmark(
            f"report, a day at {sample_rate // 1000} kHz",
            implementation,
            function,
            rounds=1,
            workload_fraction=minute_count / DAY_MINUTES,
        )
        cpu_s = (get_cpu_time() - start_s) * DAY_MINUTES / minute_count
        print(f"{implementation} at {sample_rate} Hz: {cpu_s:.1f} s of CPU for a day")
