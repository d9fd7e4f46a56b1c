import numpy as np
import pytest
import soundfile

import uwsep
from uwsep.reporting import assembly


@pytest.fixture
def write_recording(tmp_path):
    """A function that writes samples, or that many seconds of noise, under `recordings/`."""
    rng = np.random.default_rng(0)

    def write_file(name, audio, sample_rate=2000, rms=0.01):
        if np.isscalar(audio):
            audio = rng.normal(0, rms, round(audio * sample_rate)).astype(np.float32)
        (path := tmp_path / "recordings" / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, audio, sample_rate, "FLOAT" if path.suffix == ".wav" else "PCM_24")
        return audio

    return write_file


@pytest.fixture
def create_tables(tmp_path, monkeypatch):
    """A function that reports `recordings/` into `report/`. It skips drawing the page."""
    monkeypatch.setattr(assembly, "render_series_page", lambda *_: "page")

    def create_report(paths="recordings", **options):
        options = {"separation": False, "show_progress": False} | options
        return uwsep.create_report(tmp_path / paths, tmp_path / "report", **options)

    return create_report
