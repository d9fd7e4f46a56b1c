import json
from contextlib import closing

import numpy as np
import pytest
import soundfile

from uwsep import InputError
from uwsep.annotations.raven import Box
from uwsep.annotations.results import read_results
from uwsep.review.excerpts import ExcerptReader

REGION = Box(9.0, 19.0, channel_index=1)


@pytest.fixture
def reader():
    with closing(ExcerptReader()) as excerpt_reader:
        yield excerpt_reader


def edit_metadata(directory, edit):
    metadata = json.loads((path := directory / "separation.json").read_text())
    edit(metadata)
    path.write_text(json.dumps(metadata))
    return read_results(directory).recordings[0]


@pytest.mark.parametrize(
    ("options", "stem"),
    [({"method": "stems", "n_sources": None, "channels": [1]}, "biological"), ({}, "source_2")],
)
def test_stem_separated_on_demand_matches_the_written_track(
    tmp_path, separate_recording, recording_path, reader, options, stem
):
    directory = separate_recording(tmp_path, start=1.0, **options)
    (recording,) = read_results(directory).recordings
    expected = soundfile.read(directory / f"{stem}.wav", dtype="float32")[0][32_000:72_000]
    mixture = soundfile.read(recording_path, dtype="float32")[0][36_000:76_000, 1]
    np.testing.assert_array_equal(reader.read_mixture(recording, REGION), mixture)
    np.testing.assert_array_equal(reader.read_stem(recording, REGION, stem), expected)
    (directory / f"{stem}.wav").unlink()
    difference = reader.read_stem(recording, REGION, stem) - expected
    # The two differ only where the batch crossfades its blocks.
    assert np.quantile(abs(difference), 0.75) < 1e-3 * expected.std()
    assert not reader.get_model_warning(recording, stem)


def test_substitute_model_is_reported(results_directory, reader):
    changes = {"method": "stems", "model_sha256": "0" * 64, "model_path": "moved.safetensors"}
    recording = edit_metadata(results_directory, lambda metadata: metadata.update(changes))
    assert "--model" in reader.get_model_warning(recording, "biological")


@pytest.mark.parametrize(
    ("key", "message"), [("path", "missing: use --recordings"), ("ends_sha256", "has changed")]
)
def test_missing_or_replaced_recording_is_reported(results_directory, reader, key, message):
    recording = edit_metadata(results_directory, lambda data: data["inputs"][0].update({key: "0"}))
    with pytest.raises(InputError, match=message):
        reader.read_mixture(recording, REGION)
