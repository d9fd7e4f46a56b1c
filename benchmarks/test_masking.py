"""The kernels of the masking methods, and the full spatial method, in float32."""

import os
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from subprocess import PIPE, Popen

import implementations
import numpy as np
import pytest
import scipy.fft
import torch

import uwsep
from uwsep.support.parallel import executors

SAMPLE_RATE, N_FFT = 48_000, 2048


@cache
def generate_noise(channel_count, duration_s):
    shape = channel_count, int(duration_s * SAMPLE_RATE)
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def generate_delayed_mixture(duration_s):
    """Return three intermittent sources on four hydrophones, with additive noise."""
    rng, sample_count = np.random.default_rng(1), int(duration_s * SAMPLE_RATE)
    is_active = np.repeat(rng.random((3, sample_count // 4800)) < 0.3, 4800, axis=1)
    sources = generate_noise(4, duration_s)[:3] * is_active
    mixture = [sum(np.roll(source, rng.integers(8)) for source in sources) for _ in range(4)]
    return np.array(mixture) + 0.05 * rng.standard_normal((4, sample_count), np.float32)


@pytest.mark.parametrize(
    "implementation", ["uwsep", "ducc0 on tiles", "torch", "SciPy", "librosa", "NumPy reference"]
)
@pytest.mark.parametrize(("channel_count", "duration_s"), [(1, 0.25), (4, 60)])
def test_stft(run_benchmark, channel_count, duration_s, implementation):
    audio = generate_noise(channel_count, duration_s)
    function = implementations.create_stft_functions(audio, N_FFT)[implementation]
    with scipy.fft.set_workers(torch.get_num_threads()):
        run_benchmark(f"stft, {channel_count} × {duration_s} s", implementation, function)


@pytest.mark.parametrize("implementation", ["uwsep", "ducc0 on tiles", "torch"])
@pytest.mark.parametrize("duration_s", [2, 20])
def test_interleaved_stft(run_benchmark, duration_s, implementation):
    audio = np.asfortranarray(generate_noise(6, duration_s))
    function = implementations.create_stft_functions(audio, 512)[implementation]
    run_benchmark(f"stft, 6 × {duration_s} s, interleaved, 512 points", implementation, function)


@pytest.mark.parametrize(
    "implementation", ["uwsep", "torch", "torch, row by row", "NumPy reference"]
)
@pytest.mark.parametrize(
    ("channel_count", "duration_s", "mask_count"), [(1, 0.25, 0), (4, 60, 0), (1, 60, 3)]
)
def test_istft(run_benchmark, channel_count, duration_s, mask_count, implementation):
    audio = generate_noise(channel_count, duration_s)
    function = implementations.create_istft_functions(audio, N_FFT, mask_count)[implementation]
    suffix = f", {mask_count} masks" if mask_count else ""
    run_benchmark(f"istft, {channel_count} × {duration_s} s{suffix}", implementation, function)


@pytest.mark.parametrize("implementation", ["uwsep", "NumPy reference"])
@pytest.mark.parametrize(("channel_count", "duration_s"), [(2, 0.25), (4, 60)])
def test_spatial_features(run_benchmark, channel_count, duration_s, implementation):
    audio = generate_noise(channel_count, duration_s)
    function = implementations.create_feature_functions(audio, N_FFT)[implementation]
    run_benchmark(f"spatial_features, {channel_count} × {duration_s} s", implementation, function)


@pytest.fixture
def start_intelex(tmp_path):
    """Return a factory for a function that runs scikit-learn-intelex's K-means in a subprocess."""

    def start_process(points, n_clusters, n_iter):
        if not (interpreter := os.environ.get("UWSEP_INTELEX_PYTHON")):
            pytest.skip("UWSEP_INTELEX_PYTHON is not set: see docs/performance.md")
        np.save(points_path := tmp_path / "points.npy", points)
        script_path = Path(__file__).with_name("intelex_k_means.py")
        arguments = map(
            str, (script_path, points_path, n_clusters, n_iter, torch.get_num_threads())
        )
        process = stack.enter_context(
            Popen([interpreter, "-I", *arguments], stdin=PIPE, stdout=PIPE, text=True)
        )

        def run_intelex():
            print(file=process.stdin, flush=True)
            return int(process.stdout.readline())

        run_intelex()  # excludes the imports from the timing
        return run_intelex

    with ExitStack() as stack:
        yield start_process


@pytest.mark.parametrize(
    "implementation", ["uwsep", "scikit-learn", "scikit-learn-intelex", "faiss", "NumPy reference"]
)
@pytest.mark.parametrize(
    ("point_count", "dimension_count"), [(500, 4), (2_000_000, 4), (500_000, 20), (200_000, 100)]
)
def test_k_means(run_benchmark, start_intelex, point_count, dimension_count, implementation):
    points = np.random.default_rng(0).standard_normal((point_count, dimension_count), np.float32)
    n_iter = 20 if point_count > 1000 else 5
    if implementation == "scikit-learn-intelex":
        function = start_intelex(points, 4, n_iter)
    else:
        function = implementations.create_k_means_functions(points, 4, n_iter)[implementation]
    workload = f"k_means, {point_count:,} × {dimension_count}, 4 clusters, {n_iter} iterations"
    is_slow = point_count > 1000 and implementation in ("faiss", "NumPy reference")
    assert (
        run_benchmark(workload, implementation, function, rounds=2 if is_slow else None) == n_iter
    )


@pytest.mark.parametrize(
    "implementation",
    ["uwsep", "NumPy and scikit-learn", "NumPy and scikit-learn on our thread pool"],
)
@pytest.mark.parametrize("duration_s", [1, 60])
def test_spatial_method(run_benchmark, monkeypatch, duration_s, implementation):
    audio = generate_delayed_mixture(duration_s)
    if implementation != "uwsep":
        implementations.patch_spatial_kernels(monkeypatch)
    if implementation == "NumPy and scikit-learn":  # Only the libraries' own thread pools run.
        monkeypatch.setattr(executors, "get_thread_count", lambda: 1)
    run_benchmark(
        f"separate, spatial, 4 × {duration_s} s",
        implementation,
        lambda: uwsep.separate(audio, SAMPLE_RATE, method="spatial", n_sources=3),
    )
