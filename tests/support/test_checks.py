import numpy as np
import pytest

import uwsep
from uwsep.support.checks import validate_positions


def test_validate_positions_pads_missing_z_with_zero():
    assert validate_positions([[1, 2], [3, 4]]).tolist() == [[1, 2, 0], [3, 4, 0]]


@pytest.mark.parametrize(
    ("positions", "channel_count", "expected_message"),
    [
        (np.zeros(3), None, r"shape \(channels, 2 or 3\)"),
        (np.zeros((3, 4)), 4, "transpose"),
        (np.zeros((5, 3)), 4, "has 4 channels"),
        ([[0, np.nan]], None, "NaN"),
    ],
)
def test_validate_positions_rejects_invalid_input(positions, channel_count, expected_message):
    with pytest.raises(uwsep.InputError, match=expected_message):
        validate_positions(positions, channel_count=channel_count)
