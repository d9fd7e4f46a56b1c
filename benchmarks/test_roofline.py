"""Roofline analysis: the machine's peak throughput, and each kernel's operations and bytes.

Operation counts come from each kernel's formulas. A real FFT counts as 2.5 n log₂ n, and a sine
and cosine pair, an arctangent or a logarithm as 25. Each `prepare_*` function returns the function
to time and its cost.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import uwsep
from uwsep.channel.fdtd.grid import Mesh, PropagationPath
from uwsep.dsp import beamforming, demixing
from uwsep.dsp.bubble_fdtd import FdtdLine, run_bubble_fdtd
from uwsep.dsp.clustering import find_nearest_centres
from uwsep.dsp.directions import compute_direction_masks
from uwsep.dsp.pair_sums import compute_pair_sums
from uwsep.dsp.transform import Transform
from uwsep.support.parallel.thread_limits import get_thread_count

CHANNEL_COUNT, N_FFT, HOP = 4, 2048, 512
FFT_FLOP_COUNT = 2.5 * N_FFT * math.log2(N_FFT)


def create_cost(flop_count, bytes_read=0, bytes_written=0):
    return {"flop_count": flop_count, "bytes_read": bytes_read, "bytes_written": bytes_written}


def generate_noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def generate_recording(duration_s=60):
    """Return the audio, its spectrum and the spectrum's frame count."""
    audio = generate_noise(CHANNEL_COUNT, duration_s * 48_000)
    spectrum = uwsep.stft(audio)
    return audio, spectrum, spectrum.shape[-1]


def map_on_threads(function, arguments):
    with ThreadPoolExecutor(len(arguments)) as executor:
        list(executor.map(function, arguments))


def prepare_matmul():
    matrix = generate_noise(2048, 2048)
    return partial(np.matmul, matrix, matrix, out=matrix.copy()), {"flop_count": 2 * 2048**3}


def prepare_memory_read():
    buffers = np.ones((get_thread_count(), 1 << 25), np.uint32)
    return partial(map_on_threads, np.max, buffers), {"bytes_read": buffers.nbytes}


def prepare_memory_write():
    """Write to new memory, as a kernel does. This includes the system's zeroing of each page."""
    sizes = [1 << 26] * get_thread_count()
    function = partial(map_on_threads, partial(np.ones, dtype=np.uint8), sizes)
    return function, {"bytes_written": sum(sizes)}


def prepare_stft():
    audio, spectrum, frame_count = generate_recording()
    flop_count = CHANNEL_COUNT * frame_count * (FFT_FLOP_COUNT + N_FFT)
    return partial(uwsep.stft, audio), create_cost(flop_count, audio.nbytes, spectrum.nbytes)


def prepare_istft():
    audio, spectrum, frame_count = generate_recording()
    flop_count = CHANNEL_COUNT * frame_count * (FFT_FLOP_COUNT + 2 * N_FFT)
    return partial(uwsep.istft, spectrum), create_cost(flop_count, spectrum.nbytes, audio.nbytes)


def prepare_spatial_features():
    _, spectrum, _ = generate_recording()
    cost = create_cost(40 * spectrum.size, spectrum.nbytes, spectrum.nbytes)
    return partial(uwsep.spatial_features, spectrum, 48_000, 0.1), cost


def prepare_direction_masks():
    audio, spectrum, frame_count = generate_recording()
    steering = generate_noise(N_FFT // 2 + 1, 3, 2 * CHANNEL_COUNT).view(np.complex64)
    noise_threshold = np.zeros(len(steering))
    function = partial(
        compute_direction_masks, audio, Transform(N_FFT, HOP), steering, noise_threshold
    )
    transform_flop_count = (CHANNEL_COUNT + 3) * frame_count * (FFT_FLOP_COUNT + 2 * N_FFT)
    flop_count = transform_flop_count + 36 * spectrum.size
    bytes_written = 3 * audio[0].nbytes + 4 * spectrum[0].size
    return function, create_cost(flop_count, audio.nbytes, bytes_written)


def prepare_k_means_iterations(point_count, dimension_count, n_clusters):
    points = generate_noise(point_count, dimension_count)
    options = {"init": points[:n_clusters], "max_iter": 20, "tol": 0}
    cost = create_cost(21 * 2 * points.size * n_clusters, 23 * points.nbytes, points.nbytes)
    return partial(uwsep.k_means, points, n_clusters, **options), cost


def prepare_k_means_seeding():
    points = generate_noise(200_000, 100)
    cost = create_cost(20 * (4 * 3 + 2 * 2) * points.size, 24 * points.nbytes, points.nbytes)
    return partial(uwsep.k_means, points, 20, max_iter=1, random_state=0), cost


def prepare_nearest_centre():
    points = generate_noise(400_000, 100)
    return partial(find_nearest_centres, points, points[:4]), create_cost(
        9 * points.size, points.nbytes
    )


def prepare_pair_sums():
    pair = generate_noise(2, 4, 4_000_000)
    return partial(compute_pair_sums, *pair), create_cost(2 * 24 * pair[0].size, 2 * pair.nbytes)


def prepare_apply_filters():
    _, spectrum, _ = generate_recording()
    filters = np.ones((CHANNEL_COUNT, *spectrum.shape[:2]), np.complex64)
    cost = create_cost(8 * CHANNEL_COUNT * spectrum.size, spectrum.nbytes, spectrum.nbytes)
    return partial(demixing.apply_filters, spectrum, filters), cost


def prepare_demixing(method):
    _, spectrum, frame_count = generate_recording(20)
    if method == "auxiva":
        function = partial(demixing.fit_auxiva, spectrum, CHANNEL_COUNT, 50)
        source_model_flop_count = 1
    else:
        factors = [np.ones((CHANNEL_COUNT, 2, size)) for size in (N_FFT // 2 + 1, frame_count)]
        function = partial(demixing.fit_ilrma, spectrum, *factors, 50)
        source_model_flop_count = 40
    flops_per_value = 4 * CHANNEL_COUNT**2 + 10 * CHANNEL_COUNT + 3 + source_model_flop_count
    cost = create_cost(50 * flops_per_value * spectrum.size, 51 * spectrum.nbytes, spectrum.nbytes)
    return function, cost


def prepare_wiener_filter():
    _, spectrum, frame_count = generate_recording(2)
    phase_cycles = np.zeros((3, CHANNEL_COUNT, frame_count))
    phase_cycles += 1e-3 * generate_noise(3, CHANNEL_COUNT, 1)
    matrices = np.float32([(1 - value) * np.eye(4) + value for value in (0.9, 0.9, 0.9, 0.3, 0)])
    coherence = np.repeat(matrices[..., None], spectrum.shape[1], axis=-1)
    # The mixture's covariance, its inverse, the whitened vector, and each component's update.
    flops_per_bin = 280 + 220 + 170 + 720
    flop_count = 17 * flops_per_bin * spectrum[0].size
    cost = create_cost(flop_count, 17 * 2 * spectrum.nbytes, 3 * spectrum.nbytes)
    return partial(beamforming.apply_wiener_filter, spectrum, phase_cycles, coherence, 16), cost


def prepare_steering_misfit():
    points = generate_noise(4, 2 * 2560).view(np.complex64)
    frequencies, times = abs(generate_noise(2, 2560))
    precision = np.repeat(np.eye(4, dtype=np.float32)[..., None], 2560, axis=-1)
    arguments = points, 4000 * frequencies, times, precision, 1e-4 * generate_noise(1000, 3, 4)
    return partial(beamforming.compute_steering_misfit, *arguments), create_cost(200 * 1000 * 2560)


def prepare_fdtd():
    mesh, step_count = Mesh(PropagationPath(uwsep.BubblyWater(), 4000, 100), 64), 32_000
    source = 1e-4 * np.sin(np.float32(0.02) * np.arange(step_count, dtype=np.float32))
    probe_cells = np.array([mesh.cell_count])
    travel_steps = mesh.compute_travel_steps(probe_cells).astype(int)
    line = FdtdLine(
        mesh.scheme, source, mesh.compute_coupling(np.float32), probe_cells, travel_steps
    )
    return partial(run_bubble_fdtd, [line] * 4), create_cost(4 * 19 * step_count * mesh.cell_count)


KERNELS = {
    "stft": prepare_stft,
    "istft": prepare_istft,
    "spatial_features": prepare_spatial_features,
    "direction masks": prepare_direction_masks,
    "k_means, 20 dimensions, 4 clusters": partial(prepare_k_means_iterations, 1_000_000, 20, 4),
    "k_means, 100 dimensions, 40 clusters": partial(prepare_k_means_iterations, 100_000, 100, 40),
    "k_means seeding": prepare_k_means_seeding,
    "nearest centre": prepare_nearest_centre,
    "pair sums": prepare_pair_sums,
    "demixing filters": prepare_apply_filters,
    "AuxIVA": partial(prepare_demixing, "auxiva"),
    "ILRMA": partial(prepare_demixing, "ilrma"),
    "Wiener filter": prepare_wiener_filter,
    "steering misfit": prepare_steering_misfit,
    "FDTD": prepare_fdtd,
}


@pytest.mark.parametrize(
    "prepare_workload", [prepare_matmul, prepare_memory_read, prepare_memory_write]
)
@pytest.mark.benchmark(group="roofline")
def test_peak_throughput(benchmark, prepare_workload):
    function, cost = prepare_workload()
    benchmark.extra_info.update(peak_cost=cost)
    benchmark.pedantic(function, rounds=7)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.benchmark(group="roofline")
def test_uwsep_kernel(benchmark, kernel):
    function, cost = KERNELS[kernel]()
    benchmark.extra_info.update(kernel=kernel, cost=cost)
    benchmark.pedantic(function, rounds=7)
