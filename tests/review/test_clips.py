import csv

import numpy as np
import pytest
import soundfile
from PIL import Image

import uwsep
from uwsep.annotations.results import read_results
from uwsep.review.session import ReviewSession


def test_accepted_events_export_as_exact_clips(results_directory, recording_path, tmp_path):
    session, output_directory = ReviewSession(read_results(results_directory)), tmp_path / "clips"
    with pytest.raises(uwsep.InputError, match="nothing to export"):
        uwsep.export_clips(results_directory, output_directory)
    labels = ["=up/../$call", "_up_.._$call", ""]
    for event_id, label in enumerate(labels):
        session.set_verdict(event_id, "accepted", label)
    session.set_verdict(3, "rejected")
    paths = uwsep.export_clips(results_directory, output_directory, show_progress=False)

    assert [path.parent.name for path in paths] == ["_up_..__call", "_up_..__call_2", "source_1"]
    rows = list(csv.DictReader((output_directory / "clips.csv").read_text().splitlines()))
    assert [row["label"] for row in rows] == ["'=up/../$call", "_up_.._$call", "source_1"]
    recording = soundfile.read(recording_path)[0][:, 0]
    for row, path in zip(rows, paths, strict=True):
        start = round(float(row["clip_start_s"]) * 4000)
        assert (output_directory / row["clip"], start) == (path, (float(row["begin_s"]) - 1) * 4000)
        np.testing.assert_array_equal(soundfile.read(path)[0], recording[start : start + 12_000])
        with Image.open(path.with_suffix(".png")) as image:
            assert image.size == (800, 500)
    with pytest.raises(uwsep.InputError, match="not empty"):
        uwsep.export_clips(results_directory, output_directory)
