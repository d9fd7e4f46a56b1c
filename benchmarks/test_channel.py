"""The bubble channel's solvers, compared with NumPy, a Numba loop and Devito.

The baselines update only the cells that contain the signal, at 256 kHz and in float32. They run a
fraction of the time steps, and their times are extrapolated. Devito runs if
`UWSEP_DEVITO_PYTHON` names the interpreter of an environment that has it.
"""

import os
import subprocess
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np
import pytest

import uwsep
from uwsep.channel.fdtd.grid import Mesh, PropagationPath
from uwsep.dsp.bubble_fdtd import FdtdLine, run_bubble_fdtd
from uwsep.support.parallel.thread_limits import get_thread_count

SAMPLE_RATE, OVERSAMPLING = 4000, 64
WATER = uwsep.BubblyWater()
NUMPY_STEP_COUNT = 500
NUMBA_STEP_COUNT, NUMBA_SIGNAL_COUNT = 2000, 8
DEVITO_STEP_COUNT = 8000
IMPLEMENTATIONS = ["uwsep", "NumPy", "Numba loop", "Devito"]


class Case(NamedTuple):
    description: str
    signal_count: int
    sample_count: int
    distances_m: list[float]
    is_white: bool = False


SHORT_RANGE = Case("8 × 125 ms over 30 m", 8, 500, [30.0])
LONG_RANGE = Case("8 × 125 ms over 300 m", 8, 500, [300.0])
BROADBAND = Case("8 × 125 ms of white noise over 300 m", 8, 500, [300.0], is_white=True)
SHORT_SIGNAL = Case("5 ms over 300 m", 1, 20, [300.0])
PAPER_DATASET = Case("1,000 × 2 × 125 ms over 10 and 12 km", 2000, 500, [10e3, 12e3])


def generate_noise(signal_count, sample_count, is_white):
    """Return noise of 50 Pa RMS, as in the paper: white, or falling 6 dB/octave above 200 Hz."""
    noise = np.random.default_rng(0).normal(size=(signal_count, sample_count))
    if not is_white:
        frequencies_hz = np.fft.rfftfreq(sample_count, 1 / SAMPLE_RATE)
        noise = np.fft.irfft(np.fft.rfft(noise) / np.hypot(200, frequencies_hz))
    return (50 * noise / noise.std()).astype(np.float32)


def run_numpy_fdtd(
    q, w, step_count, courant_squared, coupling, step_squared, damping, inertia, nonlinearity
):
    """Advance the normalised pressure `q` and bubble volume `w` in place, with no temporaries."""
    inner_q, flow, gradient = q[1:-1], np.zeros_like(q[1:]), np.zeros_like(q[1:])
    delta_w, force, term = np.zeros((3, len(w)), np.float32)
    # These units save multiplications.
    w /= 3
    q *= step_squared / 3
    quadratic, scaled_coupling = 3 * nonlinearity * step_squared, coupling * step_squared
    for _ in range(step_count):
        np.multiply(w, quadratic, out=force)
        force -= step_squared
        force *= w
        force -= inner_q
        np.multiply(delta_w, 0.5, out=term)
        term -= damping
        term *= delta_w
        force += term
        force /= np.subtract(inertia, w, out=term)
        delta_w += force
        w += delta_w
        flow += np.subtract(q[1:], q[:-1], out=gradient)
        np.subtract(flow[1:], flow[:-1], out=term)
        term *= courant_squared
        inner_q += term
        inner_q += np.multiply(delta_w, scaled_coupling, out=term)


@numba.njit(parallel=True, fastmath=True, error_model="numpy")
def run_numba_fdtd(
    state, step_count, courant_squared, coupling, step_squared, damping, inertia, nonlinearity
):
    """Advance the normalised pressure `q` and bubble volume `w`, stored with their differences."""
    two, third, sixth = np.float32(2), np.float32(1 / 3), np.float32(1 / 6)
    for row in numba.prange(state.shape[0]):
        q, delta_q, w, delta_w = state[row, 0], state[row, 1], state[row, 2], state[row, 3]
        for _ in range(step_count):
            for left in range(len(q) - 2):
                i = left + 1
                force = step_squared * ((nonlinearity * w[i] - np.float32(1)) * w[i] - q[i])
                force += (sixth * delta_w[i] - damping) * delta_w[i]
                acceleration = force / (inertia - third * w[i])
                delta_w[i] += acceleration
                w[i] += delta_w[i]
                laplacian = q[left] - two * q[i] + q[left + 2]
                delta_q[i] += courant_squared * laplacian + coupling * acceleration
            for i in range(len(q)):
                q[i] += delta_q[i]


def start_devito_workers(stack, cell_count, constants):
    """Start a process for each thread, and return a function that runs one signal on each."""
    if not (interpreter := os.environ.get("UWSEP_DEVITO_PYTHON")):
        pytest.skip("UWSEP_DEVITO_PYTHON is not set: see docs/channel.md")
    script = Path(__file__).with_name("devito_fdtd.py")
    command = [interpreter, script, *map(str, [cell_count, DEVITO_STEP_COUNT, *constants])]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    workers = [
        stack.enter_context(subprocess.Popen(command, **options)) for _ in range(get_thread_count())
    ]

    def run_workers():
        for worker in workers:
            print(file=worker.stdin, flush=True)
        peaks = [float(worker.stdout.readline()) for worker in workers]
        assert all(1e-5 < peak < 1e-3 for peak in peaks)

    return run_workers


def time_baseline(run_benchmark, workload, implementation, case):
    mesh = Mesh(PropagationPath(WATER, SAMPLE_RATE, np.mean(case.distances_m)), OVERSAMPLING)
    scheme = mesh.scheme
    signal_length_m = case.sample_count / SAMPLE_RATE * WATER.effective_speed
    cell_count = min(mesh.cell_count, int(signal_length_m / mesh.spacing))
    wave = (1e-4 * np.sin(0.02 * np.arange(cell_count)) * np.hanning(cell_count)).astype(np.float32)

    constants = np.float32(
        [
            scheme.courant**2,
            WATER.coupling,
            scheme.time_step**2,
            scheme.damping * scheme.time_step,
            scheme.inertia,
            (WATER.heat_ratio + 1) / 2,
        ]
    )

    def run_numpy():
        run_numpy_fdtd(wave.copy(), -wave[1:-1], NUMPY_STEP_COUNT, *constants)

    def run_numba():
        state = np.zeros((NUMBA_SIGNAL_COUNT, 4, cell_count), np.float32)
        state[:, 0], state[:, 2] = wave, -wave
        run_numba_fdtd(state, NUMBA_STEP_COUNT, *constants)

    total_update_count = case.signal_count * mesh.cell_count * case.sample_count * OVERSAMPLING
    with ExitStack() as stack:
        if implementation == "Devito":
            function = start_devito_workers(stack, cell_count, constants)
            step_count = get_thread_count() * DEVITO_STEP_COUNT
        elif implementation == "NumPy":
            function, step_count = run_numpy, NUMPY_STEP_COUNT
        else:
            function, step_count = run_numba, NUMBA_SIGNAL_COUNT * NUMBA_STEP_COUNT
        function()  # Warm up, which compiles the loops.
        fraction = step_count * cell_count / total_update_count
        run_benchmark(workload, implementation, function, rounds=5, workload_fraction=fraction)


@pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
@pytest.mark.parametrize("case", [SHORT_RANGE, LONG_RANGE], ids=["30m", "300m"])
def test_fdtd_kernel(run_benchmark, case, implementation):
    workload = f"FDTD kernel, {case.description}"
    if implementation != "uwsep":
        time_baseline(run_benchmark, workload, implementation, case)
        return
    mesh = Mesh(PropagationPath(WATER, SAMPLE_RATE, *case.distances_m), OVERSAMPLING)
    source = (1e-4 * np.sin(0.02 * np.arange(case.sample_count * OVERSAMPLING))).astype(np.float32)
    probe_cells = np.array([mesh.cell_count])
    travel_steps = mesh.compute_travel_steps(probe_cells).astype(int)
    line = FdtdLine(
        mesh.scheme, source, mesh.compute_coupling(np.float32), probe_cells, travel_steps
    )
    function = partial(run_bubble_fdtd, [line] * case.signal_count)
    run_benchmark(workload, implementation, function, rounds=3)


@pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
@pytest.mark.parametrize(
    ("solver", "case"),
    [
        pytest.param("fdtd", LONG_RANGE, id="fdtd"),
        pytest.param("fdtd", BROADBAND, id="broadband"),
        pytest.param("spectral", LONG_RANGE, id="spectral"),
        pytest.param("spectral", PAPER_DATASET, id="dataset"),
        pytest.param("layer", SHORT_RANGE, id="layer"),
        pytest.param("auto", SHORT_SIGNAL, id="short_signal"),
    ],
)
def test_propagate(run_benchmark, solver, case, implementation):
    description, signal_count, sample_count, distances_m, is_white = case
    workload = f"propagate, {solver}, {description}"
    if implementation != "uwsep":
        time_baseline(run_benchmark, workload, implementation, case)
        return
    if case is PAPER_DATASET:
        sample_count += 2 * uwsep.context_samples(SAMPLE_RATE, max(distances_m))
    pressure = generate_noise(signal_count, sample_count, is_white)
    pressure = pressure.reshape(-1, len(distances_m), sample_count)
    profile = uwsep.bubble_layer(0, 30, 1e-5)
    options = {"profile": profile} if solver == "layer" else {"solver": solver}
    uwsep.propagate(pressure[:1], SAMPLE_RATE, 1.0, **options)  # Warm up.
    function = partial(uwsep.propagate, pressure, SAMPLE_RATE, distances_m, **options)
    rounds = 20 if case is LONG_RANGE and solver == "spectral" else 3
    run_benchmark(workload, implementation, function, rounds=rounds)
