import csv
import io
from datetime import datetime

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from tests.audio.wav_files import write_xwav

import uwsep
from uwsep.analysis.levels import LevelsTable
from uwsep.analysis.recording_info import RecordingInfo
from uwsep.audio.timeline import Timeline

SAMPLE_RATE = 8000


def compute_level_rows(tmp_path, audio, **options):
    input_path, output_root = tmp_path / "20240102_030405.wav", tmp_path / "out"
    soundfile.write(input_path, audio.T, SAMPLE_RATE, "FLOAT")
    uwsep.separate_files(
        input_path, output_root, tables_only=True, levels=True, show_progress=False, **options
    )
    [table_path] = output_root.glob("*/levels.csv")
    with table_path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(
    ("frequency_hz", "interval_s"), [(1000, 1), (1000, 0.25), (100, 1), (31.6, 60)]
)
def test_levels_match_theory_for_calibrated_tone(tmp_path, frequency_hz, interval_s):
    sample_indices = np.arange(int(5.5 * SAMPLE_RATE))
    tone = 0.1 * np.sin(2 * np.pi * frequency_hz * sample_indices / SAMPLE_RATE + 1) + 0.3
    rows = compute_level_rows(
        tmp_path, np.array([tone, tone]), interval=interval_s, full_scale_db=[170, 150]
    )
    rows = [row for row in rows if row["track"] == "input"]
    assert len(rows) == 2 * np.ceil(5.5 / interval_s)
    for row in rows:
        expected = (170, 150)[int(row["channel"])] + 10 * np.log10(0.1**2 / 2)
        assert float(row["broadband"]) == pytest.approx(expected, abs=0.02)
        assert float(row[f"band_{frequency_hz}_hz"]) == pytest.approx(expected, abs=0.1)
    assert (rows[0]["unit"], rows[0]["time"]) == ("dB re 1 uPa", "2024-01-02T03:04:05.000")
    assert rows[-1]["end_s"] == "5.500"


def test_levels_match_theory_for_white_noise_in_every_band():
    duration_s, sample_rate, file = 20_000, 500, io.StringIO()
    noise = np.random.default_rng(0).standard_normal((1, 1, duration_s * sample_rate), np.float32)
    recording_info = RecordingInfo("x", sample_rate, 0, noise.size, [0], None)
    table = LevelsTable(file, recording_info, ["all"], duration_s, None)
    table.add_chunk(noise.repeat(2, axis=0), is_last=True)
    row = next(csv.DictReader(io.StringIO(file.getvalue())))
    actual = [float(level) for name, level in row.items() if name.startswith("band_")]
    bandwidths_hz = 10 ** (np.arange(10, 24) / 10) * (10**0.05 - 10**-0.05)
    np.testing.assert_allclose(actual, 10 * np.log10(bandwidths_hz / (sample_rate / 2)), atol=0.1)
    assert float(row["broadband"]) == pytest.approx(0, abs=0.02)
    assert row["unit"] == "dB re full scale"


def test_levels_of_two_equal_tracks_are_3_db_below_input():
    noise, file = np.random.default_rng(0).normal(size=(1, 1, SAMPLE_RATE)), io.StringIO()
    recording_info = RecordingInfo("x", SAMPLE_RATE, 0, SAMPLE_RATE, [0], None)
    table = LevelsTable(file, recording_info, ["a", "b"], 1, None)
    table.add_chunk(noise * [[[1]], [[0.5]], [[0.5]]], is_last=True)
    input_row, track_row, _ = csv.DictReader(io.StringIO(file.getvalue()))
    for column in ("broadband", "band_1000_hz"):
        assert float(input_row[column]) - float(track_row[column]) == pytest.approx(3.01, abs=0.011)


def test_stem_powers_sum_to_input_power(tmp_path):
    noise = np.random.default_rng(0).normal(size=(1, 6 * SAMPLE_RATE))
    rows = compute_level_rows(tmp_path, noise, start=1, utc_offset=0)
    assert (rows[0]["start_s"], rows[0]["time"]) == ("1.000", "2024-01-02T03:04:06.000Z")
    levels_db = np.array(
        [[float(cell or "-inf") for cell in list(row.values())[7:]] for row in rows]
    )
    power = 10 ** (levels_db.reshape(5, 7, -1) / 10)
    np.testing.assert_allclose(power[:, 1:].sum(axis=1), power[:, 0], rtol=0.005)


def compute_input_rows(chunks, sample_rate, interval_s, timeline=None):
    file, frame_count = io.StringIO(), sum(map(len, chunks))
    recording_info = RecordingInfo("x", sample_rate, 0, frame_count, [0], timeline)
    table = LevelsTable(file, recording_info, ["all"], interval_s, None)
    for chunk in chunks:
        table.add_chunk(np.stack([chunk, chunk])[:, None], is_last=chunk is chunks[-1])
    return list(csv.DictReader(io.StringIO(file.getvalue())))[::2]


@pytest.mark.parametrize("interval_s", [0.1, 0.25, 0.33, 1, 1.3, 2])
def test_levels_match_theory_for_tone_in_lowest_bands(interval_s):
    time_s = np.arange(round(7 * interval_s * 2000)) / 2000
    for column in list(compute_input_rows([time_s], 2000, interval_s)[0])[8:12]:
        centre_hz = 10 ** (round(10 * np.log10(float(column.split("_")[1]))) / 10)
        rows = compute_input_rows(
            [2**0.5 * np.sin(2 * np.pi * centre_hz * time_s)], 2000, interval_s
        )
        np.testing.assert_allclose([float(row[column]) for row in rows[1:-1]], 0, atol=0.05)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    st.lists(st.integers(1, 1500), min_size=1, max_size=3),
    st.integers(20, 2000),
    st.sampled_from([0.25, 0.402, 1, 3]),
)
def test_levels_of_segments_equal_those_of_separate_files(lengths, chunk_length, interval_s):
    segments = [np.random.default_rng(length).normal(length, length, length) for length in lengths]
    start_times = tuple(datetime(2023, 3, 4, hour) for hour in range(len(lengths)))
    timeline = Timeline(500, tuple(np.cumsum([0, *lengths[:-1]]).tolist()), start_times)
    chunks = np.split(np.concatenate(segments), range(chunk_length, sum(lengths), chunk_length))
    actual = compute_input_rows(chunks, 500, interval_s, timeline)
    expected = [
        row
        for segment, time in zip(segments, start_times, strict=True)
        for row in compute_input_rows([segment], 500, interval_s, Timeline(500, (0,), (time,)))
    ]
    assert [list(row.values())[4:] for row in actual] == [
        list(row.values())[4:] for row in expected
    ]


def test_levels_of_duty_cycled_selection_have_clock_times(tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.01, (1, 12_000))
    raw_files = [(datetime(2023, 3, 4, 10, 15 * index), noise * 2**index) for index in range(3)]
    path = write_xwav(tmp_path / "site_230304_100000.x.wav", raw_files, SAMPLE_RATE)
    options = {"start": 1, "end": 3.5, "utc_offset": 1, "show_progress": False}
    uwsep.separate_files(path, tmp_path / "out", tables_only=True, levels=True, **options)
    with next(tmp_path.glob("out/*/levels.csv")).open() as file:
        rows = [row for row in csv.DictReader(file) if row["track"] == "input"]
    assert [(row["start_s"], row["end_s"], row["time"][11:]) for row in rows] == [
        ("1.000", "1.500", "09:00:01.000Z"),
        ("1.500", "2.500", "09:15:00.000Z"),
        ("2.500", "3.000", "09:15:01.000Z"),
        ("3.000", "3.500", "09:30:00.000Z"),
    ]
    levels_db = [float(row["broadband"]) for row in rows]
    np.testing.assert_allclose(levels_db, [-40, -34, -34, -28], atol=0.3)


def test_calibration_curve_applies_to_each_frequency_until_omitted(tmp_path):
    time_s = np.arange(3 * SAMPLE_RATE) / SAMPLE_RATE
    audio = 0.2 + sum(0.1 * np.sin(2 * np.pi * hz * time_s) for hz in (100, 1000))
    (curve_path := tmp_path / "curve.csv").write_text("Hz,dB\n200,-170\n800,-160\n")
    rows = compute_level_rows(tmp_path, audio, calibration=curve_path, peak_volts=1, plot=True)
    row = [row for row in rows if row["track"] == "input"][1]
    actual_db = [float(row[name]) for name in ("band_100_hz", "band_1000_hz", "broadband")]
    assert actual_db == pytest.approx(10 * np.log10([0.005e17, 0.005e16, 0.0055e17]), abs=0.02)
    assert row["unit"] == "dB re 1 uPa"
    uwsep.separate_files(
        tmp_path / "20240102_030405.wav", tmp_path / "out", tables_only=True, levels=True
    )
    assert "dB re full scale" in next(tmp_path.glob("out/*/levels.csv")).read_text()
