import shutil
from dataclasses import replace

import crowsetta
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

import uwsep
from uwsep.annotations.raven import Box
from uwsep.annotations.results import read_results
from uwsep.annotations.verdicts import (
    Verdict,
    read_verdicts,
    write_verdicts_table,
)

DEPLOYMENT_TABLE = (
    "Begin Time (s)\tEnd Time (s)\tAnnotation\tConfidence\tLabel\tBegin Path\tFile Offset (s)\n"
    "1\t2\tbiological\t0.9\tupcall\t/absent/a/0001.wav\t1\n"
    "63\t64\tsonar\t0.5\t\t/absent/b/0001.wav\t3\n"
)


def separate_tones(directory, seed=0):
    """Separate two gated tones with a method that needs no network."""
    time_s = np.arange(16_000) / 4000
    tones = np.sin(2 * np.pi * np.outer([300, 900], time_s)) * [time_s < 1, time_s > 3]
    noise = np.random.default_rng(seed).normal(0, 1e-3, tones.shape)
    (directory / "audio").mkdir(exist_ok=True)
    mixture = np.array([[0.5, 0.2], [0.1, 0.5]]) @ tones + noise
    soundfile.write(directory / "audio/sea.wav", mixture.T, 4000)
    options = {"method": "spatial", "n_sources": 2, "events": True, "show_progress": False}
    uwsep.separate_files(directory / "audio", directory / "out", **options)
    return read_results(directory / "out")


def write_verdict(results):
    event = results.events[0]
    recording_hash = event.recording.content_hash
    verdict = Verdict(event.recording, event.box, "accepted", "tone", recording_hash=recording_hash)
    write_verdicts_table(event.recording.directory / "verdicts.txt", [verdict])
    return verdict


def test_retyped_stem_matches_the_events(tmp_path):
    results = separate_tones(tmp_path)
    event = results.events[0]
    stems = [event.stem.upper(), f"{event.stem}.", "Absent"]
    verdicts = [Verdict(event.recording, event.box, "rejected", stem=stem) for stem in stems]
    write_verdicts_table(event.recording.directory / "verdicts.txt", verdicts)
    assert [x.stem for x in read_verdicts(results)] == [event.stem, event.stem, "Absent"]


def test_verdicts_follow_a_moved_recording(tmp_path):
    verdict = write_verdict(separate_tones(tmp_path))
    shutil.move(tmp_path / "audio", tmp_path / "moved")
    (stored,) = read_verdicts(read_results(tmp_path / "out", recordings=tmp_path / "moved"))
    assert stored.recording.paths == (tmp_path / "moved/sea.wav",)
    assert replace(stored, recording=verdict.recording) == verdict


def test_verdicts_on_replaced_audio_are_kept_but_ignored(tmp_path):
    write_verdict(separate_tones(tmp_path))
    results = separate_tones(tmp_path, seed=1)
    with pytest.warns(UserWarning, match="1 verdicts .* are ignored"):
        assert read_verdicts(results) == []
    assert "tone" in (tmp_path / "out/sea/verdicts.txt").read_text()


def test_deployment_table_has_one_recording_per_path(tmp_path):
    (tmp_path / "events.txt").write_text(DEPLOYMENT_TABLE)
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "0001.wav").touch()
    first, second = read_results(tmp_path, recordings=tmp_path).events
    assert (first.stem, first.label, first.confidence) == ("biological", "upcall", 0.9)
    assert (second.box.begin_s, second.recording.sequence_start_s) == (3, 60)
    assert second.recording.paths == (tmp_path / "b/0001.wav",)


@given(
    label=st.text("ab =+-@\"'é,;<>", max_size=6).map(str.strip).filter(lambda s: s[:1] != "'"),
    begin_ms=st.integers(0, 10**8),
    decision=st.sampled_from(["accepted", "rejected", "complete"]),
    is_drawn=st.booleans(),
)
def test_verdicts_round_trip(tmp_path_factory, label, begin_ms, decision, is_drawn):
    directory = tmp_path_factory.mktemp("results")
    (directory / "events.txt").write_text(DEPLOYMENT_TABLE)
    results = read_results(directory)
    box = Box(begin_ms / 1000, (begin_ms + 250) / 1000, 10.5, 200, 1)
    verdict = Verdict(results.recordings[1], box, decision, label, "sonar", is_drawn, 61.5, 0.25)
    write_verdicts_table(directory / "verdicts.txt", [verdict])
    assert read_verdicts(results) == [verdict]


def test_verdicts_table_opens_in_crowsetta(tmp_path):
    verdict = write_verdict(separate_tones(tmp_path))
    table = crowsetta.formats.bbox.Raven.from_file(tmp_path / "out/sea/verdicts.txt", "Label")
    (box,) = table.to_bbox()
    assert (box.onset, box.offset, box.label) == (verdict.box.begin_s, verdict.box.end_s, "tone")
