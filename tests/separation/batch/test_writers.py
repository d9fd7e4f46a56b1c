import csv
import os

import crowsetta
import pytest


@pytest.mark.skipif(os.name != "posix", reason="these file names are invalid on Windows")
@pytest.mark.parametrize("file_name", ['=SUM(1,2) [b]"q"\t$\\x$.wav', '"quoted.wav'])
def test_outputs_escape_input_file_name(write_recording, run_cli, tmp_path, file_name):
    write_recording(file_name)
    completed_process = run_cli(
        "separate", file_name, "--method=spatial", "--n-sources=2", "--levels", "--events", "--plot"
    )
    escaped_name = file_name.replace("\t", r"\t")
    [output_directory] = (tmp_path / "separated").iterdir()
    assert escaped_name.removesuffix(".wav") in completed_process.stdout
    with (output_directory / "levels.csv").open(encoding="utf-8", newline="") as file:
        assert {row["file"] for row in csv.DictReader(file)} == {f"'{escaped_name}"}
    selections = crowsetta.formats.bbox.Raven.from_file(output_directory / "events.txt").df
    assert set(selections["Begin File"]) == {f"'{escaped_name}"}
    assert (output_directory / "spectrograms.png").read_bytes().startswith(b"\x89PNG")
