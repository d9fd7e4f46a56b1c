"""Clipping is found at any rail, and quantisation is not taken for it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from uwsep.dsp.transform import Transform
from uwsep.separation.methods.stems.clipping import find_clipped_frames

TRANSFORM, FRAME_COUNT = Transform(6144, 1536), 101
SAMPLE_COUNT = (FRAME_COUNT - 1) * TRANSFORM.hop


def generate_noise(seed, pole):
    samples = signal.lfilter([1], [1, -pole], np.random.default_rng(seed).normal(size=SAMPLE_COUNT))
    return (samples / samples.std()).astype(np.float32)


@given(
    seed=st.integers(0, 999),
    rail=st.floats(0.2, 1),
    gain=st.sampled_from([1e-4, 1, 300]),
    start_hop=st.integers(2, 80),
)
def test_exactly_the_frames_that_overlap_clipping_are_found(seed, rail, gain, start_hop):
    samples = generate_noise(seed, 0.5)
    span = slice(start_hop * TRANSFORM.hop, (start_hop + 10) * TRANSFORM.hop)
    clipped = samples.copy()
    clipped[span] = samples[span].clip(-rail, rail * 32767 / 32768)
    expected = np.abs(TRANSFORM.stft(clipped - samples)).max(axis=0) > 0
    np.testing.assert_array_equal(
        find_clipped_frames(gain * clipped, TRANSFORM, FRAME_COUNT), expected
    )


@pytest.mark.parametrize("pole", [0, 0.9, 0.999])
@pytest.mark.parametrize("rms_steps", [0, 10, 1000])
def test_quantised_noise_is_not_clipped(pole, rms_steps):
    samples = np.round(rms_steps * generate_noise(0, pole)) / 32768
    assert not find_clipped_frames(samples, TRANSFORM, FRAME_COUNT).any()


def test_input_shorter_than_a_hop_is_not_clipped():
    assert not find_clipped_frames(np.ones(5, np.float32), TRANSFORM, 1).any()
