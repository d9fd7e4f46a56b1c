"""Arranging files into series: one channel of one recorder, with each instant counted once."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from uwsep.audio.reading import open_recording
from uwsep.audio.start_times import format_iso_time
from uwsep.audio.timeline import read_timeline
from uwsep.reporting.recorders import assign_directory_names, identify_recorder
from uwsep.separation.batch.fingerprints import Fingerprint, fingerprint_file
from uwsep.support.errors import InputError

MINUTES_PER_DAY = 1440
SECONDS_PER_DAY = 86_400
MIN_SAMPLE_RATE = 100
_EPOCH = datetime(1970, 1, 1)
_TIMESTAMP_RESOLUTION_S = 1  # a shorter overlap is a rounded timestamp, and not repeated audio


class Span(NamedTuple):
    """Frames of a file that were recorded without a gap."""

    start_s: float
    """Seconds since 1970 on the series' clock."""
    first_frame: int
    frame_count: int


@dataclass(frozen=True, eq=False)
class SourceFile:
    """An input file's header, times and fingerprint."""

    path: Path
    recorder: str
    fingerprint: Fingerprint
    sample_rate: int
    channel_count: int
    frame_count: int
    spans: tuple[Span, ...]
    is_utc: bool


@dataclass(frozen=True)
class Series:
    """One channel of one recorder."""

    name: str
    recorder_name: str
    channel_index: int
    is_utc: bool
    spans_by_file: dict[SourceFile, tuple[Span, ...]]
    """In time order: the spans of each file that no earlier file covers."""
    overlap_s: float
    """The duration of the omitted audio."""


def inspect_file(
    path: Path,
    relative_path: Path,
    utc_offset: float | None,
    time_format: str | None,
    recorder_pattern: re.Pattern[str] | None,
) -> SourceFile:
    """Read the header of `path`. Raise `InputError` if it is not audio with a clock time."""
    fingerprint = fingerprint_file(path)
    with open_recording(path) as recording:
        sample_rate = int(recording.sample_rate)
    if sample_rate < MIN_SAMPLE_RATE:
        raise InputError(f"{path} is at {sample_rate} Hz, below the limit of {MIN_SAMPLE_RATE} Hz")
    timeline = read_timeline(path, sample_rate, utc_offset=utc_offset, time_format=time_format)
    if timeline is None:
        raise InputError(
            f"{path} has no time in its name or metadata: give time_format, such as "
            "'%d%m%Y_%H%M', or add a time such as 20230304T101500Z to its name"
        )
    spans = tuple(
        Span((time.replace(tzinfo=None) - _EPOCH).total_seconds(), first_frame, frame_count)
        for first_frame, frame_count, time in timeline.list_segments(0, recording.frame_count)
    )
    return SourceFile(
        path,
        identify_recorder(relative_path, time_format, recorder_pattern),
        fingerprint,
        sample_rate,
        recording.channel_count,
        recording.frame_count,
        spans,
        is_utc=timeline.start_times[0].tzinfo is not None,
    )


def group_into_series(files: Iterable[SourceFile], channels: Sequence[int] | None) -> list[Series]:
    """Return a series for each recorder and each of its `channels`, by default all."""
    files_by_recorder = defaultdict(list)
    for file in files:
        files_by_recorder[file.recorder].append(file)
    series_list = []
    for recorder, name in assign_directory_names(files_by_recorder).items():
        recorder_files = files_by_recorder[recorder]
        examples = {file.is_utc: file.path for file in recorder_files}
        if len(examples) > 1:
            raise InputError(
                f"{examples[True]} has a time zone, but {examples[False]} has none: give utc_offset"
            )
        channel_count = max(file.channel_count for file in recorder_files)
        if channels is not None and max(channels) >= channel_count:
            raise InputError(
                f"channels is {list(channels)}, but {recorder_files[0].path} has {channel_count}, "
                "counted from 0"
            )
        for index in range(channel_count) if channels is None else channels:
            spans_by_file, overlap_s = _remove_overlaps(
                [file for file in recorder_files if index < file.channel_count]
            )
            series_name = f"{name}_ch{index}" if channel_count > 1 else name
            series_list.append(
                Series(series_name, name, index, True in examples, spans_by_file, overlap_s)
            )
    return series_list


def convert_to_datetime(time_s: float) -> datetime:
    """Return the naive time that is `time_s` seconds after the start of 1970."""
    return _EPOCH + timedelta(seconds=time_s)


def format_clock_time(time_s: float, is_utc: bool, timespec: str = "seconds") -> str:
    """Return ISO 8601, with `Z` only if the clock is known to be UTC."""
    time = convert_to_datetime(time_s)
    return format_iso_time(time.replace(tzinfo=UTC if is_utc else None), timespec)


def format_day(day: int) -> str:
    """Return `YYYYMMDD` for a count of days since 1970."""
    return f"{convert_to_datetime(day * SECONDS_PER_DAY):%Y%m%d}"


def _remove_overlaps(files: list[SourceFile]) -> tuple[dict[SourceFile, tuple[Span, ...]], float]:
    """Trim the start of each span to the end of the earlier ones. Return the trimmed duration."""
    entries = [(span, file) for file in files for span in file.spans]
    entries.sort(key=lambda entry: (entry[0].start_s, -entry[0].frame_count))
    retained_spans, covered_until_s, overlap_s = defaultdict(list), -float("inf"), 0.0
    for (start_s, first_frame, frame_count), file in entries:
        end_s, trimmed_count = start_s + frame_count / file.sample_rate, 0
        if covered_until_s - start_s > _TIMESTAMP_RESOLUTION_S or covered_until_s >= end_s:
            trimmed_count = min(round((covered_until_s - start_s) * file.sample_rate), frame_count)
        trimmed_s = trimmed_count / file.sample_rate
        overlap_s, covered_until_s = overlap_s + trimmed_s, max(covered_until_s, end_s)
        if trimmed_count < frame_count:
            retained_spans[file].append(
                Span(start_s + trimmed_s, first_frame + trimmed_count, frame_count - trimmed_count)
            )
    return {file: tuple(spans) for file, spans in retained_spans.items()}, overlap_s
