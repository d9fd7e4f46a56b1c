import math

import pytest

from uwsep import InputError
from uwsep.annotations.raven import Box, read_raven_table

HEADER = "Selection|View|Channel|Begin Time (s)|End Time (s)|Low Freq (Hz)|High Freq (Hz)"


@pytest.fixture
def read_lines(tmp_path):
    def read_lines(*lines, delimiter="\t", **options):
        path = tmp_path / "table.txt"
        path.write_text("\r\n".join(lines).replace("|", delimiter), "utf-8-sig", newline="")
        return read_raven_table(path, **options)

    return read_lines


def test_views_of_a_selection_are_merged_and_channels_are_not(read_lines):
    selections = read_lines(
        f"{HEADER}|Peak Freq (Hz)|Max Amp (U)|Species",
        "1|Waveform 1|1|1.5|2.5|0.0|1000.0||912|NARW",
        "1|Spectrogram 1|1|1.5|2.5|80.0|200.0|125.0||NARW",
        "1|Waveform 1|2|1.5|2.5|80.0|200.0||700|NARW",
        "1|Spectrogram 1|2|1.5|2.5|80.0|200.0|125.0||NARW",
    )
    assert [s.box for s in selections] == [Box(1.5, 2.5, 80, 200, index) for index in (0, 1)]
    assert (selections[0].cells["Peak Freq (Hz)"], selections[0].cells["Max Amp (U)"]) == (
        "125.0",
        "912",
    )
    assert selections[0].label == "NARW"


def test_times_in_a_file_sequence_count_from_each_file(read_lines):
    first, second = read_lines(
        f"{HEADER}|Begin Path|File Offset (s)",
        r"1|Spectrogram 1|1|5|6|80|200|L:\site\a.wav|5",
        r"2|Spectrogram 1|1|607.25|608.5|80|200|L:\site\b.wav|7.25",
    )
    assert (first.file_name, second.file_name, second.file_start_s) == ("a.wav", "b.wav", 600)
    assert second.box == Box(7.25, 8.5, 80, 200)


def test_several_files_without_offsets_are_read_only_if_unambiguous(read_lines):
    lines = f"{HEADER}|Begin File", "1|S|1|5|6|0|9|a.wav", "2|S|1|607|608|0|9|b.wav"
    with pytest.raises(InputError, match="File Offset"):
        read_lines(*lines)
    assert read_lines(*lines, "3|S|1|2|3|0|9|b.wav")[2].box.begin_s == 2


@pytest.mark.parametrize("delimiter", ["\t", ";"])
def test_decimal_commas_title_rows_and_header_spelling(read_lines, delimiter):
    (selection,) = read_lines(
        "Site 4", "", "begin time (s)| END TIME (S) |label", "1,25|2,5|a, b", delimiter=delimiter
    )
    assert (selection.box, selection.label) == (Box(1.25, 2.5, 0, math.inf), "a, b")


@pytest.mark.parametrize(
    ("cell", "expected"),
    [('"up" call', '"up" call'), ('"up', '"up'), ('"a ""b"""', 'a "b"'), ("'=1", "=1")],
)
def test_quotes_in_labels(read_lines, cell, expected):
    selections = read_lines(f"{HEADER}|Annotation", f"1|S|1|1|2|0|9|{cell}", "2|S|1|3|4|0|9|x")
    assert [selection.label for selection in selections] == [expected, "x"]


def test_label_column_is_the_first_with_values_unless_given(read_lines):
    lines = f"{HEADER}|Annotation|Species|Unit", "1|S|1|1|2|0|9||Mn|A"
    assert read_lines(*lines)[0].label == "Mn"
    assert read_lines(*lines, label_column="unit")[0].label == "A"
    with pytest.raises(InputError, match="no column 'Kind'"):
        read_lines(*lines, label_column="Kind")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1|S|1|2|1|0|9", "reversed"),
        ("1|S|1|1|2|9|3", "reversed"),
        ("1|S|0|1|2|0|9", "counted from 1"),
        ("1|S|1|nan|2|0|9", "not a number"),
        ("1|S|1||2|0|9", "empty"),
        ("1|S|1|1.5|2.5|0|1,200", "thousands"),
        ("1|S|1|1|2|0|9|extra", "8 cells"),
    ],
)
def test_invalid_rows_name_the_line(read_lines, row, message):
    with pytest.raises(InputError, match=f"line 2.*{message}"):
        read_lines(HEADER, row)
