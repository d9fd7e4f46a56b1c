import io

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from uwsep.review.rendering import compute_spectrogram, render_audible_wav, select_speed


@pytest.mark.parametrize(
    ("frequency_hz", "sample_rate", "expected_speed"),
    [(20, 250, 16), (1000, 8000, 1), (50_000, 192_000, 1 / 8)],
)
def test_faint_tone_is_made_audible(frequency_hz, sample_rate, expected_speed):
    time_s = np.arange(2 * sample_rate * expected_speed) / sample_rate
    samples = 0.3 + 1e-5 * np.sin(2 * np.pi * frequency_hz * time_s)
    speed = select_speed(0.9 * frequency_hz, 1.1 * frequency_hz)
    wav = render_audible_wav(samples, sample_rate, speed, 0, sample_rate / 2)
    audio, playback_rate = soundfile.read(io.BytesIO(wav))
    peak_hz = np.abs(np.fft.rfft(audio)).argmax() * playback_rate / len(audio)
    assert speed == expected_speed
    assert peak_hz == pytest.approx(frequency_hz * speed, abs=1)
    assert np.abs(audio).max() == pytest.approx(0.5, abs=1e-3)
    assert audio.std() > 0.3


@pytest.mark.parametrize("sample_rate", [2000, 48_000])
def test_tone_pulse_is_at_its_coordinates_in_the_image(sample_rate):
    time_s = np.arange(4 * sample_rate) / sample_rate
    samples = np.sin(2 * np.pi * 750 * time_s) * np.exp(-(((time_s - 1) / 0.05) ** 2))
    spectrogram = compute_spectrogram(samples, sample_rate, 1000)
    peak_db = spectrogram.levels_db.max()
    pixels = np.array(Image.open(io.BytesIO(spectrogram.encode_png(peak_db - 3, peak_db))))
    index = np.unravel_index(pixels.argmax(), pixels.shape)
    assert np.divide(index, pixels.shape) == pytest.approx([0.25, 0.25], abs=0.005)


@given(
    length=st.integers(1, 3000),
    high_hz=st.floats(1, 1e4),
    resolution=st.integers(-4, 4),
    amplitude=st.sampled_from([0, 1e-9, 1]),
    speed=st.sampled_from([0.25, 1, 64]),
)
def test_any_excerpt_renders(length, high_hz, resolution, amplitude, speed):
    samples = amplitude * np.random.default_rng(0).normal(size=length).astype(np.float32)
    spectrogram = compute_spectrogram(samples, 8000, high_hz, resolution)
    assert np.isfinite(spectrogram.levels_db).all()
    assert spectrogram.encode_png(*spectrogram.compute_colour_limits()).startswith(b"\x89PNG")
    audio, _ = soundfile.read(io.BytesIO(render_audible_wav(samples, 8000, speed, 0, high_hz)))
    assert np.abs(audio).max() <= 0.501
