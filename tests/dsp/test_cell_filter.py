import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from uwsep.dsp.cell_filter import CellMasks, compute_cell_power
from uwsep.dsp.fft_sizes import find_nearest_fft_size
from uwsep.dsp.subtraction import subtract_lowpass, subtract_sources
from uwsep.dsp.transform import Transform
from uwsep.reference import cell_filter as reference

TRANSFORMS = [Transform(4, 1), Transform(68, 17), Transform(512, 128), Transform(1408, 353)]
DTYPES = st.sampled_from([np.float32, np.float64])


def assert_close(actual, expected):
    tolerance = 100 * np.finfo(actual.dtype).eps * max(np.abs(expected).max(), 1)
    np.testing.assert_allclose(actual, expected, atol=tolerance, rtol=0)


@settings(max_examples=40)
@given(transform=st.sampled_from(TRANSFORMS), length=st.integers(1, 20_000), dtype=DTYPES)
def test_cell_kernels_match_reference(transform, length, dtype):
    rng, bin_count = np.random.default_rng(length), transform.n_fft // 2 + 1
    samples = rng.normal(size=(length, 2)).astype(dtype).T
    edges = np.sort(rng.integers(0, bin_count + 3, 20))
    power = compute_cell_power(samples, transform, edges)
    assert_close(power, reference.compute_cell_power(samples, transform, edges))

    values, gains = rng.random((3, *power.shape[1:]), np.float32), rng.random(bin_count, np.float32)
    masks = CellMasks(transform, values, edges, gains)
    expected = reference.apply_cell_masks(samples, transform, values, edges, gains)
    start, stop = np.sort(rng.choice(length + 1, 2, replace=False))
    assert_close(masks.filter_samples(samples, start, stop), expected[..., start:stop])
    expanded = transform.istft(transform.stft(samples), length, masks.expand_to_bins())
    np.testing.assert_allclose(expanded, expected, atol=1e-4)


@settings(max_examples=30)
@given(length=st.integers(1, 3000), decimation=st.sampled_from([1, 2, 13, 48]), dtype=DTYPES)
def test_lowpass_subtraction_matches_reference(length, decimation, dtype):
    samples = np.random.default_rng(length).normal(3, 1, (length, 2)).astype(dtype).T
    arguments = samples, decimation, np.hanning(71) / 35
    assert_close(subtract_lowpass(*arguments), reference.subtract_lowpass(*arguments))


@pytest.mark.parametrize("value", [0, np.inf, np.nan])
def test_source_subtraction_reports_non_finite_values(value):
    samples, *sources = np.random.default_rng(0).normal(size=(3, 2, 19))
    sources[1][1, -1] = value
    residual, is_finite = subtract_sources(samples, np.array(sources))
    np.testing.assert_array_equal(residual, samples - sources[0] - sources[1])
    assert is_finite == np.isfinite(value)


def test_nearest_fft_size_is_within_2_percent():
    assert find_nearest_fft_size(5644) == 5632
    assert max(abs(find_nearest_fft_size(size) / size - 1) for size in range(4, 30_000, 28)) <= 0.02
