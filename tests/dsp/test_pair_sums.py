import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from uwsep.dsp.pair_sums import compute_pair_sums
from uwsep.reference import pair_sums as reference


@given(
    st.integers(1, 40) | st.sampled_from([65_536, 140_001]),
    st.sampled_from("fd"),
    st.sampled_from("CF"),
    st.sampled_from([1, 3]),
)
def test_pair_sums_match_reference(sample_count, dtype, order, estimate_count):
    noise = np.random.default_rng(sample_count).normal(0.3, 1, (3 + estimate_count, sample_count))
    pair = [np.asarray(x, dtype, order) for x in (noise[:3], noise[3:])]
    expected = reference.compute_pair_sums(*np.broadcast_arrays(*pair))
    np.testing.assert_allclose(compute_pair_sums(*pair), expected, rtol=1e-10, atol=1e-10)


def test_pair_sums_preserve_small_scaled_error():
    tone, error_tone = np.sin(2 * np.pi * np.outer([5, 9], np.arange(1000)) / 1000)
    np.testing.assert_allclose(
        compute_pair_sums(tone, 2 * tone + 1e-11 * error_tone).scaled_error_energy,
        500e-22,
        rtol=1e-3,
    )
