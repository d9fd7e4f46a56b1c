import csv
import io
from datetime import datetime

import crowsetta
import numpy as np
import pytest

from uwsep.analysis.events import EventsTable
from uwsep.analysis.recording_info import RecordingInfo
from uwsep.audio.timeline import Timeline

SAMPLE_RATE = 8000


@pytest.mark.parametrize("chunk_length", [777, 10 * SAMPLE_RATE])
def test_events_table_reports_time_and_frequency_ranges(tmp_path, chunk_length):
    time_s = np.arange(10 * SAMPLE_RATE) / SAMPLE_RATE
    ship = np.random.default_rng(0).normal(0, 0.02, len(time_s))
    sonar = np.sin(2 * np.pi * 2000 * time_s) * (abs(time_s - 2.25) < 0.25)
    call = np.sin(2 * np.pi * (200 * (time_s - 9) + 100 * (time_s - 9) ** 2)) * (time_s > 9)
    signals = np.array([ship + sonar + call, ship, sonar, call])[:, None]
    recording_info = RecordingInfo("x.wav", SAMPLE_RATE, 100 * SAMPLE_RATE, len(time_s), [0], None)
    with (tmp_path / "events.txt").open("w") as file:
        table = EventsTable(file, recording_info, ["ship", "sonar", "biological"])
        for start in range(0, len(time_s), chunk_length):
            stop = start + chunk_length
            table.add_chunk(signals[..., start:stop], is_last=stop >= len(time_s))
    boxes = crowsetta.formats.bbox.Raven.from_file(tmp_path / "events.txt").to_bbox()
    assert [box.label for box in boxes] == ["sonar", "biological"]
    np.testing.assert_allclose(
        [(box.onset, box.offset) for box in boxes], [(102, 102.5), (109, 110)], atol=0.06
    )
    np.testing.assert_allclose(
        [(box.low_freq, box.high_freq) for box in boxes], [(2000, 2000), (200, 400)], rtol=0.15
    )


def detect_events(tone_gains, timeline=None, activity=None, stem="biological", **options):
    """Return the rows for noise plus a tone, whose gains are `(channels, samples)`."""
    channel_count, sample_count = tone_gains.shape
    ship = np.random.default_rng(0).normal(0, 0.02, tone_gains.shape)
    sonar = tone_gains * np.sin(2 * np.pi * 2000 / SAMPLE_RATE * np.arange(sample_count))
    info = RecordingInfo("x.wav", SAMPLE_RATE, 0, sample_count, range(channel_count), timeline)
    table = EventsTable(file := io.StringIO(), info, ["ship", stem], **options)
    if activity is not None:
        table.add_activity(np.arange(activity.shape[-1]) / 10, activity)
    signals = np.array([ship + sonar, ship, sonar])
    for start in range(0, sample_count, 3000):
        table.add_chunk(signals[..., start : start + 3000], is_last=start + 3000 >= sample_count)
    return list(csv.DictReader(io.StringIO(file.getvalue()), delimiter="\t"))


def get_times(rows):
    return [[float(row["Begin Time (s)"]), float(row["End Time (s)"])] for row in rows]


def test_events_are_found_for_each_channel():
    gains = np.repeat([[0, 1, 0, 0], [0, 0, 0, 0], [0, 0, 1, 0]], SAMPLE_RATE, axis=1)
    rows = detect_events(gains)
    assert [row["Channel"] for row in rows] == ["1", "3"]
    np.testing.assert_allclose(get_times(rows), [[1, 2], [2, 3]], atol=0.07)


def test_event_is_split_at_duty_cycle_gap_and_has_clock_time():
    start_times = datetime(2023, 3, 4, 10), datetime(2023, 3, 4, 10, 15)
    timeline = Timeline(SAMPLE_RATE, (0, 2 * SAMPLE_RATE), start_times)
    first, second = detect_events(np.repeat([[0, 1, 1, 0]], SAMPLE_RATE, axis=1), timeline)
    assert float(first["End Time (s)"]) <= 2 <= float(second["Begin Time (s)"])
    assert second["Begin Clock Time"].startswith("2023-03-04T10:15:00.0")


def test_activity_sets_confidence_and_min_confidence_filters():
    gains = np.repeat([[1, 0, 1, 0, 1]], SAMPLE_RATE, axis=1)
    activity = np.repeat([[[9] * 5], [[8, -9, -2, -9, -9]]], 10, axis=-1)
    certain, doubtful = rows = detect_events(gains, activity=activity, min_confidence=0)
    np.testing.assert_allclose(get_times(rows), [[0, 1], [2, 3]], atol=0.15)
    confidences = [float(row["Confidence"]) for row in (doubtful, certain)]
    assert 0 < confidences[0] < confidences[1] < 1
    assert detect_events(gains, activity=activity, min_confidence=np.mean(confidences)) == [certain]


def test_confident_calls_are_not_joined_by_frames_of_low_activity():
    gains = np.ones((1, 5 * SAMPLE_RATE))
    activity = np.repeat([[[9] * 5], [[-2, 6, -1, 6, -2]]], 10, axis=-1)
    rows = detect_events(gains, activity=activity)
    np.testing.assert_allclose(get_times(rows), [[1, 2], [3, 4]], atol=0.15)


def test_other_stems_have_the_separators_own_probability():
    gains = np.repeat([[0, 1, 0]], SAMPLE_RATE, axis=1)
    [row] = detect_events(gains, activity=np.full((2, 1, 30), np.log(3)), stem="sonar")
    assert float(row["Confidence"]) == pytest.approx(0.75, abs=1e-3)


def test_odds_are_proportional_to_score_without_activity():
    [row] = detect_events(np.repeat([[0, 1, 0]], SAMPLE_RATE, axis=1))
    score = float(row["Score"])
    assert float(row["Confidence"]) == pytest.approx(score / (score + 60), abs=1e-3)
