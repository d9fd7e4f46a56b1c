from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from uwsep.dsp.bubble_fdtd import FdtdLine, FdtdScheme, run_bubble_fdtd
from uwsep.reference import bubble_fdtd as reference

SCHEME = FdtdScheme(courant=0.95, time_step=0.8, damping=0.02, heat_ratio=1.4, inertia=0.92)


def create_tone_burst_line(
    coupling, step_count=600, amplitude=5e-3, dtype=np.float64, transparent=False
):
    source = amplitude * np.hanning(step_count) * np.sin(0.06 * np.arange(step_count))
    probes = np.array([0, len(coupling) // 2, len(coupling) - 1])
    steps_per_cell = np.sqrt(1 + coupling) / SCHEME.courant
    start_steps = (np.cumsum(steps_per_cell) - steps_per_cell)[probes].astype(np.int64)
    return FdtdLine(
        SCHEME, source.astype(dtype), coupling.astype(dtype), probes, start_steps, transparent
    )


def assert_matches_reference(line, tolerance):
    expected = reference.run_bubble_fdtd(replace(line, source=line.source.astype(float)))
    [probe_signals] = run_bubble_fdtd([line])
    assert np.abs(probe_signals - expected).max() < tolerance * np.abs(expected).max()


@settings(max_examples=12)
@given(
    cell_count=st.integers(1, 1800),
    dtype=st.sampled_from([np.float32, np.float64]),
    transparent=st.booleans(),
    period=st.integers(2, 900),
)
def test_bubble_fdtd_matches_reference_for_layered_medium(cell_count, dtype, transparent, period):
    coupling = np.where(np.arange(cell_count) % period > period / 3, 0.16, 0.0)
    assert_matches_reference(
        create_tone_burst_line(coupling, dtype=dtype, transparent=transparent), 2e-4
    )


def test_bubble_fdtd_moving_window_matches_reference():
    line = create_tone_burst_line(np.full(6000, 0.16), amplitude=1e-3)
    assert_matches_reference(replace(line, coupling=np.broadcast_to(0.16, 6000)), 1e-3)


def test_bubble_fdtd_fails_only_line_with_bubble_collapse():
    stable_line, collapsing_line = (
        create_tone_burst_line(np.full(200, 0.16), amplitude=amplitude) for amplitude in (1e-3, 0.5)
    )
    probe_signals = run_bubble_fdtd([collapsing_line, stable_line])
    assert probe_signals[0] is None
    assert np.array_equal(probe_signals[1], run_bubble_fdtd([stable_line])[0])


def test_compute_wavenumber_matches_simulated_wave():
    angle, cell_count = 0.2, 400
    source = 1e-8 * np.sin(angle * np.arange(6000)) * np.minimum(np.arange(6000) / 2000, 1)
    line = FdtdLine(
        SCHEME, source, np.full(cell_count + 1, 0.16), np.array([0, cell_count]), np.zeros(2, int)
    )
    window = np.hanning(2000) * np.exp(-1j * angle * np.arange(2000))
    transmitted, received = run_bubble_fdtd([line])[0][:, -2000:] @ window
    expected = np.exp(-1j * SCHEME.compute_wavenumber(np.array(angle), 0.16) * cell_count)
    assert received / transmitted == pytest.approx(expected, abs=1e-4)


def test_bubble_fdtd_rejects_unsorted_probes():
    line = create_tone_burst_line(np.full(50, 0.16))
    with pytest.raises(ValueError, match="sorted"):
        run_bubble_fdtd([replace(line, probes=line.probes[::-1].copy())])
