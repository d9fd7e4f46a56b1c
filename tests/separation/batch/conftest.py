import numpy as np
import pytest
import soundfile


@pytest.fixture
def write_recording(tmp_path):
    """Return a function that writes two alternating tones, mixed to two channels with noise."""

    def write_file(name, duration_s=2.0, sample_rate=8000, seed=0):
        time_s = np.arange(int(duration_s * sample_rate)) / sample_rate
        envelopes = [time_s % 1 < 0.4, time_s % 1 > 0.6]
        tones = np.sin(2 * np.pi * np.outer([440, 1300], time_s)) * envelopes
        audio = np.array([[0.3, 0.1], [0.1, 0.3]]) @ tones
        audio += np.random.default_rng(seed).normal(0, 0.002, audio.shape)
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, audio.T, sample_rate)
        return path

    return write_file
