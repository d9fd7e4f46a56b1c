"""Real processes that are killed, interrupted or out of space. Dask listens on loopback only."""

import json
import signal
import subprocess
import sys
import time

import pytest

import uwsep

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")

EXAMPLE_COUNT = 1500
SCENARIO = """
sample_rate = 4000
samples = 400
shard_size = 25
sources = [{ kind = "ship" }, { kind = "lines" }]
"""


def build_simulate_arguments(scenario_path, output_directory):
    return "uwsep", "simulate", scenario_path, "-o", output_directory, "--count", EXAMPLE_COUNT


@pytest.fixture(scope="module")
def scenario_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("scenario") / "small.toml"
    path.write_text(SCENARIO)
    return path


@pytest.fixture(scope="module")
def expected_files(scenario_path):
    return read_files(
        uwsep.simulate(scenario_path, scenario_path.with_name("data"), count=EXAMPLE_COUNT).path
    )


@pytest.fixture
def start_process(tmp_path):
    """Start `python -m ARGUMENTS`, and kill it at teardown."""
    processes = []

    def start_module(*arguments, **options):
        command_line = [sys.executable, "-m", *map(str, arguments)]
        with (tmp_path / f"{len(processes)}.log").open("w") as log:
            processes.append(
                subprocess.Popen(command_line, cwd=tmp_path, stdout=log, stderr=log, **options)
            )
        return processes[-1]

    yield start_module
    for process in processes:
        process.kill()
        process.wait()


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def get_shard_modification_times(directory):
    return {path.name: path.stat().st_mtime_ns for path in directory.glob("shard-*")}


def wait_until(condition, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.003)


def restore_sigint_handler():
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # A shell's background jobs inherit SIG_IGN.


@pytest.mark.parametrize("signal_name", ["SIGKILL", "SIGINT"])
def test_simulate_resumes_after_termination(
    start_process, scenario_path, expected_files, tmp_path, signal_name
):
    output_directory = tmp_path / "data"
    simulation = start_process(
        *build_simulate_arguments(scenario_path, output_directory),
        preexec_fn=restore_sigint_handler,
    )
    wait_until(lambda: len(get_shard_modification_times(output_directory)) >= 3)
    simulation.send_signal(getattr(signal, signal_name))
    assert simulation.wait(30) != 0
    assert "Traceback" not in (tmp_path / "0.log").read_text()
    initial_state = get_shard_modification_times(output_directory)
    with pytest.raises(uwsep.InputError, match="incomplete"):
        uwsep.load_dataset(output_directory)
    (output_directory / ".shard-000050.safetensors.0123abcd.partial").write_bytes(
        b"truncated shard"
    )
    uwsep.simulate(scenario_path, output_directory, count=EXAMPLE_COUNT)
    assert read_files(output_directory) == expected_files
    assert initial_state.items() < get_shard_modification_times(output_directory).items()


@pytest.mark.parametrize("signal_name", ["SIGKILL", "SIGINT"])
def test_worker_processes_exit_with_parent(start_process, scenario_path, tmp_path, signal_name):
    psutil = pytest.importorskip("psutil")
    output_directory, options = tmp_path / "data", ["--count=50000", "--processes=1"]
    simulation = start_process(
        "uwsep",
        "simulate",
        scenario_path,
        "-o",
        output_directory,
        *options,
        preexec_fn=restore_sigint_handler,
    )
    wait_until(lambda: get_shard_modification_times(output_directory))
    workers = psutil.Process(simulation.pid).children()
    simulation.send_signal(getattr(signal, signal_name))
    assert simulation.wait(30) != 0
    assert workers
    wait_until(lambda: all(map(has_exited, workers)))
    assert "Traceback" not in (tmp_path / "0.log").read_text()


def test_sigint_cancels_long_running_solver(start_process, tmp_path):
    slow_scenario = SCENARIO + 'channel = { distances = 1e5, solver = "fdtd" }'
    (tmp_path / "slow.toml").write_text(slow_scenario)
    simulation = start_process(
        "uwsep", "simulate", "slow.toml", "-o", "data", preexec_fn=restore_sigint_handler
    )
    wait_until((tmp_path / "data" / "manifest.json").exists)
    time.sleep(0.5)
    simulation.send_signal(signal.SIGINT)
    assert simulation.wait(20) == 130


def has_exited(process):
    psutil = pytest.importorskip("psutil")
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_simulate_retains_shards_when_disk_is_full(
    start_process, scenario_path, expected_files, tmp_path
):
    resource = pytest.importorskip("resource")

    def limit_file_size():  # Writes then fail partway, as they do when space runs out.
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    output_directory = tmp_path / "data"
    uwsep.simulate(scenario_path, output_directory, count=110)
    initial_state = read_files(output_directory)
    simulation = start_process(
        *build_simulate_arguments(scenario_path, output_directory), preexec_fn=limit_file_size
    )
    assert simulation.wait(60) == 1
    assert "error: can't write" in (tmp_path / "0.log").read_text().splitlines()[-1]
    assert read_files(output_directory) | {"manifest.json": None} == initial_state | {
        "manifest.json": None
    }
    uwsep.simulate(scenario_path, output_directory, count=EXAMPLE_COUNT)
    assert read_files(output_directory) == expected_files


def test_simulate_recovers_from_killed_dask_worker(
    start_process, scenario_path, expected_files, tmp_path
):
    pytest.importorskip("distributed")
    scheduler_file, output_directory = tmp_path / "scheduler.json", tmp_path / "data"
    loopback_arguments = [
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
    ]
    start_process(
        "dask", "scheduler", "--port", 0, "--scheduler-file", scheduler_file, *loopback_arguments
    )
    wait_until(
        lambda: scheduler_file.exists() and scheduler_file.read_text().rstrip().endswith("}")
    )
    address = json.loads(scheduler_file.read_text())["address"]
    worker_arguments = [
        "dask",
        "worker",
        address,
        "--nthreads",
        1,
        "--no-nanny",
        *loopback_arguments,
    ]
    first_worker = start_process(*worker_arguments, "--local-directory", tmp_path)
    simulation = start_process(
        *build_simulate_arguments(scenario_path, output_directory),
        "--scheduler",
        address,
    )
    wait_until(lambda: len(get_shard_modification_times(output_directory)) >= 3)
    first_worker.kill()
    first_worker.wait()
    initial_state = get_shard_modification_times(output_directory)
    start_process(*worker_arguments, "--local-directory", tmp_path)
    assert simulation.wait(120) == 0
    assert read_files(output_directory) == expected_files
    assert initial_state.items() < get_shard_modification_times(output_directory).items()
