import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from uwsep.dsp.layers import Convolution, compute_attention, convolve_depthwise, normalise_channels

GEOMETRIES = [((3, 3), 1, (1, 1)), ((1, 1), 1, (0, 0)), ((4, 4), 2, (1, 1)), ((1, 5), 1, (0, 2))]


def convolve_in_float64(maps, weights, bias, **options):
    tensors = (torch.from_numpy(x).double() for x in (maps.transpose(2, 0, 1), weights, bias))
    return functional.conv2d(*tensors, **options).permute(1, 2, 0).numpy()


@settings(max_examples=60)
@given(
    sizes=st.tuples(*[st.integers(2, 37)] * 4),
    geometry=st.sampled_from(GEOMETRIES),
    has_relu=st.booleans(),
    addend_count=st.integers(0, 3),
)
def test_convolution_matches_pytorch(sizes, geometry, has_relu, addend_count):
    rng, (kernel_shape, stride, padding) = np.random.default_rng(sizes), geometry
    maps = rng.standard_normal(sizes[:3], np.float32)[::-1, ::-1]
    weights = rng.standard_normal((sizes[3], sizes[2], *kernel_shape), np.float32)
    bias = rng.standard_normal(sizes[3], np.float32)
    expected = convolve_in_float64(maps.copy(), weights, bias, stride=stride, padding=padding)
    tolerance = 5e-3 * expected.std()
    addends = rng.standard_normal((addend_count, 1, *expected.shape[1:]), np.float32)
    expected = (expected.clip(0) if has_relu else expected) + addends.sum(axis=0)
    actual = Convolution(weights, bias, (stride, stride), padding).apply(maps, has_relu, [*addends])
    np.testing.assert_allclose(actual, expected, atol=tolerance)


@pytest.mark.parametrize("kernel_size", [1, 3])
@pytest.mark.parametrize("sign", [1, -1])
def test_aligned_signs_do_not_overflow(kernel_size, sign):
    signs = np.outer(*[sign ** np.arange(8)] * 2).astype(np.float32)
    maps = np.repeat(1e6 * signs[..., None], 1024, axis=-1)
    weights = np.broadcast_to(signs[:kernel_size, :kernel_size], (2, 1024, *[kernel_size] * 2))
    expected = convolve_in_float64(maps, weights.copy(), np.zeros(2))
    np.testing.assert_allclose(Convolution(weights, None).apply(maps), expected, rtol=0.03)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_input_gives_nan(value):
    maps = np.ones((4, 4, 8), np.float32)
    maps[1, 1, 1] = value
    assert np.isnan(Convolution(np.ones((8, 8, 3, 3)), None).apply(maps, has_relu=True)).all()


def test_depthwise_convolution_matches_pytorch():
    rng = np.random.default_rng(0)
    maps, weights, bias = (rng.standard_normal(x, np.float32) for x in [(5, 7, 19), (3, 3, 19), 19])
    kernels = weights.transpose(2, 0, 1)[:, None]
    expected = convolve_in_float64(maps, kernels, bias, padding=1, groups=19)
    np.testing.assert_allclose(convolve_depthwise(maps, weights, bias), expected, atol=1e-5)


def test_normalisation_matches_pytorch():
    values = np.random.default_rng(0).standard_normal((7, 96), np.float32) + 10
    expected = functional.layer_norm(torch.tensor(values), (96,), *torch.tensor(values[:2]))
    np.testing.assert_allclose(normalise_channels(values, *values[:2], 1e-5), expected, atol=1e-4)


@pytest.mark.parametrize("token_count", [1, 7, 50])
@pytest.mark.parametrize("gain", [1, 6])
def test_attention_matches_pytorch(token_count, gain):
    inputs = gain * np.random.default_rng(0).standard_normal((3, 2, token_count, 32), np.float32)
    expected = functional.scaled_dot_product_attention(*torch.tensor(inputs))
    np.testing.assert_allclose(compute_attention(*inputs), expected, atol=2e-3 * gain**2)
