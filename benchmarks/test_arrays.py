"""The array methods and their kernels, compared with pyroomacoustics and the NumPy references."""

from functools import cache, partial

import implementations
import numpy as np
import pytest
from pyroomacoustics import bss

import uwsep
from uwsep.dsp import beamforming, demixing
from uwsep.reference import beamforming as beamforming_reference
from uwsep.reference import demixing as demixing_reference

SAMPLE_RATE = 32_000
TETRAHEDRON = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]) / np.sqrt(32)


@cache
def generate_mixture(channel_count, n_sources, duration_s):
    """Return noise bursts from `n_sources` bearings, as `(channels, samples)`."""
    rng, sample_count = np.random.default_rng(0), duration_s * SAMPLE_RATE
    burst_gains = rng.gamma(0.5, size=(n_sources, 8 * duration_s))
    envelopes = np.repeat(burst_gains, SAMPLE_RATE // 8, axis=1)
    spectra = np.fft.rfft(envelopes * rng.normal(size=envelopes.shape))
    angles = 1.3 * np.arange(n_sources)
    advances_s = TETRAHEDRON[:channel_count, :2] @ [np.sin(angles), np.cos(angles)] / 1500
    frequencies_hz = np.fft.rfftfreq(sample_count, 1 / SAMPLE_RATE)
    steering = np.exp(2j * np.pi * advances_s[..., None] * frequencies_hz)
    mixture = np.fft.irfft((steering * spectra).sum(axis=1))
    return (mixture + 0.03 * rng.normal(size=mixture.shape)).astype(np.float32)


@pytest.mark.parametrize("implementation", ["uwsep", "NumPy reference", "pyroomacoustics"])
@pytest.mark.parametrize(("channel_count", "duration_s"), [(2, 4), (4, 16)])
@pytest.mark.parametrize("method", ["auxiva", "ilrma"])
def test_demixing(run_benchmark, method, channel_count, duration_s, implementation):
    audio = generate_mixture(channel_count, channel_count, duration_s)
    n_iter = 50 if implementation == "uwsep" or duration_s == 4 else 10
    functions = implementations.create_demixing_functions(
        method, audio, SAMPLE_RATE, channel_count, n_iter
    )
    run_benchmark(
        f"{method}, 50 iterations, {channel_count} channels, {duration_s} s",
        implementation,
        functions[implementation],
        rounds=10 if implementation == "uwsep" else 2,
        workload_fraction=n_iter / 50,
    )


@pytest.mark.parametrize(
    "implementation", ["uwsep", "uwsep, no positions", "pyroomacoustics FastMNMF2"]
)
@pytest.mark.parametrize("duration_s", [4, 60])
def test_beamform(run_benchmark, duration_s, implementation):
    workload = f"beamform, 3 sources, 4 channels, {duration_s} s"
    audio = generate_mixture(4, 3, duration_s)
    if implementation.startswith("uwsep"):
        positions = TETRAHEDRON if implementation == "uwsep" else None
        function = partial(uwsep.separate, audio, SAMPLE_RATE, n_sources=3, positions=positions)
        run_benchmark(workload, implementation, function, rounds=3)
        return

    def run_baseline():
        spectrum = uwsep.stft(audio[:, : 4 * SAMPLE_RATE]).T
        return uwsep.istft(bss.fastmnmf2(spectrum, n_src=3, n_iter=30).T)

    run_benchmark(
        workload, implementation, run_baseline, rounds=1, workload_fraction=4 / duration_s
    )


@pytest.mark.parametrize("implementation", ["uwsep", "NumPy reference"])
def test_wiener_filter(run_benchmark, implementation):
    spectrum = uwsep.stft(generate_mixture(4, 3, 4), 4096, 2048)
    phase_cycles = np.zeros((3, 4, spectrum.shape[-1]), np.float32)
    phase_cycles += np.random.default_rng(0).normal(0, 1e-3, (3, 4, 1))
    matrices = np.float32([(1 - value) * np.eye(4) + value for value in (0.9, 0.9, 0.9, 0.3, 0)])
    coherence = np.repeat(matrices[..., None], spectrum.shape[1], axis=-1)
    kernels = beamforming if implementation == "uwsep" else beamforming_reference
    run_benchmark(
        "Wiener filter, 16 updates, 4 channels, 4 s",
        implementation,
        lambda: kernels.apply_wiener_filter(spectrum, phase_cycles, coherence, 16),
        rounds=10 if implementation == "uwsep" else 1,
    )


@pytest.mark.parametrize("implementation", ["uwsep", "NumPy reference"])
def test_steering_misfit(run_benchmark, implementation):
    rng = np.random.default_rng(0)
    arguments = (
        rng.standard_normal((4, 2 * 2560), np.float32).view(np.complex64),
        *rng.random((2, 2560), np.float32) * np.float32([[8000], [2]]),
        np.repeat(np.eye(4, dtype=np.float32)[..., None], 2560, axis=-1),
        1e-4 * rng.standard_normal((200, 3, 4), np.float32),
    )
    kernels = beamforming if implementation == "uwsep" else beamforming_reference
    workload = "steering misfit, 200 directions, 2,560 points"
    run_benchmark(
        workload, implementation, lambda: kernels.compute_steering_misfit(*arguments), rounds=10
    )


@pytest.mark.parametrize("implementation", ["uwsep", "NumPy reference"])
def test_apply_filters(run_benchmark, implementation):
    spectrum = uwsep.stft(generate_mixture(4, 4, 16))
    filters = np.ones((4, 4, spectrum.shape[1]), np.complex64)
    kernels = demixing if implementation == "uwsep" else demixing_reference
    function = partial(kernels.apply_filters, spectrum, filters)
    run_benchmark("apply_filters, 4 channels, 16 s", implementation, function, rounds=10)
