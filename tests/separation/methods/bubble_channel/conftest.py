"""Fixtures for the methods that separate through a bubble channel."""

import numpy as np
import pytest

import uwsep

SAMPLE_RATE, DISTANCES_M = 4000, [8000, 10_000]


def create_scenario():
    """Two line spectra whose phases are random in each example."""
    return {
        "sample_rate": SAMPLE_RATE,
        "samples": 250,
        "sources": [
            {"kind": "lines", "name": name, "fundamental": frequency_hz, "harmonics": 3, "rms": 100}
            for name, frequency_hz in {"ferry": 110, "tug": 170}.items()
        ],
        "mixing": {"matrix": [[0.45, 0.13], [0.21, 0.43]]},
        "channel": {"distances": DISTANCES_M, "solver": "spectral", "accuracy_db": 45},
        "noise": {"snr_db": 40},
    }


@pytest.fixture(scope="session")
def dataset_directory(tmp_path_factory):
    return uwsep.simulate(create_scenario(), tmp_path_factory.mktemp("data"), count=40).path


@pytest.fixture(scope="session")
def train_model(dataset_directory, tmp_path_factory):
    """Return a function that trains a task with the given [network] keys, and returns its path."""

    def run_training(task, steps=1, learning_rate=1e-9, data=dataset_directory, **network):
        training = {"steps": steps, "learning_rate": learning_rate, "validations": 1}
        recipe = {"task": task, "network": network, "training": training}
        recipe["machine"] = {"threads": 1, "precision": "float32"}
        return uwsep.train(recipe, tmp_path_factory.mktemp("run"), data=data, show_progress=False)

    return run_training


@pytest.fixture(scope="session")
def physics_model(train_model):
    return train_model("physics", taps=21)


@pytest.fixture(scope="session")
def bubbly_scene():
    """Return two 5 s Gaussian sources that differ only in spectrum, and their received mixture."""
    rng, frequency_hz = np.random.default_rng(0), np.fft.rfftfreq(20_000, 1 / SAMPLE_RATE)
    spectral_envelopes = np.exp(-(((frequency_hz - [[150], [330]]) / 90) ** 2))
    sources = np.fft.irfft(np.fft.rfft(rng.standard_normal((2, 20_000))) * spectral_envelopes)
    sources *= 80 / sources.std(axis=1, keepdims=True)
    mixture = uwsep.propagate(
        [[0.45, 0.13], [0.21, 0.43]] @ sources, SAMPLE_RATE, DISTANCES_M, accuracy_db=45
    )
    return sources, (mixture + 0.2 * rng.standard_normal(mixture.shape)).astype(np.float32)
