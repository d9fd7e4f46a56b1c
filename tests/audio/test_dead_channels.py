import numpy as np
import pytest

from uwsep.audio.dead_channels import detect_active_channels, report_dead_channels
from uwsep.audio.recording import ArrayRecording


@pytest.mark.parametrize(
    ("gains", "expected"),
    [([0.005, 1, 1], [1, 2]), ([0, 0, 1], [2]), ([1, 0.02, 0.005, 1], [0, 1, 3])],
)
def test_dead_channels_are_excluded_with_warning(gains, expected):
    audio = np.random.default_rng(0).normal(size=(len(gains), 1000)) * np.c_[gains]
    with pytest.warns(UserWarning, match="excluded dead channel"):
        actual = report_dead_channels(ArrayRecording(audio, 8000), detect_active_channels([audio]))
    assert actual.tolist() == expected
