from pathlib import Path

import pytest

import uwsep
from uwsep.support.csv_files import read_csv_rows

PATH = Path("table.csv")


@pytest.mark.parametrize("delimiter", ",;\t|")
def test_read_csv_rows_detects_delimiter_and_numbers_lines(delimiter):
    text = 'path; label ;split\n\n;;\na.wav;"two\nlines";\n'.replace(";", delimiter)
    assert read_csv_rows(text.splitlines(keepends=True), PATH, first_line_number=3) == [
        (3, ["path", "label", "split"]),
        (7, ["a.wav", "two\nlines", ""]),
    ]


def test_read_csv_rows_rejects_unclosed_quote_when_strict():
    with pytest.raises(uwsep.InputError, match=r"table\.csv is not valid CSV"):
        read_csv_rows(["path", '"a.wav'], PATH, strict=True)
