import librosa
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

import uwsep
from uwsep.dsp.fft_sizes import round_fft_size, round_up_fft_size
from uwsep.dsp.transform import Transform
from uwsep.reference import transform as reference

dtypes = st.sampled_from([np.float32, np.float64])
layouts = st.sampled_from(["rows", "columns", "reversed", "strided"])


def convert_layout(array, layout):
    if layout == "rows":
        return np.ascontiguousarray(array)
    if layout == "columns":
        return np.ascontiguousarray(array.swapaxes(-1, -2)).swapaxes(-1, -2)
    if layout == "reversed":
        return np.flip(np.flip(array).copy())
    return np.repeat(array, 2, axis=-1)[..., ::2]


def assert_close(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    scale = np.abs(expected).max(initial=0)
    np.testing.assert_allclose(
        actual, expected, rtol=0, atol=300 * np.finfo(actual.dtype).eps * scale
    )


@given(st.integers(1, 300), st.integers(1, 400), st.integers(1, 5000), dtypes, layouts)
def test_stft_matches_reference(n_fft, hop, length, dtype, layout):
    rng = np.random.default_rng(length)
    audio, window = rng.normal(size=(2, length)).astype(dtype), rng.random(n_fft).astype(dtype)
    actual = uwsep.stft(convert_layout(audio, layout), n_fft, hop, window)
    assert_close(actual, reference.stft(audio, window, hop))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("layout", ["rows", "columns"])
@pytest.mark.parametrize(("n_fft", "frame_count"), [(1024, 1), (1056, 2), (4320, 4), (36_000, 23)])
def test_transforms_match_reference_for_long_or_few_frames(n_fft, frame_count, layout, dtype):
    rng, hop = np.random.default_rng(n_fft), n_fft // 3
    audio = rng.normal(size=(1 + (frame_count > 2), frame_count * hop - 1)).astype(dtype)
    window = rng.uniform(0.5, 1, n_fft).astype(dtype)
    spectrum = uwsep.stft(convert_layout(audio, layout), n_fft, hop, window)
    assert_close(spectrum, reference.stft(audio, window, hop))
    spectrum = convert_layout(spectrum * (1 + 2j), layout)
    for masks in (None, rng.random((2, *spectrum.shape[1:]), dtype), spectrum.real > 0):
        actual = uwsep.istft(spectrum, hop, window, audio.shape[1], masks=masks)
        assert_close(actual, reference.istft(spectrum, window, hop, audio.shape[1], masks))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_transforms_match_reference_for_every_radix(dtype):
    lengths = [2**a * 3**b * 5**c * 7**d for a, b, c, d in np.ndindex(9, 4, 3, 3)]
    for n_fft in [16 * length for length in lengths if length <= 400]:
        rng, hop = np.random.default_rng(n_fft), n_fft // 2 - 1
        audio, window = rng.normal(size=(1, n_fft)).astype(dtype), rng.uniform(0.5, 1, n_fft)
        window = window.astype(dtype)
        spectrum = uwsep.stft(audio, n_fft, hop, window)
        assert_close(spectrum, reference.stft(audio, window, hop))
        spectrum *= 1 + 2j  # The imaginary parts at DC and Nyquist must be ignored.
        actual = uwsep.istft(spectrum, hop, window, n_fft)
        assert_close(actual, reference.istft(spectrum, window, hop, n_fft, None))


@given(st.integers(2, 20), st.sampled_from([6, 50, 128, 512]), st.integers(1, 9000), dtypes)
def test_stft_matches_reference_for_interleaved_channels(channel_count, n_fft, length, dtype):
    rng, hop = np.random.default_rng(length), n_fft // 4 + length % 2
    frames = rng.normal(size=(length + 16 * n_fft, channel_count + length % 3)).astype(dtype)
    audio, window = frames[:, -channel_count:].T, rng.random(n_fft).astype(dtype)
    assert_close(uwsep.stft(audio, n_fft, hop, window), reference.stft(audio, window, hop))


def test_stft_of_silent_frames_is_zero_beside_loud_ones():
    audio = np.repeat(np.float32([1e6, 0, 1e6]), 4096)
    assert not uwsep.stft(audio, 1024)[:, 18:31].any()


@given(
    st.integers(1, 300),
    st.floats(0, 1),
    st.integers(1, 90),
    st.floats(0, 1.3),
    dtypes,
    layouts,
    st.sampled_from([None, bool, np.float32, np.float64]),
)
def test_istft_matches_reference(
    n_fft, hop_fraction, frame_count, length_fraction, dtype, layout, mask_type
):
    rng, hop = np.random.default_rng(frame_count), max(int(n_fft * hop_fraction), 1)
    shape, length = (
        (2, n_fft // 2 + 1, frame_count),
        int(length_fraction * (hop * frame_count + n_fft)),
    )
    spectrum = (rng.normal(size=shape) + 1j * rng.normal(size=shape)).astype(
        np.result_type(dtype, 1j)
    )
    window = rng.uniform(0.5, 1, n_fft).astype(dtype)
    masks = mask_type and rng.normal(size=(3, *shape[1:])).clip(0).astype(mask_type)
    masks_argument = mask_type and convert_layout(masks, layout)
    actual = uwsep.istft(
        convert_layout(spectrum, layout), hop, window, length, n_fft=n_fft, masks=masks_argument
    )
    expected = reference.istft(spectrum, window, hop, length, mask_type and masks.astype(dtype))
    assert_close(actual, expected)


@pytest.mark.parametrize(
    ("n_fft", "hop", "window"),
    [
        (2048, None, "hann"),
        (1411, 353, "hamming"),
        (1009, 100, ("kaiser", 6)),
        (65_536, None, "hann"),
    ],
)
def test_transforms_match_librosa(n_fft, hop, window):
    audio = np.random.default_rng(0).normal(size=(2, 200_003))
    spectrum = uwsep.stft(audio, n_fft, hop, window)
    assert_close(spectrum, librosa.stft(audio, n_fft=n_fft, hop_length=hop, window=window))
    expected = librosa.istft(spectrum, n_fft=n_fft, hop_length=hop, window=window)
    assert_close(uwsep.istft(spectrum, hop, window, n_fft=n_fft), expected)
    assert_close(uwsep.istft(spectrum, hop, window, 200_003, n_fft=n_fft), audio)


@pytest.mark.parametrize(
    ("dtype", "value"), [("i2", -16384), (">i2", -16384), ("i4", -(2**30)), ("u1", 64)]
)
def test_stft_scales_integer_samples_to_full_scale(dtype, value):
    spectrum = uwsep.stft(np.full(64, value, dtype), 16, window="boxcar")
    assert spectrum[0, 8] == pytest.approx(-0.5 * 16)


@pytest.mark.parametrize("hop", [64, 128, 192])
def test_istft_does_not_amplify_end_of_masked_signal(hop):
    rng, transform = np.random.default_rng(0), Transform(256, hop, "sqrt-hann")
    audio = rng.normal(size=10 * hop - 1)
    spectrum = transform.stft(audio)
    mask = rng.random(spectrum.shape) < 0.5
    tracks = transform.istft(spectrum, len(audio), [mask, ~mask])
    np.testing.assert_allclose(tracks.sum(0), audio, atol=1e-12)
    assert np.abs(tracks).max() < 5


def test_builtin_window_matches_scipy():
    audio = np.random.default_rng(0).normal(size=500)
    sqrt_hann = np.sqrt(signal.get_window("hann", 63))
    assert_close(uwsep.stft(audio, 63, window="sqrt-hann"), uwsep.stft(audio, 63, window=sqrt_hann))


def test_round_fft_size_returns_nearest_smooth_size():
    assert [round_fft_size(size) for size in (1, 128, 1411, 3072)] == [4, 128, 1440, 3072]


def test_round_up_fft_size_returns_next_size_and_multiple():
    assert [round_up_fft_size(size) for size in (0, 7, 64, 65, 81, 97)] == [1, 8, 64, 80, 96, 128]
    assert round_up_fft_size(65, multiple=32) == 96


SPECTRUM = np.ones((9, 5), complex)


@pytest.mark.parametrize(
    ("call", "expected_message"),
    [
        (lambda: uwsep.stft([]), "no samples"),
        (lambda: uwsep.stft([[1.0], [1.0, 2.0]]), "equal lengths"),
        (lambda: uwsep.stft("harbour.wav"), "array of numbers"),
        (lambda: uwsep.stft([1j]), "must be real"),
        (lambda: uwsep.stft([0, np.nan, 0]), r"NaN.*\[1\]"),
        (lambda: uwsep.stft([0] * 30 + [np.inf], 4, 16), "NaN or infinity"),
        (lambda: uwsep.stft(np.full(99, 3e38, np.float32), 16), "too large"),
        (lambda: uwsep.stft([1.0], 0), "n_fft"),
        (lambda: uwsep.stft([1.0], 2**40), "above the limit"),
        (lambda: uwsep.stft([1.0], 8, 2.5), "hop"),
        (lambda: uwsep.stft([1.0], window="han-ish"), "han-ish"),
        (lambda: uwsep.stft([1.0], 8, window=np.ones(7)), "8 samples"),
        (lambda: uwsep.istft(SPECTRUM.real), "must be complex"),
        (lambda: uwsep.istft(SPECTRUM[0]), "shape"),
        (lambda: uwsep.istft(SPECTRUM, 16), "can't be inverted"),
        (lambda: uwsep.istft(SPECTRUM, 17, "boxcar"), "can't be inverted"),
        (lambda: uwsep.istft(SPECTRUM, n_fft=32), "17 bins"),
        (lambda: uwsep.istft(SPECTRUM * np.nan), "spectrum contains NaN"),
        (lambda: uwsep.istft(SPECTRUM, masks=np.ones((2, 5, 9))), r"\(sources, 9, 5\)"),
        (lambda: uwsep.istft(SPECTRUM, masks=np.full((1, 9, 5), np.nan)), "masks contains NaN"),
    ],
)
def test_transforms_reject_invalid_arguments(call, expected_message):
    with pytest.raises(uwsep.InputError, match=expected_message):
        call()
