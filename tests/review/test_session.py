import errno
from concurrent.futures import ThreadPoolExecutor

import pytest

from uwsep import InputError
from uwsep.annotations.raven import Box
from uwsep.annotations.results import read_results
from uwsep.review import session as session_module
from uwsep.review.session import ReviewSession


def open_session(directory):
    return ReviewSession(read_results(directory))


def get_decisions(session):
    return {event_id: (v.decision, v.label) for event_id, v in session.verdicts.items()}


def test_verdicts_boxes_and_completion_are_restored(results_directory):
    session = open_session(results_directory)
    (recording,) = session.results.recordings
    session.set_verdict(0, "accepted", "upcall")
    session.set_verdict(0, "accepted")
    session.set_verdict(1, "rejected")
    # A drawn box that overlaps event 2 is not a verdict on it.
    session.add_drawn_box(recording, Box(10.1, 11, 250, 350), "source_1")
    session.set_complete(recording, [Box(0, 20, 0, 2000)])
    restored = open_session(results_directory)
    expected = {0: ("accepted", "upcall"), 1: ("rejected", ""), 4: ("accepted", "")}
    assert get_decisions(restored) == expected
    assert restored.verdicts[4].is_drawn
    assert restored.is_complete(restored.results.recordings[0])


def test_verdicts_survive_a_rerun_with_other_options(results_directory, separate_recording):
    open_session(results_directory).set_verdict(0, "accepted", "upcall")
    expected_text = (results_directory / "verdicts.txt").read_text()
    assert separate_recording(results_directory.parent, seed=1) == results_directory
    assert (results_directory / "verdicts.txt").read_text() == expected_text
    assert list(get_decisions(open_session(results_directory.parent)).values()) == [
        ("accepted", "upcall")
    ]


def test_verdicts_follow_events_that_shift_and_outlive_the_others(results_directory, write_events):
    session = open_session(results_directory)
    for event_id, label in enumerate("abc"):
        session.set_verdict(event_id, "accepted", label)
    rows = [
        (0.5, 1.0, 250, 350, "source_1", 1, 0.5),
        (6.1, 7.2, 800, 950, "source_2", 1, 0.5),
        (2.0, 3.0, 1500, 1600, "source_1", 1, 0.5),
        (10.0, 11.0, 250, 350, "source_2", 1, 0.5),
    ]
    write_events(results_directory, rows)
    open_session(results_directory).set_verdict(0, "rejected")
    labels = {key: v.label for key, v in open_session(results_directory).verdicts.items()}
    assert labels == {0: "", 1: "b", 4: "a", 5: "c"}


def test_concurrent_sessions_lose_no_verdict(results_directory, write_events):
    write_events(results_directory, [(i, i + 0.5, 0, 99, "source_1", 1, 0.5) for i in range(12)])

    def accept_events(first_id):
        session = open_session(results_directory)
        for event_id in range(first_id, 12, 2):
            session.set_verdict(event_id, "accepted")

    with ThreadPoolExecutor(2) as executor:
        list(executor.map(accept_events, (0, 1)))
    assert sorted(open_session(results_directory).verdicts) == list(range(12))


def test_undo_restores_the_previous_verdict_unless_another_session_changed_it(results_directory):
    session = open_session(results_directory)
    first_change = session.set_verdict(0, "accepted", "a")
    session.undo_change(session.set_verdict(0, "rejected"))
    assert get_decisions(open_session(results_directory)) == {0: ("accepted", "a")}
    open_session(results_directory).set_verdict(0, "accepted", "b")
    with pytest.raises(InputError, match="changed in another tab"):
        session.undo_change(first_change)
    assert get_decisions(session) == {0: ("accepted", "b")}


def test_columns_added_in_raven_are_kept(results_directory):
    session, path = open_session(results_directory), results_directory / "verdicts.txt"
    session.set_verdict(0, "accepted")
    header, row = path.read_text().splitlines()
    path.write_text(f"{header}\tNotes\tPeak (dB)\n{row}\tfaint\t-61.5\n")
    session.set_verdict(1, "rejected")
    session.set_verdict(0, "rejected")
    header, row, _ = path.read_text().splitlines()
    assert (header.split("\t")[-2:], row.split("\t")[-2:]) == (
        ["Notes", "Peak (dB)"],
        ["faint", "-61.5"],
    )


def test_unreadable_table_is_never_overwritten(results_directory):
    session, path = open_session(results_directory), results_directory / "verdicts.txt"
    path.write_text("my own notes")
    with pytest.raises(InputError, match="not a Raven selection table"):
        session.set_verdict(0, "accepted")
    assert path.read_text() == "my own notes"


def test_failed_write_leaves_the_saved_state(results_directory, monkeypatch):
    def fail_write(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    session = open_session(results_directory)
    session.set_verdict(0, "accepted")
    monkeypatch.setattr(session_module, "write_verdicts_table", fail_write)
    with pytest.raises(OSError, match="No space"):
        session.set_verdict(0, "rejected")
    assert get_decisions(session) == {0: ("accepted", "")}
