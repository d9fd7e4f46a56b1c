import struct
from datetime import datetime, timedelta, timezone

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from tests.audio.wav_files import append_chunk, write_xwav

import uwsep
from uwsep.audio.start_times import parse_file_name_time
from uwsep.audio.timeline import Segment, format_start_time, read_timeline

SAMPLE_RATE = 8000
START_TIME = datetime(2023, 3, 4, 10, 15)


def write_wav(path):
    soundfile.write(path, np.zeros(101), SAMPLE_RATE, "PCM_U8")
    return path


def read_start_time(path, **options):
    return format_start_time(read_timeline(path, SAMPLE_RATE, **options))


@pytest.mark.parametrize(
    ("stem", "expected_suffix"),
    [
        ("67416073.230304101500", ""),
        ("SanctSound_MB01_01_671399971_230304101500", ""),
        ("site_230304101500", ""),
        ("SOCAL_E_65_230304_101500.x", ""),
        ("SOCAL_E_65_230304_101500_df100.x", ""),
        ("WISPR_230304-101500", ""),
        ("SM3_0+1_20230304$101500", ""),
        ("NRS11_20230304101500", ""),
        ("channelA_2023-03-04_10-15-00", ""),
        ("lab_2023_03_04_10_15_00", ""),
        ("2023-03-04_10h15m00s", ""),
        ("2023.03.04 10.15.00", ""),
        ("20231399_20230304_101500", ""),
        ("20230304T101500-20230304T111500", ""),
        ("20230304_101500-0017", ""),
        ("20230304_101500-02", ""),
        ("20230304_101500_192kHz", ""),
        ("20230304_101500Zone4", ""),
        ("PAM_20230304_101500_250", ".250000"),
        ("20230304_101500250", ".250000"),
        ("20230304T101500123456Z", ".123456+00:00"),
        ("20230304T101500.5", ".500000"),
        ("ICLISTENHF1251_20230304T101500.123Z", ".123000+00:00"),
        ("OO-HYEA1--YDH-2023-03-04T10:15:00.000015Z", ".000015+00:00"),
        ("AMAR173.1.20230304T101500Z", "+00:00"),
        ("20230304T1015Z", "+00:00"),
        ("20230304_101500_UTC", "+00:00"),
        ("pibuoy-v2-1677924900-hydrophone", "+00:00"),
        ("S20230304T101500.250000+1000_E20230304T111500.000000+1000", ".250000+10:00"),
        ("1234.230304101500_-0400", "-04:00"),
        ("Swift_20230304_101500(-0500)", "-05:00"),
        ("20230304T101500-0330", "-03:30"),
        ("20230304T101500+05:45", "+05:45"),
        ("20230304T101500-03", "-03:00"),
        ("20230304_101500_UTC-8", "-08:00"),
    ],
)
def test_parse_file_name_time_reads_recorder_conventions(stem, expected_suffix):
    actual = parse_file_name_time(f"{stem}.wav").isoformat()
    assert actual == f"2023-03-04T10:15:00{expected_suffix}"


@pytest.mark.parametrize("stem", ["0001", "20230229_060000", "site_201205061230", "62004008"])
def test_parse_file_name_time_ignores_invalid_and_ambiguous_digits(stem):
    assert parse_file_name_time(f"{stem}.wav") is None


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    st.datetimes(datetime(1970, 1, 1), datetime(2068, 1, 1)),
    st.integers(-24, 28),
    st.sampled_from(["%Y%m%dT%H%M%S.%f%z", "%Y-%m-%d_%H-%M-%S.%f_%z", "9.%y%m%d%H%M%S.%f%z"]),
)
def test_parse_file_name_time_inverts_strftime(time, half_hour_count, time_format):
    time = time.replace(tzinfo=timezone(timedelta(minutes=30 * half_hour_count)))
    name = f"site7_{time:{time_format}}.wav"
    assert parse_file_name_time(name) == parse_file_name_time(name, time_format) == time


@pytest.mark.parametrize(
    ("stem", "time_format", "expected"),
    [
        ("reef12_040323_101500", "%d%m%y_%H%M%S", "2023-03-04T10:15:00"),
        ("4711_04Mar2023 1015+0200", "%d%b%Y %H%M", "2023-03-04T08:15:00Z"),
        ("a(2023.063.10)", "(%Y.%j.%H)", "2023-03-04T10:00:00"),
        ("buoy_1677924900", "%s", "2023-03-04T10:15:00Z"),
    ],
)
def test_read_timeline_applies_time_format(tmp_path, stem, time_format, expected):
    path = write_wav(tmp_path / f"{stem}.wav")
    assert read_start_time(path, time_format=time_format) == expected


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"utc_offset": 0}, "has no time"),
        ({"time_format": "%Y%m%d%H"}, "matches no valid time"),
        ({"time_format": "%H%M"}, "must have a year"),
        ({"time_format": "%Y%m%d%H%m"}, "repeated '%m'"),
        ({"time_format": "%Q"}, "unsupported"),
    ],
)
def test_read_timeline_rejects_options_that_cannot_apply(tmp_path, options, expected_message):
    with pytest.raises(uwsep.InputError, match=expected_message):
        read_start_time(write_wav(tmp_path / "0001.wav"), **options)


GUANO = b"guan", b"GUANO|Version: 1.0\nSB|Timestamp: 1\nTimestamp: 2023-03-04 10:15:00.5-4:00\n"
COMMENT = b"LIST", b"INFOICMT\x40\0\0\0Recorded at 10:15:00 04/03/2023 (UTC-3:30) by AudioMoth"
BEXT = b"bext", struct.pack("<320x18sQ256x", b"2023:03:0410-15-00", 36900 * SAMPLE_RATE + 2000)


@pytest.mark.parametrize(
    ("stem", "chunk", "utc_offset", "expected"),
    [
        ("0001", GUANO, 9, "2023-03-04T14:15:00.500000Z"),
        ("20230304_101500", GUANO, None, "2023-03-04T14:15:00.500000Z"),
        ("clip_20230304_102000", GUANO, None, "2023-03-04T10:20:00"),
        ("5E92B380", COMMENT, None, "2023-03-04T13:45:00Z"),
        ("0001", BEXT, None, "2023-03-04T10:15:00.250000"),
        ("0001", BEXT, 1, "2023-03-04T09:15:00.250000Z"),
        ("0001", (b"bext", bytes(602)), None, None),
    ],
)
def test_read_timeline_reads_embedded_times(tmp_path, stem, chunk, utc_offset, expected):
    append_chunk(path := write_wav(tmp_path / f"{stem}.wav"), *chunk)
    assert read_start_time(path, utc_offset=utc_offset) == expected


@pytest.mark.parametrize(("version", "channel_count"), [(1, 1), (2, 4), (ord("2"), 1)])
def test_read_timeline_splits_xwav_at_gaps_only(tmp_path, version, channel_count):
    times = [START_TIME + timedelta(seconds=seconds) for seconds in (0, 2, 900.25)]
    raw_files = [(time, np.zeros((channel_count, 2 * SAMPLE_RATE))) for time in times]
    path = write_xwav(tmp_path / "renamed.wav", raw_files, SAMPLE_RATE, version)
    assert read_timeline(path, SAMPLE_RATE).list_segments(SAMPLE_RATE, 5 * SAMPLE_RATE) == [
        Segment(SAMPLE_RATE, 3 * SAMPLE_RATE, START_TIME + timedelta(seconds=1)),
        Segment(4 * SAMPLE_RATE, SAMPLE_RATE, times[2]),
    ]


def test_read_timeline_reads_xwav_chunks_preserved_in_flac(tmp_path):
    raw_files = [(START_TIME + timedelta(hours=index), np.zeros((1, 800))) for index in range(2)]
    wav_path = write_xwav(tmp_path / "a.x.wav", raw_files, SAMPLE_RATE)
    soundfile.write(flac_path := tmp_path / "a.x.flac", np.zeros(1600), SAMPLE_RATE)
    wav, flac = wav_path.read_bytes(), flac_path.read_bytes()
    chunks = wav[:12], wav[12:36], wav[36:164], wav[164:172]
    blocks = b"".join(b"\2" + (4 + len(chunk)).to_bytes(3) + b"riff" + chunk for chunk in chunks)
    flac_path.write_bytes(flac[:42] + blocks + flac[42:])
    assert read_timeline(flac_path, SAMPLE_RATE).first_frames == (0, 800)
    assert read_timeline(flac_path, SAMPLE_RATE) == read_timeline(wav_path, SAMPLE_RATE)


def test_read_timeline_rejects_damaged_harp_chunk(tmp_path):
    append_chunk(path := write_wav(tmp_path / "a.x.wav"), b"harp", b"\1" * 90)
    with pytest.raises(uwsep.InputError, match="damaged harp chunk"):
        read_timeline(path, SAMPLE_RATE)


def test_separate_files_applies_time_options(tmp_path):
    paths = [write_wav(tmp_path / name) for name in ("reef_040323_1015.wav", "0001.wav")]

    def run_batch(paths, **options):
        options |= {"tables_only": True, "levels": True, "show_progress": False}
        return uwsep.separate_files(paths, tmp_path / "out", utc_offset=2, **options)

    with pytest.warns(UserWarning, match="utc_offset is 2, but .* has no time"):
        assert list(run_batch(paths[1]).failed) == [paths[1]]
    for time_format, date in [("%d%m%y_%H%M", "2023-03-04"), ("%m%d%y_%H%M", "2023-04-03")]:
        [directory] = run_batch(paths[0], time_format=time_format).separated.values()
        assert f"{date}T08:15:00Z" in (directory / "separation.json").read_text()
        assert f"{date}T08:15:00.000Z" in (directory / "levels.csv").read_text()
    assert run_batch(paths[0], time_format=time_format).skipped
