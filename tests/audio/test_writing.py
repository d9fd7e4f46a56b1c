import numpy as np
import pytest
import soundfile
import soxr
from hypothesis import given
from hypothesis import strategies as st

import uwsep
from uwsep.audio import writing
from uwsep.audio.resampling import resample_blocks

NOISE = np.random.default_rng(0).normal(size=(2, 5000))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_write_audio_preserves_wav_samples_exactly(tmp_path, dtype):
    writing.write_audio(tmp_path / "x.wav", audio := (300 * NOISE).astype(dtype), 8000)
    np.testing.assert_array_equal(
        soundfile.read(tmp_path / "x.wav", dtype=dtype.__name__)[0].T, audio
    )


def test_write_audio_uses_rf64_above_wav_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "MAX_WAV_BYTES", NOISE.nbytes - 1)
    writing.write_audio(tmp_path / "x.wav", NOISE, 8000)
    info = soundfile.info(tmp_path / "x.wav")
    assert (info.format, info.frames) == ("RF64", 5000)


def test_write_audio_quantises_flac_to_24_bits_and_rejects_clipping(tmp_path):
    writing.write_audio(path := tmp_path / "x.flac", audio := NOISE / np.abs(NOISE).max(), 8000)
    with pytest.raises(uwsep.InputError, match="would clip"):
        writing.write_audio(path, audio * 1.01, 8000)
    np.testing.assert_allclose(soundfile.read(path)[0].T, audio, atol=2**-23, rtol=0)
    assert list(tmp_path.iterdir()) == [path]


def test_write_audio_rejects_sample_rate_unsupported_by_flac(tmp_path):
    with pytest.raises(uwsep.InputError, match="78,125 Hz"):
        writing.write_audio(tmp_path / "x.flac", NOISE / 9, 78_125)


@given(st.integers(1, 6000), st.sampled_from([250, 8000, 44_100, 96_000]))
def test_resample_blocks_matches_single_pass(block_length, sample_rate):
    blocks = np.split(NOISE, range(block_length, 5000, block_length), axis=1)
    actual = np.hstack(list(resample_blocks(blocks, 16_000, sample_rate)))
    np.testing.assert_allclose(actual, soxr.resample(NOISE.T, 16_000, sample_rate).T, atol=1e-5)
