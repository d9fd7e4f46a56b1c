import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from phonometry import underwater

from uwsep.audio.calibration_curves import CalibrationCurve
from uwsep.audio.reading import read_audio
from uwsep.audio.recording import ArrayRecording
from uwsep.reporting.pulses import LEVEL_FIELDS, PulseDetector, measure_pulse

SAMPLE_RATE = 8000
TIME_S = np.arange(SAMPLE_RATE) / SAMPLE_RATE
STRIKE = 0.5 * np.exp(-TIME_S / 0.04) * np.sin(2 * np.pi * 400 * TIME_S)


def generate_strikes(times_s, duration_s):
    audio = np.random.default_rng(0).normal(0, 0.001, duration_s * SAMPLE_RATE)
    for time_s in times_s:
        audio[round(time_s * SAMPLE_RATE) :][:SAMPLE_RATE] += STRIKE
    return audio


def detect_pulses(signals, sample_rate=SAMPLE_RATE, track_names=(), chunk_count=1):
    signals = np.atleast_2d(signals)
    detector = PulseDetector(ArrayRecording(signals[0], sample_rate), 0, track_names, None)
    for chunk in np.array_split(signals, chunk_count, axis=1):
        detector.add_chunk(chunk)
    return detector.collect_pulses()


def test_report_matches_phonometry(tmp_path, write_recording, create_tables):
    times_s = 2 + 1.5 * np.arange(30)
    write_recording("a_20230304T235930Z.wav", generate_strikes(times_s, 50) + 0.1, SAMPLE_RATE)
    create_tables(full_scale_db=200)
    pulses = pd.read_csv(tmp_path / "report/pulses.csv")
    expected = underwater.pile_strike_metrics(STRIKE * 1e4, SAMPLE_RATE)
    assert pulses.time[0] == "2023-03-04T23:59:32.001Z"
    np.testing.assert_allclose(pulses.file_offset_s, times_s, atol=0.004)
    np.testing.assert_allclose(pulses.peak_db, expected.peak_spl, atol=0.06)
    np.testing.assert_allclose(pulses.sel_db, expected.single_strike_sel, atol=0.02)
    np.testing.assert_allclose(pulses.duration_90_s, expected.pulse_duration_s, rtol=0.02)
    spl_db = expected.single_strike_sel + 10 * np.log10(0.9 / expected.pulse_duration_s)
    np.testing.assert_allclose(pulses.spl_db, spl_db, atol=0.1)
    weighting_db = underwater.auditory_weighting(400, "LF").weighting.item()
    np.testing.assert_allclose(pulses.sel_lf_db, pulses.sel_db + weighting_db, atol=0.05)
    summary = pd.read_csv(tmp_path / "report/summary.csv").query("statistic == 'cumulative_sel'")
    assert summary.query("period == 'day'").pulse_count.tolist() == [19, 11]
    expected_db = underwater.cumulative_sel([expected.single_strike_sel] * 30)
    assert summary.broadband.iloc[0] == pytest.approx(expected_db, abs=0.02)


@settings(max_examples=15)
@given(st.floats(0.4, 9), st.floats(0.1, 2), st.integers(1, 50))
def test_each_strike_is_found_once_for_any_chunking(interval_s, first_s, chunk_count):
    times_s = np.arange(first_s, 63, interval_s)
    pulses = detect_pulses(generate_strikes(times_s, 65), chunk_count=chunk_count)
    np.testing.assert_allclose(pulses["time_s"], times_s, atol=0.004)


def test_noise_steps_and_dropouts_are_not_pulses():
    audio = generate_strikes([], 100)
    audio[10 * SAMPLE_RATE : 18 * SAMPLE_RATE] *= 30
    audio[30 * SAMPLE_RATE : 58 * SAMPLE_RATE] = 0
    audio[65 * SAMPLE_RATE : 66 * SAMPLE_RATE] = 0
    assert len(detect_pulses(audio)) == 0


def test_transient_attributed_to_animal_is_not_pulse():
    calls, strikes = generate_strikes([2], 10), generate_strikes([6], 10)
    pulses = detect_pulses(
        [calls + strikes, calls, strikes], track_names=["biological", "impulsive"]
    )
    assert (pulses["time_s"].round().tolist(), pulses["track_index"].tolist()) == ([6], [1])


def test_curve_applies_at_pulse_frequency():
    curve = CalibrationCurve((100, 200, 800, 900), (0, 6, 6, 0))
    gains_db = measure_pulse(STRIKE, SAMPLE_RATE, curve)[2] - measure_pulse(STRIKE, SAMPLE_RATE)[2]
    np.testing.assert_allclose(gains_db[LEVEL_FIELDS.index("sel_db")], 6, atol=0.05)


def test_real_pile_driving_is_regular_and_holds_most_energy(field_data):
    name = "mfn-piledriving-2-4km-keinblasenschleiermedi.mp3"
    audio, sample_rate = read_audio(field_data / "recordings/impulsive" / name)
    pulses = detect_pulses(audio[0], sample_rate)
    intervals_s = np.diff(pulses["time_s"])
    assert len(pulses) > 10
    np.testing.assert_allclose(intervals_s, np.median(intervals_s), rtol=0.15)
    assert (10 ** (pulses["sel_db"] / 10)).sum() > 0.9 * np.sum(audio[0] ** 2) / sample_rate
