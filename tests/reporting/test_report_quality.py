import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from uwsep.audio.reading import open_recording
from uwsep.audio.recording import ArrayRecording
from uwsep.reporting.quality import count_calibration_tone_frames, find_dropouts, has_clipping

SAMPLE_RATE = 8000


def generate_noise(duration_s):
    return np.random.default_rng(0).normal(0, 0.01, duration_s * SAMPLE_RATE)


def add_tones(audio, frequencies_hz, duration_s):
    frequencies_hz = np.repeat(frequencies_hz, round(duration_s * SAMPLE_RATE))
    audio[: len(frequencies_hz)] += 0.3 * np.sin(2 * np.pi * frequencies_hz.cumsum() / SAMPLE_RATE)
    return audio


@given(st.integers(0, 7000), st.integers(2, 1000))
def test_dropout_of_at_least_50_ms_is_found_exactly(start, length):
    audio = generate_noise(1)
    audio[start : start + length] = 0
    expected = [[start, start + length]] if length >= 400 else []
    assert find_dropouts(audio, SAMPLE_RATE).tolist() == expected


def test_clipping_is_distinguished_from_loud_audio():
    noise = generate_noise(1)
    assert has_clipping(np.clip(50 * noise, -1, 32_767 / 32_768))
    assert has_clipping(np.clip(500 * noise, -0.995, 0.995))
    assert not has_clipping(500 * noise)
    assert not has_clipping(0.98 * noise / np.abs(noise).max())


@pytest.mark.parametrize(
    ("name", "frequencies_hz", "duration_s", "expected_s"),
    [
        ("5678.230304101500.wav", [3000, 2000, 500], 0.9, 3),
        ("renamed.wav", [0, 2000, 1000], 0.9, 3),
        ("renamed.wav", [3000, 2000, 500], 0.9, 0),
        ("5678.230304101500.wav", [1000], 10, 0),
        ("5678.230304101500.wav", [0, 1000], 2, 0),
        ("5678.230304101500.wav", np.linspace(400, 2000, 200), 0.01, 0),
    ],
)
def test_only_steady_leading_tones_are_calibration(name, frequencies_hz, duration_s, expected_s):
    audio = add_tones(generate_noise(10), frequencies_hz, duration_s)
    frame_count = count_calibration_tone_frames(ArrayRecording(audio, SAMPLE_RATE), name)
    assert frame_count == expected_s * SAMPLE_RATE


def test_real_ships_and_ambient_noise_have_no_calibration_tones(field_data):
    paths = [path for stem in ("ship", "ambient") for path in field_data.glob(f"*/{stem}/*.flac")]
    assert paths
    for path in paths:
        with open_recording(path) as recording:
            assert count_calibration_tone_frames(recording, "5678.230304101500.wav") == 0, path


def test_defects_are_flagged_and_do_not_bias_levels(tmp_path, write_recording, create_tables):
    audio = add_tones(generate_noise(300), [2000, 1000, 500], 0.9)
    audio[70 * SAMPLE_RATE : 100 * SAMPLE_RATE] = 0
    audio[120 * SAMPLE_RATE : 180 * SAMPLE_RATE] = 0
    audio[200 * SAMPLE_RATE] = 1
    write_recording("5678.230304101500.wav", audio, SAMPLE_RATE)
    create_tables()
    levels = pd.read_csv(tmp_path / "report/levels.csv")
    assert levels.effort_s.tolist() == [57, 30, 0, 60, 60]
    assert levels.quality_flag.tolist() == [3, 3, 4, 3, 1]
    np.testing.assert_allclose(levels.broadband, [-40, -40, np.nan, -40, -40], atol=0.15)
    assert pd.read_csv(tmp_path / "report/pulses.csv").file_offset_s.tolist() in ([], [200])
