import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from uwsep.dsp.cross_power import sum_cross_power
from uwsep.reference import cross_power


@given(st.integers(2, 300), st.integers(1, 300), st.integers(0, 3000), st.integers(1, 3))
@example(48_000, 24_000, 96_001, 3)  # frame pairs: an odd count, and every radix but 2
@example(512, 100, 500, 2)  # frame pairs, in the cache
@example(2000, 1000, 0, 1)  # frame pairs, with an overlapping tile
@example(11_025, 5513, 100_000, 2)  # an odd size, with a partial tile
def test_kernel_matches_reference(n_fft, hop, extra_length, signal_count):
    signals = np.random.default_rng(0).standard_normal((signal_count, n_fft + extra_length), "f4")
    window = np.hamming(n_fft)
    expected = cross_power.sum_cross_power(signals, window, hop)
    actual = sum_cross_power(signals, window, hop)
    np.testing.assert_allclose(actual, expected, atol=1e-5 * expected.max())


@pytest.mark.parametrize("length", [0, 63])
def test_signal_shorter_than_frame_gives_zeros(length):
    assert not sum_cross_power(np.ones((2, length)), np.ones(64), 32).any()
