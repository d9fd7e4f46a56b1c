import numpy as np
import pytest
from scipy.stats import binomtest

from uwsep.annotations.results import read_results
from uwsep.annotations.verdicts import Verdict
from uwsep.review.queries import EventFilter, EventIndex
from uwsep.review.session import ReviewSession


def open_index(directory):
    session = ReviewSession(read_results(directory))
    return session, EventIndex(session)


@pytest.mark.parametrize(
    ("conditions", "expected_ids"),
    [
        ({}, [0, 1, 2, 3]),
        ({"order": "lowest"}, [3, 2, 1, 0]),
        ({"stem": "source_2"}, [1, 3]),
        ({"stem": "absent"}, []),
        ({"label": "upcall"}, [2]),
        ({"status": "unreviewed"}, [0, 3]),
        ({"status": "accepted"}, [2]),
        ({"status": "rejected"}, [1]),
        ({"low_hz": 100, "high_hz": 300}, [0, 2]),
        ({"begin_s": 6.5, "end_s": 12, "order": "time"}, [1, 2]),
        ({"begin_time": "2024-03-01T12:00:05", "end_time": "2024-03-01T12:00:12"}, [1, 2]),
        ({"min_rank": 0.45, "max_rank": 0.9}, [1, 2]),
        ({"file": "SEA_2024", "stem": "source_1"}, [0, 2]),
        ({"file": "lake"}, []),
    ],
)
def test_filters(results_directory, conditions, expected_ids):
    session, index = open_index(results_directory)
    session.set_verdict(1, "rejected")
    session.set_verdict(2, "accepted", "upcall")
    assert index.select_event_ids(EventFilter(**conditions)) == expected_ids


def test_tables_without_confidence_are_ranked_by_score(results_directory, write_events):
    columns = "Begin Time (s)", "End Time (s)", "Annotation", "Score"
    write_events(results_directory, [(1, 2, "sonar", 70), (3, 4, "sonar", 800)], columns)
    _, index = open_index(results_directory)
    assert index.select_event_ids(EventFilter()) == [1, 0]
    assert [row.event_count for row in index.estimate_precision(EventFilter())] == [1, 2]


def test_sample_across_confidence_gives_unbiased_precision(results_directory, write_events):
    rng = np.random.default_rng(0)
    confidences = rng.beta(1, 3, 5000).round(4)
    is_call = rng.random(5000) < confidences
    write_events(results_directory, [(1, 2, 0, 9, "sonar", 1, value) for value in confidences])
    session, index = open_index(results_directory)
    sampled_ids = index.select_event_ids(EventFilter(order="sample"))
    assert sorted(sampled_ids) == list(range(5000))
    assert (confidences[sampled_ids[:10]] * 10).astype(int).tolist() == list(range(9, -1, -1))
    for event_id in sampled_ids[:500]:
        event, decision = session.events[event_id], "accepted" if is_call[event_id] else "rejected"
        session.verdicts[event_id] = Verdict(event.recording, event.box, decision)
    row = index.estimate_precision(EventFilter())[-1]
    assert row.interval[0] < is_call.mean() < row.interval[1] < row.accepted_count / 500


def test_strata_span_the_confidences_in_the_table(results_directory, write_events):
    write_events(results_directory, [(1, 2, 0, 9, "sonar", 1, c) for c in (0.8, 0.95, 0.97, 1)])
    rows = open_index(results_directory)[1].estimate_precision(EventFilter())
    assert [row[:2] for row in rows] == [(0.98, 1), (0.96, 2), (0.94, 3), (0.8, 4)]


def test_precision_of_one_stratum_has_the_wilson_interval(results_directory, write_events):
    rows = [(i, i + 1, 0, 9, "sonar", 1, 0.95 if i < 9 else 0.1) for i in range(10)]
    write_events(results_directory, rows)
    session, index = open_index(results_directory)
    for event_id, label in enumerate(["a", "a", "a", "b", None]):
        session.set_verdict(event_id, "accepted" if label else "rejected", label)
    high_row, low_row = index.estimate_precision(EventFilter())
    assert high_row.precision == pytest.approx(0.8)
    assert high_row.interval == pytest.approx(binomtest(4, 5).proportion_ci(method="wilson"), 1e-3)
    assert low_row.precision is None
    assert index.estimate_precision(EventFilter(label="a"))[0].precision == pytest.approx(0.6)
