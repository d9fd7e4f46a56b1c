import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from uwsep.dsp.spectra import StreamingSpectrum

SAMPLE_RATE = 8000


@given(st.integers(1, 40), st.integers(1, 300), st.integers(1, 100))
def test_streaming_spectrum_is_invariant_to_chunking_and_dc_offset(hop, length, chunk_length):
    audio = np.random.default_rng(0).normal(size=length)
    spectrum = StreamingSpectrum(hop, SAMPLE_RATE)
    chunk_starts = range(0, length, chunk_length)
    actual = np.vstack(
        [
            spectrum.push_samples(
                audio[start : start + chunk_length], is_last=start == chunk_starts[-1]
            )
            for start in chunk_starts
        ]
    )
    expected = StreamingSpectrum(hop, SAMPLE_RATE).push_samples(audio + 9, is_last=True)
    np.testing.assert_allclose(actual, expected, atol=1e-9)
    assert len(actual) == -(-length // hop)


@given(st.integers(0, 3999))
def test_streaming_spectrum_weights_all_samples_equally(impulse_index):
    impulse = np.eye(1, 4000, impulse_index)[0]
    spectra = StreamingSpectrum(1000, SAMPLE_RATE).push_samples(impulse, is_last=True)
    assert np.sum(np.abs(spectra) ** 2) * 1000 == pytest.approx(1, rel=3e-3)
