import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import uwsep
from uwsep.dsp.directions import compute_direction_masks
from uwsep.dsp.transform import Transform
from uwsep.reference import features as reference

shapes = st.tuples(st.integers(2, 19), st.integers(2, 70), st.integers(1, 40))
dtypes = st.sampled_from([np.complex64, np.complex128])


def generate_noise(shape, dtype, seed=0):
    return np.random.default_rng(seed).normal(size=(*shape, 2)).view(complex)[..., 0].astype(dtype)


@given(shapes, dtypes, st.sampled_from(["polar", "complex"]), st.sampled_from("CF"), st.booleans())
def test_spatial_features_match_reference(shape, dtype, form, order, frame_major):
    spectrum = np.asarray(generate_noise(shape, dtype), order=order)
    if frame_major:
        spectrum = np.ascontiguousarray(spectrum.mT).mT
    spectrum[:, -1, 0] = spectrum[0, 1, -1] = 0
    actual = uwsep.spatial_features(spectrum, 8000, 3.0, form=form, reference=1)
    frequencies = np.linspace(0, 4000, shape[1])
    expected = reference.compute_features(spectrum, frequencies, 3.0 / 1500, form, 1)
    assert actual.dtype == expected.dtype
    np.testing.assert_allclose(actual, expected, atol=100 * np.finfo(dtype).eps)


def test_phase_feature_of_delay_is_frequency_invariant():
    frequencies, delay, spacing = np.linspace(0, 4000, 65)[:, None], 5e-5, 0.15
    source = generate_noise((65, 7), complex)
    spectrum = [3 * source, 4 * source * np.exp(-2j * np.pi * frequencies * delay)]
    features = uwsep.spatial_features(spectrum, 8000, spacing)
    expected = [0.6, 0.8, 0, -delay * 1500 / (2 * spacing)]
    np.testing.assert_allclose(features[1:], np.broadcast_to(expected, (64, 7, 4)), atol=1e-12)
    assert not features[0, :, 2:].any()


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_spatial_features_are_scale_invariant(scale):
    spectrum = generate_noise((3, 9, 20), np.complex64)
    scaled = uwsep.spatial_features(spectrum * np.float32(scale), 8000, 1)
    np.testing.assert_allclose(scaled, uwsep.spatial_features(spectrum, 8000, 1), atol=1e-5)


@given(shapes, st.integers(1, 5), dtypes, st.sampled_from("CF"), st.booleans())
def test_direction_masks_match_reference(shape, source_count, dtype, order, is_fast_size):
    channel_count, bin_count, frame_count = shape
    bin_count = 255 if is_fast_size else bin_count
    n_fft, hop = 2 * bin_count + 2, (bin_count + 1) // 2
    audio = np.asarray(
        generate_noise((channel_count, 9 * frame_count * hop + 3), dtype).real, order=order
    )
    steering = generate_noise((bin_count + 2, source_count, channel_count), dtype, 1)
    steering /= np.linalg.norm(steering, axis=2, keepdims=True)
    window, noise_threshold = (
        np.hamming(n_fft).astype(audio.dtype),
        np.linspace(0, 0.8 * channel_count * n_fft, bin_count + 2),
    )
    tracks, masks = compute_direction_masks(
        audio, Transform(n_fft, hop, window), steering, noise_threshold
    )
    expected, expected_masks = reference.compute_direction_masks(
        audio, window, hop, steering, noise_threshold
    )
    np.testing.assert_array_equal(masks, expected_masks)
    np.testing.assert_allclose(tracks, expected, atol=100 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    ("spectrum", "options", "expected_message"),
    [
        (generate_noise((1, 5, 5), complex), {}, "at least 2 channels"),
        (generate_noise((5, 5), complex), {}, "at least 2 channels"),
        (generate_noise((2, 5, 0), complex), {}, "no empty axis"),
        (generate_noise((2, 5, 5), complex) * [1, 1, np.nan, 1, 1], {}, "NaN"),
        (generate_noise((2, 5, 5), complex), {"spacing": 0}, "spacing"),
        (generate_noise((2, 5, 5), complex), {"form": "round"}, "form"),
        (generate_noise((2, 5, 5), complex), {"reference": 2}, "reference"),
    ],
)
def test_spatial_features_reject_invalid_arguments(spectrum, options, expected_message):
    with pytest.raises(uwsep.InputError, match=expected_message):
        uwsep.spatial_features(spectrum, 8000, **{"spacing": 1} | options)
