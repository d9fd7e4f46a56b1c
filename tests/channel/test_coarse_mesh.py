"""The FDTD's coarse mesh: when it is used, and that it keeps the accuracy."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from uwsep import BubblyWater, propagate
from uwsep.channel.fdtd.grid import Mesh, PropagationPath
from uwsep.channel.fdtd.run import FdtdRun
from uwsep.channel.fdtd.solver import run_until_converged
from uwsep.channel.profile import VoidFractionProfile, bubble_layer
from uwsep.dsp.bubble_fdtd import run_bubble_fdtd

TOLERANCE = 10 ** (-45 / 20)


def generate_noise(level_pa, sample_count=100):
    noise = np.random.default_rng(0).normal(size=sample_count) * np.hanning(sample_count)
    return (level_pa * noise).astype(np.float32)


def run_fdtd(pressure_pa, path):
    run = FdtdRun(pressure_pa / path.water.stiffness, path, TOLERANCE)
    run_until_converged([run])
    return run


def test_coarse_mesh_halves_cell_updates_for_white_noise():
    pressure, path = generate_noise(100), PropagationPath(BubblyWater(), 4000, 100)
    run, standard_mesh = run_fdtd(pressure, path), Mesh(path, path.min_oversampling)
    update_counts = [mesh.cell_count * mesh.oversampling for mesh in (run.mesh, standard_mesh)]
    assert update_counts[0] < update_counts[1] / 2
    expected = propagate(pressure, 4000, 100, solver="spectral", accuracy_db=80)
    error = run.received_pressure[0] * path.water.stiffness - expected
    assert np.linalg.norm(error) < TOLERANCE / 3 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("level_pa", "sample_rate", "layer_fraction"),
    [(5000, 4000, None), (300, 16_000, None), (100, 8000, 2e-4)],
    ids=["high level", "near the resonance", "strong interface"],
)
def test_coarse_mesh_is_not_used_where_inaccurate(level_pa, sample_rate, layer_fraction):
    profile = layer_fraction and VoidFractionProfile.parse(bubble_layer(0, 30, layer_fraction))
    path = PropagationPath(BubblyWater(), sample_rate, 30, profile)
    assert path.coarse_mesh is not None
    assert not run_fdtd(generate_noise(level_pa), path).mesh.is_coarse


@settings(max_examples=15)
@given(
    void_fraction=st.sampled_from([2e-6, 1e-5, 6e-5, 1e-3]),
    radius=st.floats(6e-5, 3e-4),
    damping=st.sampled_from([None, 0.05, 0.5]),
    depth=st.floats(0, 30),
)
def test_coarse_mesh_is_stable_at_its_amplitude_limit(void_fraction, radius, damping, depth):
    path = PropagationPath(BubblyWater(radius, void_fraction, damping, depth), 2000, 5)
    assume(path.coarse_mesh is not None)
    q = 0.024 * np.sin(0.3 * np.arange(100, dtype=np.float32)) * np.hanning(100).astype(np.float32)
    run = FdtdRun(q, path, tolerance=1)
    run.mesh = path.coarse_mesh
    (records,) = run_bubble_fdtd([run.create_line()])
    assert np.abs(records).max() < 0.04
