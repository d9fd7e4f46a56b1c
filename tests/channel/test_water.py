import numpy as np
import pytest

from uwsep import BubblyWater, InputError
from uwsep.channel.profile import VoidFractionProfile, bubble_layer


def test_default_water_matches_published_constants():
    water = BubblyWater()
    assert water.resonance == pytest.approx(32_430, abs=5)
    assert water.coupling == pytest.approx(0.16258, abs=1e-5)
    assert water.effective_speed == pytest.approx(1391.17, abs=0.01)
    assert water.loss == pytest.approx(0.00275, abs=1e-5)


def test_resonance_increases_with_depth():
    atmospheres = 1 + 1025 * 9.80665 * 30 / 101_325
    ratio = BubblyWater(depth=30).resonance / BubblyWater().resonance
    assert ratio == pytest.approx(atmospheres**0.5)


@pytest.mark.parametrize("damping", [None, 0, 2])
def test_wavenumber_decays_at_every_frequency(damping):
    assert (BubblyWater(damping=damping).wavenumber(np.linspace(1, 2e5, 9001)).imag < 0).all()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("radius", 0),
        ("radius", 100),
        ("radius", "big"),
        ("void_fraction", -1e-5),
        ("void_fraction", 0.5),
        ("damping", -0.1),
        ("depth", -3),
        ("depth", float("nan")),
    ],
)
def test_water_raises_for_invalid_parameter(name, value):
    with pytest.raises(InputError, match=name):
        BubblyWater(**{name: value})


def test_profile_cell_means_weight_interface_by_overlap():
    layer = VoidFractionProfile.parse(bubble_layer(1.25, 2, 4e-5))
    assert layer.compute_cell_means(np.arange(6.0)) == pytest.approx([0, 3e-5, 4e-5, 1e-5, 0])


def test_profile_is_constant_beyond_its_ends():
    ramp = VoidFractionProfile.parse([(1, 1e-5), (3, 3e-5)])
    assert ramp.compute_cell_means(np.arange(5.0)) == pytest.approx([1e-5, 1.5e-5, 2.5e-5, 3e-5])


@pytest.mark.parametrize(
    ("points", "expected_message"),
    [([1e-5, 2e-5], "pairs"), ([(5, 0), (1, 0)], "ascending"), ([(1e-5, 30)], "void fractions")],
)
def test_profile_raises_for_invalid_points(points, expected_message):
    with pytest.raises(InputError, match=expected_message):
        VoidFractionProfile.parse(points)
