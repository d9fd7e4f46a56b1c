import numpy as np
import pytest
import soundfile

import uwsep
from uwsep.audio.reading import open_recording


def write_numbered_files(directory, names):
    """Write one file per name. Its samples equal its one-based index in `names`."""
    paths = [directory / name for name in names]
    for index, path in enumerate(paths):
        path.parent.mkdir(exist_ok=True)
        soundfile.write(path, np.full(100, index + 1.0), 8000, "FLOAT")
    return paths


def read_first_frame(paths):
    with open_recording(paths) as recording:
        return recording.read(0, 1)[:, 0].tolist()


@pytest.mark.parametrize(
    "pattern",
    ["h{}.wav", "AMAR173.{}.20190920T163858Z.wav", "ch{}/a.wav", "20230304_101500.{}.wav"],
)
@pytest.mark.parametrize("sort_key", [str, lambda path: "".join(filter(str.isalnum, str(path)))])
def test_alphabetically_sorted_files_are_stacked_in_numeric_order(tmp_path, pattern, sort_key):
    paths = write_numbered_files(tmp_path, [pattern.format(number) for number in range(1, 13)])
    assert read_first_frame(sorted(paths, key=sort_key)) == list(range(1, 13))


def test_explicit_file_order_is_preserved(tmp_path):
    paths = write_numbered_files(tmp_path, ["1.wav", "2.wav", "10.wav"])
    assert read_first_frame([paths[1], paths[2], paths[0]]) == [2, 3, 1]


@pytest.mark.parametrize(
    ("names", "expected_offset_s"),
    [
        (["1001.230304101500.wav", "1002.230304101502.wav"], 2),
        (["a_20230304T101500.250Z.wav", "b_20230304T101500.750Z.wav"], 0.5),
        (["a_20230304T101500+1000.wav", "b_20230304T101500Z.wav"], 36000),
        (["untimed.wav", "a_20230304_101500.wav", "b_20230304T001501Z.wav"], 1),
    ],
)
def test_files_with_different_start_times_are_rejected(tmp_path, names, expected_offset_s):
    with pytest.raises(uwsep.InputError, match=f"start {expected_offset_s} s apart"):
        open_recording(write_numbered_files(tmp_path, names))


def test_equal_start_times_in_different_zones_are_accepted(tmp_path):
    names = ["a_20230304T101500+1000.wav", "b_20230304T001500Z.wav"]
    assert read_first_frame(write_numbered_files(tmp_path, names)) == [1, 2]
