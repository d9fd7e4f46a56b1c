"""The compiled range march, against PyTorch's."""

import threading
from concurrent.futures import CancelledError

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from uwsep import BubblyWater, back_propagate, propagate
from uwsep.channel.spectral import solver
from uwsep.channel.spectral.arrays import RowDistances
from uwsep.channel.spectral.equation import Grid, SpectralMedium
from uwsep.channel.spectral.integrator import MAX_ALIASING_RATIO, integrate_over_range
from uwsep.dsp import bubble_march
from uwsep.support.parallel.cancellation import cancellation_scope

MEDIUM = SpectralMedium(BubblyWater(), 4000.0)
DISTANCES = RowDistances(np.array([300.0, 500.0]), np.array([1, 0, 1]))


def generate_pressure(sample_count, dtype=np.float32, level=3e-4):
    return (level * np.random.default_rng(0).normal(size=(3, sample_count))).astype(dtype)


def compute_relative_error(expected, actual):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@settings(max_examples=25)
@given(
    sizes=st.sampled_from(
        [(64, 128), (64, 192), (128, 320), (256, 512), (320, 640), (640, 1536), (1024, 2560)]
    ),
    step_count=st.integers(1, 9),
    n_iter=st.integers(0, 2),
    is_backward=st.booleans(),
    dtype=st.sampled_from([np.float32, np.float64]),
)
@example(sizes=(5120, 24_576), step_count=2, n_iter=0, is_backward=False, dtype=np.float32)
@example(sizes=(8192, 20_480), step_count=1, n_iter=1, is_backward=False, dtype=np.float64)
def test_compiled_march_matches_torch(sizes, step_count, n_iter, is_backward, dtype):
    q, grid = generate_pressure(sizes[0] - 37, dtype), Grid(*sizes, step_count, n_iter)
    medium = SpectralMedium(BubblyWater(), 4000.0, 3.0 if is_backward else None)
    distances_m = DISTANCES.values_m * (-1 if is_backward else 1)
    distortion, ratios = integrate_over_range(
        q, RowDistances(distances_m, DISTANCES.indices), medium, grid
    )
    expected_distortion, expected_ratios = integrate_over_range(
        torch.from_numpy(q),
        RowDistances(torch.from_numpy(distances_m), DISTANCES.indices),
        medium,
        grid,
    )
    # In float64 the weights limit the agreement: φ₃ loses five digits to cancellation.
    tolerance = 2e-5 if dtype is np.float32 else 1e-10
    assert distortion.dtype == dtype
    assert compute_relative_error(expected_distortion.numpy(), distortion) < tolerance
    assert ratios == pytest.approx(expected_ratios.numpy(), abs=tolerance)


@pytest.mark.parametrize("propagation_function", [propagate, back_propagate])
@pytest.mark.parametrize("sample_count", [300, 17_000])
def test_result_with_gradients_matches_compiled_result(propagation_function, sample_count):
    pressure = generate_pressure(sample_count, level=50)[:2]
    expected = propagation_function(pressure, 4000, [800, 1000])
    actual = propagation_function(torch.tensor(pressure, requires_grad=True), 4000, [800, 1000])
    assert actual.requires_grad
    assert compute_relative_error(expected, actual.detach().numpy()) < 1e-5


def test_grid_search_on_tensors_matches_compiled_result(monkeypatch):
    pressure = generate_pressure(300, level=50)
    expected = propagate(pressure, 4000, 1000)
    monkeypatch.setattr(solver, "_is_on_cpu", lambda _: False)  # As on a GPU.
    actual = propagate(torch.tensor(pressure, requires_grad=True), 4000, 1000)
    assert compute_relative_error(expected, actual.detach().numpy()) < 1e-5


def test_march_resumes_between_kernel_calls(monkeypatch):
    arguments = generate_pressure(200, np.float64), DISTANCES, MEDIUM, Grid(256, 512, 7, 0)
    expected_distortion, expected_ratios = integrate_over_range(*arguments)
    monkeypatch.setattr(
        bubble_march, "_MAX_SAMPLE_STEPS_PER_CALL", 3 * bubble_march.MAX_BATCH_SAMPLES
    )
    distortion, ratios = integrate_over_range(*arguments)
    assert compute_relative_error(expected_distortion, distortion) < 1e-12
    assert ratios == pytest.approx(expected_ratios)


def test_diverging_row_does_not_affect_other_rows():
    q, grid = generate_pressure(200, level=1e-4), Grid(256, 512, 8, 0)
    expected, _ = integrate_over_range(q, DISTANCES, MEDIUM, grid)
    q[1] *= 3000
    distortion, ratios = integrate_over_range(q, DISTANCES, MEDIUM, grid)
    assert (ratios < MAX_ALIASING_RATIO).tolist() == [True, False, True]
    assert np.array_equal(distortion[::2], expected[::2])


def test_long_march_is_cancelled():
    cancel_event = threading.Event()
    threading.Timer(0.05, cancel_event.set).start()
    with cancellation_scope(cancel_event), pytest.raises(CancelledError):
        back_propagate(generate_pressure(700, level=1), 4000, 1000, steps=1 << 20)


def test_kernel_rejects_unsupported_fft_size():
    with pytest.raises(ValueError, match="FFT size"):
        integrate_over_range(generate_pressure(50), DISTANCES, MEDIUM, Grid(64, 448, 1, 0))
