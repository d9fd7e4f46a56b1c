from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import uwsep
from uwsep.adaptation.annotations import Annotation, AudioSource, read_annotations
from uwsep.adaptation.examples import assign_labels, split_examples
from uwsep.annotations.raven import Box
from uwsep.audio.writing import write_audio

HEADER = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh Freq (Hz)"
SOURCE = AudioSource((Path("a.wav"),), 1000, 1000, 2)


def write_files(directory, tables, audio_names=("a.wav",)):
    for name in audio_names:
        write_audio(directory / name, np.zeros(10_000), 1000)
    for name, lines in tables.items():
        (directory / name).write_text("\r\n".join(lines), newline="")


def describe_annotations(directory, *, partial=False):
    return [
        (
            x.source.paths[0].relative_to(directory).as_posix(),
            x.role,
            x.label,
            x.box.begin_s,
            x.box.end_s,
        )
        for x in read_annotations(directory, None, None, partial=partial)
    ]


def test_table_of_several_files_is_matched_by_begin_path(tmp_path):
    lines = [f"{HEADER}\tBegin Path\tFile Offset (s)\tSpecies\tNotes"]
    for view in ("Waveform 1", "Spectrogram 1"):
        lines.append(f"1\t{view}\t1\t2\t3\t50\t90\tD:\\May\\a.wav\t2\tcod\tfaint")
        lines.append(f"2\t{view}\t1\t19\t21\t50\t900\tD:\\June\\A.WAV\t9\t\t")
    write_files(tmp_path, {"all.txt": lines, "notes.txt": ["Calm."]}, ["may/a.wav", "june/a.wav"])
    assert describe_annotations(tmp_path) == [
        ("may/a.wav", "call", "cod", 2, 3),
        ("may/a.wav", "background", "", 0, 3),
        ("june/a.wav", "unknown", "", 9, 10),
        ("june/a.wav", "background", "", 0, 10),
    ]


def test_tables_are_matched_by_name_and_an_empty_one_is_background(tmp_path):
    tables = {
        "a.1.Table.1.selections.txt": [HEADER, "1\tSpectrogram 1\t1\t2\t3\t50\t90"],
        "a.wav.selections.txt": [HEADER],
    }
    write_files(tmp_path, tables, ["a.wav", "a.1.wav", "unmarked.wav"])
    assert describe_annotations(tmp_path, partial=True) == [("a.1.wav", "call", "call", 2, 3)]
    assert ("a.wav", "background", "", 0, 10) in describe_annotations(tmp_path)


@pytest.mark.parametrize(
    ("name", "row", "message"),
    [
        ("a.txt", "1\t\t1\t12\t13\t50\t90", "line 2: the box begins at 12 s, but a.wav lasts 10 s"),
        ("a.txt", "1\t\t2\t2\t3\t50\t90", "on channel 2, but a.wav has 1"),
        ("a.txt", "1\t\t1\t2\t3\t600\t900", "nothing above 500 Hz"),
        ("b.txt", "1\t\t1\t2\t3\t50\t90", "no audio file has its name"),
    ],
)
def test_table_that_does_not_fit_its_audio_raises(tmp_path, name, row, message):
    write_files(tmp_path, {name: [HEADER, row]})
    with pytest.raises(uwsep.InputError, match=message):
        describe_annotations(tmp_path)


def test_labels_ignore_case_and_unlabelled_calls_among_them_are_unknown():
    entries = [("Cod", "")] * 3 + [("cod", "")] * 2 + [("", "biological")] * 5 + [("", "sonar")] * 5
    calls = [Annotation(SOURCE, Box(0, 1), "call", *entry) for entry in entries]
    result = assign_labels(calls, ["sonar", "biological"], "biological")
    assert {(x.role, x.label, x.stem) for x in result} == {
        ("call", "Cod", "biological"),
        ("unknown", "", "biological"),
        ("call", "sonar", "sonar"),
    }


def test_labels_ignore_spacing_and_unicode_forms():
    labels = ["Grönland whale", "Gro\u0308nland whale", "grönland\xa0whale.", "Grönland  whale"] * 2
    calls = [Annotation(SOURCE, Box(0, 1), "call", label) for label in labels]
    assert {x.label for x in assign_labels(calls, ["biological"], "biological")} == {labels[0]}


@given(st.lists(st.integers(0, 900), min_size=5, max_size=60, unique=True), st.integers(0, 99))
def test_held_out_examples_overlap_no_training_example_on_any_channel(times_s, seed):
    annotations = [Annotation(SOURCE, Box(0, 1000), "background")] + [
        Annotation(SOURCE, Box(time_s, time_s + 1, 0, 99, channel_index), "call", "cod")
        for time_s in times_s
        for channel_index in range(2)
    ]
    training, held_out = split_examples(annotations, np.random.default_rng(seed))
    assert {x.role for x in held_out} == {x.role for x in training} == {"call", "background"}
    for first in held_out:
        assert all(
            x.box.end_s <= first.box.begin_s or x.box.begin_s >= first.box.end_s for x in training
        )
