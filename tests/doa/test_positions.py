import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from uwsep import InputError
from uwsep.audio.recording import ArrayRecording, RecordingSelection
from uwsep.doa.positions import load_positions, read_positions


@pytest.mark.parametrize(
    "text",
    [
        "name,x,y,z,gain\nA,0.5,-1,2,9\nB,1.25,0,3,9\n",
        "\ufeffZ (m);X (m);Y (m)\r\n2;0,5;-1\r\n\r\n3;1,25;0\r\n;;\r\n",
        "Array of May\n\nx_m\ty_m\tz_m\n0.5\t−1\t2\n1.25\t0\t3",
        "# x,y,z\n5e-1, -1, 2\n1.25, 0, 3\n",
        "id,x,y,z\n#1,0.5,-1,2\n#2,1.25,0,3\n",
        "# surveyed\n0.5,-1,2\n1.25,0,3\n",
        "0,5;-1;2\n1,25;0;3\n",
        "0.5  -1 2\n1.25 0  3\n",
        "x,y,height\n0.5,-1,2\n1.25,0,3\n",
        "Easting,Northing,Elevation (m)\n0.5,-1,2\n1.25,0,3\n",
        "x,y,hydrophoneDepth_m\n0.5,-1,-2\n1.25,0,-3\n",
        "x,y,z,water depth,depth,x error\n0.5,-1,2,30,28,1\n1.25,0,3,31,28,2\n",
        "x (cm),y [cm],z in mm\n50,-100,2000\n125,0,3000\n",
        "x,y,z\ncm,cm,m\n50,-100,2\n125,0,3\n",
        "x,y,z,Unit\n50,-100,200,cm\n1250,0,3000,MM\n",
        "x,y,z,units\n50,-100,200,cm\n125,0,300\n",
        "x_m,y_m,z_m,unit\n0.5,-1,2,A\n1.25,0,3,B\n",
        "Positions (in metres)\nchannel,x,y,z\n2,1.25,0,3\n1,0.5,-1,2\n",
        "Ch #,x,y,z\nCH10,1.25,0,3\nCH9,0.5,-1,2\n",
        "x,y,z,array_channel,audio_file_channel\n1.25,0,3,1,0\n0.5,-1,2,0,0\n",
    ],
)
def test_read_positions_accepts_csv_dialects(tmp_path, text):
    (path := tmp_path / "array.csv").write_bytes(text.encode())
    np.testing.assert_allclose(read_positions(path), [[0.5, -1, 2], [1.25, 0, 3]])


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "named x, y and z"),
        ("lat,lon,depth\n1,2,3\n", "named x, y and z"),
        ("1,0.5,-1,2\n", "named x, y and z"),
        ("x (deg),y (deg),z\n1,2,3\n", "x and y in m, cm"),
        ("x (cm),y,z\n1,2,3\n", "only some coordinates"),
        ("x,y,Tiefe\n1,2,3\n2,2,4\n", "rename 'Tiefe'"),
        ("x,y,z (furlongs)\n1,2,3\n2,2,4\n", "rename 'z .furlongs.'"),
        ("x,y,height,depth\n1,2,3,4\n", "several columns for z"),
        ("x,y,z,unit\n1,2,3,cubits\n", "line 2: the unit is 'cubits'"),
        ("x (m),y (m),z (m),unit\n1,2,3,ft\n", "contradicts"),
        ("# units: ft\nx,y,z\n1,2,3\n", "line 1, mentions 'ft'"),
        ("x (mm);y (mm)\n1,250;0\n", "decimals or thousands"),
        ("channel,x,y\n1,0,0\n1,1,0\n2,2,0\n", "repeated or missing"),
        ("hydrophone,x,y\n2,0,0\n1,1,0\n", "not sorted by 'hydrophone'"),
        ("x,y,z\n1,2,3\n1,,3\n", "line 3: y is ''"),
        ("x,y,z\n0,5,1,2\n", "line 2, has 4 cells"),
    ],
)
def test_read_positions_raises_on_ambiguous_table(tmp_path, text, expected_message):
    (path := tmp_path / "array.csv").write_text(text)
    with pytest.raises(InputError, match=expected_message):
        read_positions(path)


@pytest.mark.parametrize("channel_numbers", [[4, 1, 3, 2], [4, 1, 3]])
def test_numbered_positions_follow_channel_selection(tmp_path, channel_numbers):
    path = tmp_path / "array.csv"
    path.write_text("channel,x,y\n" + "".join(f"{n},{n},0\n" for n in channel_numbers))
    selection = RecordingSelection(ArrayRecording(np.ones((4, 9)), 8000), [2, 3, 0], 0, None)
    assert load_positions(path, selection)[:, 0].tolist() == [3, 4, 1]


def test_read_positions_names_missing_file(tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv"):
        read_positions(tmp_path / "absent.csv")


@given(st.permutations(range(12)), st.sampled_from([("ft", 0.3048), ("in", 0.0254), ("m", 1)]))
def test_read_positions_is_invariant_to_row_order_and_unit(tmp_path_factory, order, unit):
    (unit_name, unit_m), expected = unit, np.random.default_rng(0).normal(size=(12, 3))
    rows = [f"{i + 1},{','.join(map(str, expected[i] / unit_m))},{unit_name}" for i in order]
    path = tmp_path_factory.getbasetemp() / "positions.csv"
    path.write_text("\n".join(["channel,x,y,altitude,unit", *rows]))
    np.testing.assert_allclose(read_positions(path), expected)
