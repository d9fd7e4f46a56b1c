import numpy as np
import pytest
import soundfile

import uwsep

SAMPLE_RATE = 4000
BANDS_HZ = {"hum": (100, 300), "ping": (700, 900), "whistle": (1400, 1700)}


def generate_band_noise(rng, low_hz, high_hz, length):
    spectrum = np.fft.rfft(rng.normal(size=length))
    frequencies_hz = np.fft.rfftfreq(length, 1 / SAMPLE_RATE)
    is_in_band = (frequencies_hz > low_hz) & (frequencies_hz < high_hz)
    noise = np.fft.irfft(spectrum * is_in_band, length)
    return (noise / np.abs(noise).max()).astype(np.float32)


def create_small_recipe():
    return {
        "task": "deep-clustering",
        "network": {"sample_rate": SAMPLE_RATE, "n_fft": 64, "hop": 32, "context_frames": 16}
        | {"layers": 1, "hidden": 16, "dimensions": 6, "hidden_dropout": 0.1},
        "data": {"seconds": 0.5, "labels": "energy", "pieces": 2, "noise_share": 0.3}
        | {"validation_mixtures": 2},
        "training": {"steps": 6, "batch_size": 4, "learning_rate": 0.02, "validations": 1},
        "machine": {"workers": 0, "threads": 1},
    }


@pytest.fixture
def recipe():
    return create_small_recipe()


@pytest.fixture(scope="session")
def generate_sources():
    """A function of `length` that returns one source of each kind, in disjoint bands."""
    rng = np.random.default_rng(1)
    return lambda length: np.stack(
        [generate_band_noise(rng, *band, length) for band in BANDS_HZ.values()]
    )


@pytest.fixture(scope="session")
def recordings_directory(tmp_path_factory):
    directory, rng = tmp_path_factory.mktemp("recordings"), np.random.default_rng(0)
    for kind, band in BANDS_HZ.items():
        (directory / kind).mkdir()
        for index in range(4):
            samples = generate_band_noise(rng, *band, SAMPLE_RATE)
            soundfile.write(directory / kind / f"{index}.wav", samples, SAMPLE_RATE)
    return directory


@pytest.fixture(scope="session")
def trained_model(recordings_directory, tmp_path_factory):
    """The path of a deep-clustering model that separates the three kinds of source."""
    return uwsep.train(
        create_small_recipe(),
        tmp_path_factory.mktemp("run"),
        data=recordings_directory,
        steps=150,
        show_progress=False,
    )
