import shutil

import numpy as np
import pytest
import soundfile

import uwsep
from uwsep.review.server import start_server

EVENT_COLUMNS = (
    *("Begin Time (s)", "End Time (s)", "Low Freq (Hz)", "High Freq (Hz)"),
    *("Annotation", "Score", "Confidence"),
)
EVENT_ROWS = [
    (2.0, 3.0, 250, 350, "source_1", 900, 0.95),
    (6.0, 7.0, 850, 950, "source_2", 700, 0.85),
    (10.0, 11.0, 250, 350, "source_1", 300, 0.45),
    (14.0, 15.0, 850, 950, "source_2", 100, 0.15),
]


@pytest.fixture(scope="session")
def write_events():
    """A function that replaces the events table in a directory."""

    def write_table(directory, rows, columns=EVENT_COLUMNS):
        lines = ("\t".join(map(str, row)) + "\n" for row in [columns, *rows])
        (directory / "events.txt").write_text("".join(lines), "utf-8")

    return write_table


@pytest.fixture(scope="session")
def recording_path(tmp_path_factory):
    """20 s on two channels, with a tone in each box of `EVENT_ROWS`."""
    time_s = np.arange(80_000) / 4000
    gates = [(abs(time_s % 8 - centre_s) < 0.5) & (time_s < 16) for centre_s in (2.5, 6.5)]
    tones = np.sin(2 * np.pi * np.outer([300, 900], time_s)) * gates
    noise = np.random.default_rng(0).normal(0, 1e-3, tones.shape)
    path = tmp_path_factory.mktemp("audio") / "sea_20240301_120000.wav"
    soundfile.write(path, (np.array([[0.5, 0.2], [0.1, 0.5]]) @ tones + noise).T, 4000)
    return path


@pytest.fixture(scope="session")
def separate_recording(recording_path):
    """A function that separates the recording with a method that needs no network."""

    def run_batch(output_directory, **options):
        options = {"method": "spatial", "n_sources": 2, "events": True} | options
        batch = uwsep.separate_files(
            recording_path, output_directory, show_progress=False, **options
        )
        return (batch.separated | batch.skipped)[recording_path]

    return run_batch


@pytest.fixture(scope="session")
def template_directory(tmp_path_factory, separate_recording, write_events):
    directory = separate_recording(tmp_path_factory.mktemp("results"))
    write_events(directory, EVENT_ROWS)
    return directory


@pytest.fixture
def results_directory(tmp_path, template_directory):
    """One recording's results, with the events of `EVENT_ROWS`."""
    return shutil.copytree(template_directory, tmp_path / "results" / template_directory.name)


@pytest.fixture
def server_url(results_directory):
    with start_server(results_directory.parent) as url:
        yield url
