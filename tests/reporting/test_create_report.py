"""Deployments as they arrive, and repeated runs."""

import json
import shutil
import subprocess
import sys
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from distributed import Client
from tests.audio.wav_files import write_xwav

from uwsep import InputError
from uwsep.annotations.results import read_results
from uwsep.audio.resampling import resample_audio
from uwsep.reporting.recorders import identify_recorder
from uwsep.separation.files import FailedFilesWarning
from uwsep.simulation.examples import ExampleGenerator
from uwsep.simulation.scenario import load_scenario
from uwsep.support.locking import lock_directory


@pytest.fixture
def read_table(tmp_path):
    def read_csv(name="levels.csv"):
        return pd.read_csv(tmp_path / "report" / name, sep="\t" if name.endswith("txt") else ",")

    return read_csv


def list_versions(directory):
    return {path: path.stat().st_mtime_ns for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("5678.230304101500.wav", "5678"),
        ("north/2023-03-04/20230304_101500.WAV", "north"),
        ("2023/03/04/AMAR173.1.20190920T163858Z.flac", "AMAR173.1"),
        ("ICLISTEN1253_20190101T000000.123Z-20190101T000500.123Z.wav", "ICLISTEN1253"),
        ("channelA_2021-10-11_13-11-09.wav", "channelA"),
        ("pibuoy-3-1645399051-hydrophone.flac", "pibuoy-3--hydrophone"),
        ("rec2_0017.wav", "rec2"),
    ],
)
def test_recorder_is_path_without_times(path, expected):
    assert identify_recorder(Path(path)) == expected


def test_minutes_span_files_and_midnight(tmp_path, write_recording, create_tables, read_table):
    write_recording("a_20230305_095930.wav", 50, rms=0.01)
    write_recording("a_20230305_100020.flac", 40, rms=0.1)
    write_recording("a_20230305_100500.wav", 60, 4000)
    create_tables(utc_offset=10)
    levels = read_table()
    assert levels.time.str[8:].tolist() == ["04T23:59:00Z", "05T00:00:00Z", "05T00:05:00Z"]
    assert levels.effort_s.tolist() == [30, 60, 60]
    mixed_db = 10 * np.log10((20 * 1e-4 + 40 * 1e-2) / 60)
    np.testing.assert_allclose(levels.broadband, [-40, mixed_db, -40], atol=0.15)
    assert levels.band_1260_hz.notna().tolist() == [False, False, True]
    assert sorted(x.name for x in tmp_path.glob("report/spectra/*")) == [
        "20230304.nc",
        "20230305.nc",
    ]


def test_overlap_counts_once(write_recording, create_tables, read_table):
    audio = write_recording("a_20230304T101500Z.wav", 40)
    write_recording("a_20230304T101500Z.flac", audio)
    write_recording("a_20230304T101530Z.wav", 20)
    with pytest.warns(UserWarning, match="overlap by 50.0 s"):
        create_tables()
    assert read_table().effort_s.tolist() == [50]


def test_duty_cycled_xwav_keeps_its_times(tmp_path, create_tables, read_table):
    audio = np.random.default_rng(0).normal(0, 0.01, (1, 4000))
    segments = [(datetime(2023, 3, 4, 10, minute), audio) for minute in (0, 15, 30)]
    write_xwav(tmp_path / "SITE_230304_100000.x.wav", segments, 2000)
    create_tables("SITE_230304_100000.x.wav")
    assert read_table().time.str[11:].tolist() == ["10:00:00", "10:15:00", "10:30:00"]


def test_recorders_and_channels_are_never_merged(write_recording, create_tables, read_table):
    noise = write_recording("111.230304101500.wav", 20)
    write_recording("222.230304101500.wav", np.stack([noise, 10 * noise], axis=1))
    report = create_tables(full_scale_db={"111": 170, "222": [160, 161]})
    levels_db = {name: read_table(f"{name}/levels.csv").broadband[0] for name in report.series}
    assert levels_db == pytest.approx({"111": 130, "222_ch0": 120, "222_ch1": 141}, abs=0.15)
    assert 'href="222_ch1/index.html"' in report.page.read_text("utf-8")
    with pytest.raises(InputError, match="'333', which is not a recorder"):
        create_tables(full_scale_db={"333": 170})


def test_rerun_redoes_only_what_changed(tmp_path, write_recording, create_tables, read_table):
    write_recording("a_20230304T101500Z.wav", 20)
    create_tables()
    versions = list_versions(tmp_path / "report")
    assert create_tables().analysed == []
    assert list_versions(tmp_path / "report") == versions

    first_day_path = tmp_path / "report/spectra/20230304.nc"
    audio = write_recording("a_20230305T101500Z.wav", 60)
    assert [path.name for path in create_tables().analysed] == ["a_20230305T101500Z.wav"]
    assert first_day_path.stat().st_mtime_ns == versions[first_day_path]

    audio[40_000:80_000] *= 10  # The ends of the file are unchanged.
    write_recording("a_20230305T101500Z.wav", audio)
    assert len(create_tables().analysed) == 1
    assert read_table().broadband[1] > -30

    (tmp_path / "recordings").rename(tmp_path / "moved")
    assert create_tables("moved", full_scale_db=170).analysed == []
    assert read_table().broadband[0] == pytest.approx(130, abs=0.15)
    assert not list(tmp_path.rglob("superseded"))


def test_rerun_loses_no_edit_or_recording(tmp_path, write_recording, create_tables):
    write_recording("a_20230304T101500Z.wav", 5)
    (directory := tmp_path / "report").mkdir()
    (directory / "index.html").write_text("mine")
    create_tables()
    (directory / "pulses.csv").write_text("edited")
    write_recording("a_20230305T101500Z.wav", 5)
    with pytest.raises(InputError, match=r"includes .*20230304T101500Z\.wav, which paths omits"):
        create_tables("recordings/a_20230305T101500Z.wav")
    (tmp_path / "recordings/a_20230304T101500Z.wav").unlink()
    create_tables()
    assert {path.read_text() for path in directory.glob("superseded/*")} == {"mine", "edited"}
    assert [path.name for path in directory.glob("spectra/*")] == ["20230305.nc"]
    shutil.rmtree(directory / ".cache/files")
    assert len(create_tables().analysed) == 1
    with lock_directory(directory), pytest.raises(InputError, match="another run"):
        create_tables()


def test_failed_file_does_not_hide_file_it_overlaps(
    tmp_path, write_recording, create_tables, read_table
):
    write_recording("a_20230304T101500Z.wav", np.append(np.ones(60_000), np.nan))
    write_recording("a_20230304T101510Z.wav", 30)
    write_recording("untimed.wav", 2)
    (tmp_path / "recordings/a_20230304T111500Z.wav").write_text("not audio")
    with pytest.warns(FailedFilesWarning, match="omits 3 files"):
        report = create_tables()
    assert "has no time" in report.failed[tmp_path / "recordings/untimed.wav"]
    assert read_table().effort_s.tolist() == [30]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"full_scale_db": -170}, "full_scale_db"),
        ({"full_scale_db": [170, 171]}, "has 2 values"),
        ({"utc_offset": 30}, "from -12 to 14"),
        ({"channels": [1]}, "has 1, counted from 0"),
        ({"recorder_pattern": "("}, "not a regular expression"),
        ({"model": "stems"}, "omit model"),
        ({}, "has a time zone, but .* has none: give utc_offset"),
    ],
)
def test_invalid_options_write_nothing(tmp_path, write_recording, create_tables, options, message):
    write_recording("a_20230304T101500Z.wav", 2)
    write_recording(f"a_20230304T111500{'Z' if options else ''}.wav", 2)
    with pytest.raises(InputError, match=message):
        create_tables(**options)
    assert not (tmp_path / "report").exists()


def test_dask_gives_same_tables(tmp_path, write_recording, create_tables, read_table):
    write_recording("a_20230304T235950Z.wav", 20)
    create_tables()
    expected = read_table("summary.csv")
    shutil.rmtree(tmp_path / "report")
    with Client(processes=False, n_workers=1, dashboard_address=None) as client:
        create_tables(executor=client.get_executor(pure=False))
    pd.testing.assert_frame_equal(read_table("summary.csv"), expected)


def test_stems_sum_to_input_and_events_locate_audio(
    tmp_path, write_recording, create_tables, read_table
):
    [example] = ExampleGenerator(load_scenario("harbour"), seed=0).generate_examples([0])
    audio = 0.01 * resample_audio(example.mixture[0], 48_000, 16_000)
    for hour in (10, 11):
        write_recording(f"=a_20230304T{hour}1500Z.wav", audio, 16_000)
    create_tables(separation=True)
    power = 10 ** (read_table().set_index(["track", "time"]).loc[:, "broadband":] / 10)
    np.testing.assert_allclose(
        power.drop("input", level=0).groupby("time").sum(), power.loc["input"], 0.005
    )
    assert power.loc["ship", "broadband"].iloc[0] > 0.2 * power.loc["input", "broadband"].iloc[0]

    events = read_table("events.txt")
    is_second_file = events["Begin Path"].str.contains("T111500Z")
    assert events.Selection.tolist() == list(range(1, 2 * is_second_file.sum() + 1))
    offsets_s = events["File Offset (s)"]
    np.testing.assert_allclose(events["Begin Time (s)"], offsets_s + 8 * is_second_file)
    elapsed = pd.to_datetime(events["Begin Clock Time"]) - pd.Timestamp("2023-03-04T10:15Z")
    np.testing.assert_allclose(elapsed.dt.total_seconds(), offsets_s + 3600 * is_second_file)
    assert len(read_results(tmp_path / "report").events) == len(events)
    presence = read_table("presence.csv").query("stem == 'sonar'")
    assert presence.present_minutes.tolist() == [1, 1]
    assert presence.event_count.sum() == (events.Annotation == "sonar").sum()
    assert set(read_table("pulses.csv").file.str[:2]) == {"'="}

    threshold = events.Confidence.max()
    assert create_tables(separation=True, min_confidence=threshold).analysed == []
    assert len(read_table("events.txt")) == (events.Confidence == threshold).sum()


def test_command_without_separation_loads_no_pytorch(tmp_path, write_recording):
    write_recording("a_20230304T101500Z.wav", 5)
    (tmp_path / "recordings/b.wav").write_text("not audio")
    code = "import atexit, sys; from uwsep.cli.main import main\n"
    code += "atexit.register(lambda: print('torch' in sys.modules, file=sys.stderr)); main()"
    arguments = ["report", "recordings", "--no-separation", "--full-scale-db", "a=170", "--json"]
    process = subprocess.run(
        [sys.executable, "-c", code, *arguments], cwd=tmp_path, capture_output=True, text=True
    )
    assert (process.returncode, process.stderr.splitlines()[-1]) == (1, "False"), process.stderr
    result = json.loads(process.stdout)
    assert (len(result["analysed"]), list(result["failed"])) == (1, ["recordings/b.wav"])
    assert "170 dB re 1 µPa" in (tmp_path / result["page"]).read_text("utf-8")
