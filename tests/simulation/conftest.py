import numpy as np
import pytest
import soundfile


@pytest.fixture
def minimal_scenario():
    """A small scenario with no channel, as a dict."""
    return {
        "sample_rate": 4000,
        "samples": 200,
        "shard_size": 4,
        "sources": [{"kind": "lines", "rms": 10}, {"kind": "ship", "rms": 10}],
        "noise": {"snr_db": 20},
    }


@pytest.fixture
def write_clips(tmp_path):
    """Write noise to each named file under `recordings`, and return that directory."""
    root = tmp_path / "recordings"

    def write_files(*names, seconds=0.2, sample_rate=4000):
        for name in names:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            rng = np.random.default_rng(list(name.encode()))
            soundfile.write(
                root / name, rng.uniform(-0.5, 0.5, round(seconds * sample_rate)), sample_rate
            )
        return root

    return write_files
