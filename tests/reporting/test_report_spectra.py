"""The spectra and levels, against theory and SciPy."""

import os

import numpy as np
import pandas as pd
import pytest
import xarray
from compliance_checker.runner import CheckSuite, ComplianceChecker
from hypothesis import given
from hypothesis import strategies as st
from phonometry import underwater
from scipy import signal
from spectra_peers import PYTHON_VARIABLE, PeerProcess

from uwsep.audio.reading import read_audio
from uwsep.reporting.bands import Bands
from uwsep.reporting.minute_spectra import iterate_minute_spectra
from uwsep.reporting.statistics import PERCENTILES, compute_statistics
from uwsep.reporting.weightings import HEARING_GROUPS, compute_weighting_gains


def test_band_edges_follow_martin_2021():
    bands = Bands(48_000)
    np.testing.assert_allclose(bands.edges_hz[433:437], [432.5, 433.5, 434.5102242, 435.5118737])
    np.testing.assert_allclose(bands.edges_hz[[796, 797, 1797]], [997.7000638, 1000, 10_000])
    np.testing.assert_allclose(bands.centres_hz[[0, 434, 435]], [0, 434, 435.010773])
    np.testing.assert_allclose(bands.bin_weights.sum(axis=0), 1, rtol=1e-6)


def test_weightings_match_phonometry():
    frequencies_hz = np.geomspace(10, 200_000, 50)
    for name, gains in zip(HEARING_GROUPS, compute_weighting_gains(frequencies_hz).T, strict=True):
        expected_db = underwater.auditory_weighting(frequencies_hz, name.upper()).weighting
        # For otariids, NMFS prints C = 1.37 dB, and phonometry has the recomputed 1.36 dB.
        np.testing.assert_allclose(10 * np.log10(gains), expected_db + 0.01 * (name == "ow"))


@given(st.sampled_from([250, 441, 512]), st.floats(0, 60), st.floats(1, 130), st.integers(1, 40))
def test_minutes_match_welch_for_any_start_and_chunking(sample_rate, start_s, duration_s, count):
    audio = np.random.default_rng(0).standard_normal((1, round(duration_s * sample_rate)), "f4")
    chunks = np.array_split(audio, count, axis=1)
    for spectrum in iterate_minute_spectra(chunks, start_s, audio.size, sample_rate):
        start, stop = (round((60 * (spectrum.minute + x) - start_s) * sample_rate) for x in (0, 1))
        samples = audio[0, max(start, 0) : stop]
        if len(samples) < sample_rate:
            assert spectrum.effort_s == 0
            continue
        _, expected = signal.welch(samples, sample_rate, nperseg=sample_rate, detrend=False)
        assert spectrum.effort_s == len(samples) / sample_rate
        np.testing.assert_allclose(spectrum.density[0, :120], expected[:120], 1e-3, 1e-7)


@given(st.integers(1, 30), st.integers(0, 100))
def test_statistics_match_numpy(minute_count, seed):
    rng = np.random.default_rng(seed)
    levels_db, effort_s = rng.uniform(60, 140, (minute_count, 3)), rng.uniform(1, 60, minute_count)
    levels_db[1::2, 0] = np.nan
    mean_db, *percentiles_db, sel_db = compute_statistics(levels_db, effort_s)
    power = np.ma.masked_invalid(10 ** (levels_db / 10))
    np.testing.assert_allclose(mean_db, 10 * np.log10(np.ma.average(power, 0, effort_s)), 1e-6)
    np.testing.assert_allclose(percentiles_db, np.nanpercentile(levels_db, PERCENTILES, axis=0))
    np.testing.assert_allclose(sel_db, 10 * np.log10((power.T * effort_s).sum(axis=1)), 1e-6)


def test_tone_has_its_theoretical_levels_under_curve(tmp_path, write_recording, create_tables):
    tone = 0.1 * np.sin(2 * np.pi * 125 * np.arange(90 * 2000) / 2000) + 0.05
    write_recording("a_20230304T101500Z.wav", tone)
    (tmp_path / "curve.csv").write_text("frequency_hz,sensitivity_db\n25,-160\n225,-180\n")
    create_tables(calibration=tmp_path / "curve.csv", peak_volts=10)
    levels = pd.read_csv(tmp_path / "report/levels.csv")
    expected_db = 10 * np.log10(0.1**2 / 2) + 170 + 20
    assert levels.time.tolist() == ["2023-03-04T10:15:00Z", "2023-03-04T10:16:00Z"]
    assert (levels.effort_s.tolist(), set(levels.unit)) == ([60, 30], {"dB re 1 uPa"})
    np.testing.assert_allclose(levels[["broadband", "band_126_hz"]], expected_db, atol=0.01)
    weighting_db = underwater.auditory_weighting(125, "LF").weighting.item()
    np.testing.assert_allclose(levels.weighted_lf, expected_db + weighting_db, atol=0.01)
    with xarray.open_dataset(tmp_path / "report/spectra/20230304.nc") as dataset:
        assert dataset.sensitivity.sel(frequency=125) == pytest.approx(-190)


def test_summary_averages_power_by_effort(tmp_path, write_recording, create_tables):
    write_recording("a_20230304T100000Z.wav", 60, rms=0.01)
    write_recording("a_20230304T110000Z.wav", 20, rms=0.1)
    create_tables(full_scale_db=170)
    summary = pd.read_csv(tmp_path / "report/summary.csv").query("statistic == 'mean'")
    assert summary.period.tolist() == ["deployment", "day", "hour", "hour"]
    assert summary.effort_s.tolist() == [80, 80, 60, 20]
    mean_db = 10 * np.log10((60 * 1e13 + 20 * 1e15) / 80)
    np.testing.assert_allclose(summary.broadband, [mean_db, mean_db, 130, 150], atol=0.15)


@pytest.mark.filterwarnings("ignore:The ioos_sos checker")
@pytest.mark.parametrize("options", [{}, {"full_scale_db": 170, "separation": True}])
def test_netcdf_has_soundcoop_layout_and_passes_cf_checks(
    tmp_path, write_recording, create_tables, options
):
    write_recording("a_20230304T101500Z.wav", 10)
    create_tables(**options)
    path = tmp_path / "report/spectra/20230304.nc"
    with xarray.open_dataset(path) as dataset:
        assert (dataset.psd.dims, dataset.psd.dtype) == (("time", "frequency"), np.float32)
        assert (dataset.sizes["time"], dataset.effort.sum()) == (1440, 10)
        minute = dataset.sel(time="2023-03-04T10:15")
        assert (minute.quality_flag, dataset.quality_flag[0]) == (1, 2)
        assert dataset.psd.notnull().sum() == minute.psd.size
        assert ("uncalibrated" in dataset.psd.long_name) == (not options)
        if options:
            assert dataset.stem_psd.dims == ("stem", "time", "frequency")
            assert minute.stem_psd.sel(stem="ship").shape == minute.psd.shape
            stem_power = (10 ** (minute.stem_psd / 10)).sum("stem")
            np.testing.assert_allclose(stem_power, 10 ** (minute.psd / 10), rtol=1e-4)
    CheckSuite.load_all_available_checkers()
    log_path = tmp_path / "checks.txt"
    outcome = ComplianceChecker.run_checker(
        str(path), ["cf:1.6"], 0, "strict", output_filename=str(log_path)
    )
    assert outcome == (True, False), log_path.read_text()


@pytest.mark.skipif(PYTHON_VARIABLE not in os.environ, reason=f"{PYTHON_VARIABLE} is not set")
def test_real_recording_matches_pbp(tmp_path, field_data, write_recording, create_tables):
    path = field_data / "recordings/biological/sanctsound-ci05-20191228_finwhale.flac"
    audio, sample_rate = read_audio(path)
    write_recording("a_20230304T000000Z.wav", audio[0, : 60 * sample_rate], sample_rate)
    create_tables()
    actual_db = xarray.load_dataset(tmp_path / "report/spectra/20230304.nc").psd[0]
    with PeerProcess() as process:
        _, levels_db = process.compute_spectra("pbp", next(tmp_path.glob("recordings/*.wav")))
    np.testing.assert_allclose(actual_db, levels_db[0, : len(actual_db)], atol=0.05)
