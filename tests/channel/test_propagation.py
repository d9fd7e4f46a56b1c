import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import uwsep
from uwsep import BubblyWater, InputError, propagate
from uwsep.audio.reading import read_audio
from uwsep.audio.resampling import resample_audio
from uwsep.channel.fdtd.grid import Mesh, PropagationPath
from uwsep.channel.fdtd.run import FdtdRun
from uwsep.channel.field import pressure_field
from uwsep.channel.profile import bubble_layer
from uwsep.channel.propagation import back_propagate, context_samples
from uwsep.dsp.bubble_fdtd import run_bubble_fdtd

parametrize_solvers = pytest.mark.parametrize("solver", ["spectral", "fdtd"])


def generate_noise(level_pa, *shape, seed=0):
    return (level_pa * np.random.default_rng(seed).normal(size=shape)).astype(np.float32)


def generate_ping(level_pa, cycles_per_sample, sample_count):
    return (
        level_pa
        * np.hanning(sample_count)
        * np.sin(2 * np.pi * cycles_per_sample * np.arange(sample_count))
    )


def compute_snr_db(expected, actual):
    return 10 * np.log10(np.sum(expected**2) / np.sum((expected - actual) ** 2))


@parametrize_solvers
@pytest.mark.parametrize(
    ("frequency_hz", "amplitude_pa", "distance_m", "expected_amplitudes"),
    [
        (1000, 100, 50, [97.59, 1.247]),
        (200, 10, 1000, [9.807, 0.05041]),
        (5000, 100, 5, [93.82, 0.578]),
        (1000, 2000, 50, [1885.6, 455.3, 162.5]),
    ],
)
def test_propagate_tone_matches_reference_harmonics(
    solver, frequency_hz, amplitude_pa, distance_m, expected_amplitudes
):
    envelope = np.convolve(np.ones(144), np.hanning(48) / np.hanning(48).sum())
    tone = (amplitude_pa * envelope * np.sin(np.pi / 4 * np.arange(191))).astype(np.float32)
    received = propagate(tone, 8 * frequency_hz, distance_m, BubblyWater(damping=0.05), solver)
    amplitudes = np.abs(np.fft.rfft(received[80:112]))[4::4] / 16
    assert amplitudes[: len(expected_amplitudes)] == pytest.approx(expected_amplitudes, rel=0.01)


@pytest.mark.parametrize(
    ("sample_rate", "level_pa", "distance_m", "water"),
    [
        (4000, 100, 200, {}),
        (16_000, 1000, 60, {}),
        (48_000, 100, 20, {}),
        (96_000, 100, 1, {}),
        (16_000, 300, 20, {"radius": 300e-6}),
        (8000, 300, 60, {"void_fraction": 1e-4}),
        (16_000, 500, 100, {"depth": 50, "damping": 0.1}),
    ],
)
def test_solvers_agree_on_white_noise(sample_rate, level_pa, distance_m, water):
    arguments = generate_noise(level_pa, 300), sample_rate, distance_m, BubblyWater(**water)
    assert compute_snr_db(propagate(*arguments, "spectral"), propagate(*arguments, "fdtd")) > 42


def test_solvers_agree_on_ship_recording(field_data):
    path = field_data / "recordings/ship/deepship-coastal-inspiration_passengership.flac"
    audio, sample_rate = read_audio(path)
    ship = resample_audio(
        np.atleast_2d(audio)[0, sample_rate : 2 * sample_rate], sample_rate, 4000
    )[1000:1200]
    arguments = (100 * (ship - ship.mean()) / ship.std()).astype(np.float32), 4000, 2000
    assert (
        compute_snr_db(
            propagate(*arguments, solver="spectral"), propagate(*arguments, solver="fdtd")
        )
        > 40
    )


def test_fdtd_converges_at_second_order():
    transmitted, path = generate_ping(100, 0.3, 40), PropagationPath(BubblyWater(), 16_000, 10)
    results = []
    for oversampling in (16, 32, 64):
        run = FdtdRun(transmitted / path.water.stiffness, path, tolerance=1, probe_count=2)
        run.mesh = Mesh(path, oversampling)
        run.process_records(*run_bubble_fdtd([run.create_line()]))
        results.append(run.received_pressure[1])
    coarse_error, fine_error = np.linalg.norm(np.diff(results, axis=0), axis=1)
    assert np.log2(coarse_error / fine_error) == pytest.approx(2, abs=0.4)


@parametrize_solvers
def test_propagate_follows_dispersion_relation_at_small_amplitude(solver):
    water, transmitted = BubblyWater(), generate_ping(1e-3, 0.3, 200)
    frequency = np.fft.rfftfreq(1024, 1 / 16_000)
    phase = (water.wavenumber(frequency) - 2 * np.pi * frequency / water.effective_speed) * 100
    expected = np.fft.irfft(np.fft.rfft(transmitted, 1024) * np.exp(-1j * phase))[:200]
    assert compute_snr_db(expected, propagate(transmitted, 16_000, 100, water, solver)) > 70


@pytest.mark.parametrize(
    ("solver", "sample_count", "distances", "dtype"),
    [
        ("spectral", 700, [10_000, 12_000], np.float32),
        ("spectral", 3000, [300, 310], np.float64),
        ("fdtd", 60, [10, 25], np.float32),
    ],
)
def test_propagate_is_invariant_to_batch_and_thread_count(solver, sample_count, distances, dtype):
    batch = (
        generate_noise(1, 13, 2, sample_count).astype(dtype)
        * np.linspace(5, 60, 13, dtype=dtype)[:, None, None]
    )
    initial_thread_count = torch.get_num_threads()
    with uwsep.limit_threads(3):
        batch_result = propagate(batch, 4000, distances, solver=solver)

    def propagate_row(index):
        with uwsep.limit_threads(1):
            return propagate(batch[index], 4000, distances[index[1]], solver=solver)

    indices = [(0, 0), (5, 1), (7, 0), (12, 1)]
    with ThreadPoolExecutor(2) as pool:
        for index, received in zip(indices, pool.map(propagate_row, indices), strict=True):
            assert np.array_equal(received, batch_result[index])
    assert np.array_equal(
        propagate(batch[4:9, 1], 4000, distances[1], solver=solver), batch_result[4:9, 1]
    )
    assert torch.get_num_threads() == initial_thread_count


def test_auto_solver_falls_back_to_fdtd_per_row():
    rows = np.stack([generate_ping(200, 32_430 / 96_000, 60), generate_ping(200, 0.02, 60)])
    with pytest.raises(InputError, match="resonance"):
        propagate(rows, 96_000, 0.05, solver="spectral")
    received = propagate(rows, 96_000, 0.05)
    assert np.array_equal(received[0], propagate(rows[0], 96_000, 0.05, solver="fdtd"))
    assert np.array_equal(received[1], propagate(rows[1], 96_000, 0.05, solver="spectral"))


@pytest.mark.parametrize(("solver", "distance_m"), [("spectral", 5000), ("fdtd", 10)])
def test_propagate_excerpt_with_context_matches_blockwise_result(solver, distance_m):
    signal = np.convolve(generate_noise(100, 20_000), np.hanning(6) / 2, "same").astype(np.float32)
    full_result, context_length = (
        propagate(signal, 4000, distance_m, solver=solver),
        context_samples(4000, distance_m),
    )
    for start in range(500, 19_000, 4500):
        excerpt = signal[start - context_length : start + 4500 + context_length][
            : 20_000 - start + context_length
        ]
        received = propagate(excerpt, 4000, distance_m, solver=solver)[
            context_length:-context_length
        ]
        assert compute_snr_db(full_result[start : start + len(received)], received) > 50


@settings(max_examples=10)
@given(
    solver=st.sampled_from(["auto", "spectral", "fdtd"]),
    shape=st.lists(st.integers(1, 3), max_size=2),
    sample_count=st.integers(1, 70),
    distance_m=st.sampled_from([0, 1e-3, 0.4, 7]),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_propagate_approximates_identity_on_short_path(
    solver, shape, sample_count, distance_m, dtype
):
    transmitted = generate_noise(10, *shape, sample_count).astype(dtype)
    received = propagate(transmitted, 4000, distance_m, solver=solver)
    assert (received.shape, received.dtype) == (transmitted.shape, transmitted.dtype)
    assert np.abs(received - transmitted).max() < 0.05 * np.abs(transmitted).max()


@parametrize_solvers
def test_propagate_is_identity_for_silence_and_bubble_free_water(solver):
    assert not propagate(np.zeros(50), 4000, 1000, solver=solver).any()
    high_pressure = generate_noise(1e6, 50)
    received = propagate(high_pressure, 4000, 1000, BubblyWater(void_fraction=0), solver)
    assert received == pytest.approx(high_pressure, abs=1)


def test_bubble_layer_matches_slab_transmission():
    water, transmitted = (
        BubblyWater(void_fraction=2e-4),
        np.pad(generate_ping(0.01, 0.15, 40), (0, 360)),
    )
    frequency = np.fft.rfftfreq(4096, 1 / 8000)
    index = np.sqrt(1 + water.coupling / water.detuning(frequency))
    round_trip_gain = ((index - 1) / (index + 1)) ** 2
    round_trip = np.exp(-2j * water.wavenumber(frequency) * 4)
    slab = (1 - round_trip_gain) * np.exp(-4j * water.excess_wavenumber(frequency))
    expected = np.fft.irfft(
        np.fft.rfft(transmitted, 4096) * slab / (1 - round_trip_gain * round_trip)
    )[:400]
    for start, distance in [(0, 4), (5000, 20_000)]:
        received = propagate(transmitted, 8000, distance, profile=bubble_layer(start, 4, 2e-4))
        assert compute_snr_db(expected, received) > 45


def test_constant_profile_matches_uniform_water():
    transmitted = generate_ping(2000, 0.1, 100)
    received = propagate(transmitted, 8000, 40, BubblyWater(void_fraction=0), profile=[(10, 1e-5)])
    assert compute_snr_db(propagate(transmitted, 8000, 40), received) > 50


def test_bubble_layer_beyond_receiver_has_no_effect():
    transmitted = generate_noise(100, 30)
    assert np.array_equal(
        propagate(transmitted, 4000, 50, profile=bubble_layer(60, 5, 1e-5)), transmitted
    )


def test_pressure_field_matches_propagate_at_each_range():
    transmitted = generate_ping(2000, 0.1, 100)
    field = pressure_field(transmitted, 8000, 40, points=5)
    assert field.delays == pytest.approx(field.ranges / BubblyWater().effective_speed)
    expected = propagate(np.tile(transmitted, (5, 1)), 8000, field.ranges)
    assert compute_snr_db(expected, field.pressure) > 45


def test_interface_reflection_passes_through_transparent_source():
    transmitted, bubbly_water = (
        np.pad(generate_ping(1, 0.1, 40), (0, 260)),
        BubblyWater(void_fraction=1e-4),
    )
    profile = [(7.5, 0), (7.5, 1e-4)]
    at_source = pressure_field(transmitted, 8000, 10, profile=profile, points=2).pressure[0]
    reflection = (bubbly_water.effective_speed - 1500) / (bubbly_water.effective_speed + 1500)
    assert at_source == pytest.approx(transmitted + reflection * np.roll(transmitted, 80), abs=3e-3)


@pytest.mark.parametrize("propagation_function", [propagate, back_propagate])
def test_gradients_match_finite_differences(propagation_function):
    transmitted = torch.tensor(
        np.stack([generate_ping(300, 0.1, 40), generate_ping(200, 0.2, 40)]), requires_grad=True
    )
    distance_m = torch.tensor([300.0, 300.0], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(
        lambda p, x: propagation_function(p, 4000, x),
        (transmitted, distance_m),
        eps=1e-3,
        fast_mode=True,
    )


@pytest.mark.parametrize("steps", [None, 16])
def test_back_propagate_inverts_propagate(steps):
    transmitted = generate_ping(100, 0.05, 600).astype(np.float32)
    received = propagate(transmitted, 4000, 10_000)
    assert compute_snr_db(transmitted, received) < 12
    assert compute_snr_db(transmitted, back_propagate(received, 4000, 10_000, steps=steps)) > 40


def test_back_propagate_limits_gain():
    noise = generate_noise(1e-3, 2000)
    restored = back_propagate(noise, 16_000, 2000, max_gain_db=20)
    assert 3 < restored.std() / noise.std() < 10


@pytest.mark.parametrize("solver", ["auto", "spectral", "fdtd"])
def test_propagate_returns_tensor_for_tensor_input(solver):
    transmitted = generate_noise(50, 2, 40)
    received = propagate(torch.from_numpy(transmitted), 4000, 5, solver=solver)
    assert np.array_equal(received.numpy(), propagate(transmitted, 4000, 5, solver=solver))


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"pressure": generate_ping(1e5, 0.1, 50)}, "pressure reaches -9.*Pa"),
        ({"pressure": generate_ping(29_000, 0.2, 50), "sample_rate": 1e5}, "pressure of up to 2"),
        (
            {"pressure": generate_ping(29_000, 0.2, 50), "sample_rate": 1e5, "solver": "fdtd"},
            "volume",
        ),
        ({"pressure": [1.0, np.nan]}, "NaN"),
        ({"pressure": []}, "no samples"),
        ({"distance": -1}, "distance"),
        ({"distance": [1, 2]}, "broadcast"),
        ({"distance": 1e6, "sample_rate": 1e6, "solver": "fdtd"}, "limit|would need"),
        ({"sample_rate": 0}, "sample_rate"),
        ({"solver": "fem"}, "solver"),
        ({"water": 1e-5}, "BubblyWater"),
        ({"accuracy_db": 300}, "accuracy_db"),
        ({"device": "abacus"}, "abacus"),
        ({"solver": "spectral", "profile": [(0, 1e-5)]}, "profile"),
        ({"pressure": torch.ones(9, requires_grad=True), "solver": "fdtd"}, "gradients"),
    ],
)
def test_propagate_raises_for_invalid_argument(arguments, expected_message):
    with pytest.raises(InputError, match=expected_message):
        propagate(**{"pressure": np.ones(20), "sample_rate": 4000, "distance": 10} | arguments)


def test_back_propagate_raises_on_divergence():
    with pytest.raises(InputError, match="diverged"):
        back_propagate(generate_noise(3000, 200), 4000, 12_000, steps=4)


def test_solvers_do_not_import_torch_for_arrays():
    script = (
        "import sys, uwsep; uwsep.propagate([1.0], 4000, 1, solver='fdtd');"
        "uwsep.back_propagate(uwsep.propagate([1.0], 4000, 1), 4000, 1); print(*sys.modules)"
    )
    completed_process = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert "torch" not in completed_process.stdout.split()
