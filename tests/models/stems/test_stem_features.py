import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from uwsep.models.stems.features import BASE_PLANE_COUNT, DETECTOR_SPANS, compute_features


def compute_planes(power, quantile_floor=False):
    return torch.cat(
        compute_features(
            torch.from_numpy(power[None]).float(),
            energy_detectors=True,
            quantile_floor=quantile_floor,
        )
    ).numpy()


@given(st.integers(0, 999), st.integers(1, 40), st.integers(-12, 12), st.booleans())
def test_features_are_finite_and_invariant_to_gain(seed, frame_count, exponent, quantile_floor):
    rng = np.random.default_rng(seed)
    power = rng.lognormal(0, 6, (frame_count, 32)) * (rng.random(32) < 0.7)
    expected = compute_planes(power, quantile_floor)
    assert np.isfinite(expected).all()
    actual = compute_planes(power * 10.0**exponent, quantile_floor)
    np.testing.assert_allclose(actual, expected, atol=2e-3)


@given(st.integers(0, 999), st.sampled_from([0, 1000]))
def test_quantile_floor_is_robust_to_silent_and_loud_frames(seed, gain):
    power = np.random.default_rng(seed).exponential(size=(256, 32))
    expected = compute_planes(power, quantile_floor=True)[:2, 32:]
    power[:32] *= gain
    actual = compute_planes(power, quantile_floor=True)[:2, 32:]
    assert np.abs(actual - expected).mean() < 0.25


def test_detector_planes_are_moving_averages_of_single_cell_plane():
    planes = compute_planes(np.random.default_rng(0).exponential(size=(60, 32)))
    single_cell_plane, *averaged_planes = np.sinh(planes[BASE_PLANE_COUNT:] / 1.5)
    for span, actual in zip(DETECTOR_SPANS[1:], averaged_planes, strict=True):
        mean = ndimage.uniform_filter(single_cell_plane, span, mode="constant")
        np.testing.assert_allclose(actual, mean * np.prod(span) ** 0.3, atol=1e-4)


def test_energy_detector_has_higher_deflection_than_mean_log_power():
    power = np.random.default_rng(0).exponential(size=(2000, 250))
    is_call = np.arange(2000) % 50 < 7
    planes = compute_planes(power * np.where(is_call, 1.5, 1)[:, None])

    def compute_deflection(plane):
        return (plane[3::50].mean() - plane[25::50].mean()) / plane[25::50].std()

    assert compute_deflection(planes[-1]) > 1.15 * compute_deflection(
        ndimage.uniform_filter(planes[0], (7, 5))
    )
