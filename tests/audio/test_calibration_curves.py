import numpy as np
import pytest

from uwsep import InputError
from uwsep.audio.calibration_curves import load_calibration_curve


@pytest.fixture
def load_text(tmp_path):
    def load_curve(text, peak_volts=None, has_full_scale_db=False):
        (path := tmp_path / "curve.csv").write_text(text, encoding="utf-8")
        return load_calibration_curve(path, peak_volts, has_full_scale_db=has_full_scale_db)

    return load_curve


@pytest.mark.parametrize(
    "text",
    [
        "frequency_hz,sensitivity_db\n100,-177.9\n2000,-179.9\n",
        "100,-177.9\n2000,-179.9",
        "\ufeffNo. 5678\r\n\r\nFreq (Hz);Sens (dB re 1 V/µPa)\r\n100;−177,9\r\n2000;−179,9\r\n",
        "Frequency [kHz]\tdB\n2\t-179.9\n0.1\t-177.9\n",
        "# kHz   dB\n0.1   -177.9\n2   -179.9\n",
        ",sensitivity,phase,frequency\n0,-177.9,3,100\n1,-179.9,4,2000\n",
    ],
)
def test_sensitivity_is_interpolated_and_held_flat(load_text, text):
    offsets_db = load_text(text, peak_volts=3).get_offsets_db([0, 100, 1050, 2000, 9000])
    np.testing.assert_allclose(offsets_db, [187.44, 187.44, 188.44, 189.44, 189.44], atol=0.01)


def test_full_scale_and_relative_curves(load_text):
    assert load_text("10,176\n20,170").offsets_db == (176, 170)
    assert load_text("10,-6\n20,1", has_full_scale_db=True).offsets_db == (6, -1)


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        ("10,-177", {}, "needs peak_volts"),
        ("10,-177", {"has_full_scale_db": True}, "omit full_scale_db, and give peak_volts"),
        ("10,-177", {"peak_volts": -1}, "peak_volts must be a positive"),
        ("10,177", {"peak_volts": 1}, "omit peak_volts"),
        ("10,-3", {}, "needs full_scale_db"),
        ("10,177\n20,-177", {}, "from -177 to 177 dB"),
        ("10,177\n10,178", {}, "several levels at 10 Hz"),
        ("10,177\n20,n/a", {}, "line 2: 'n/a' is not a number"),
        ("kHz,dB\n10,n/a\n20,177", {}, "line 2: 'n/a' is not a number"),
        ("1.000;178\n2.000;179", {}, "line 1: the frequency '1.000' is ambiguous"),
        ("1,10,177", {}, "has 3 numbers"),
        ("500;177\n1,000;178\n2,000;179", {}, "line 2: the frequency '1,000' is ambiguous"),
        ("", {}, "must have a column of frequency"),
    ],
)
def test_invalid_or_ambiguous_curve_is_rejected(load_text, text, arguments, message):
    with pytest.raises(InputError, match=message):
        load_text(text, **arguments)
