"""The mapping from a file's frames to clock time."""

from bisect import bisect_right
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from uwsep.audio.embedded_times import parse_embedded_time, parse_harp_segments
from uwsep.audio.start_times import convert_to_utc, format_iso_time, parse_file_name_time
from uwsep.audio.wav_metadata import WavMetadata, read_wav_metadata
from uwsep.support.errors import InputError

_HARP_TIME_RESOLUTION_S = 0.001


class Segment(NamedTuple):
    """Frames that were recorded without a gap."""

    first_frame: int
    frame_count: int
    start_time: datetime


@dataclass(frozen=True)
class Timeline:
    """The clock time of each frame of a file. A duty-cycled file has several segments.

    Times are in UTC if the time zone is known, and naive otherwise.

    Attributes:
        sample_rate: In Hz.
        first_frames: Each segment's first frame, increasing from 0. The last segment has no end.
        start_times: The time of each of `first_frames`.
    """

    sample_rate: float
    first_frames: tuple[int, ...]
    start_times: tuple[datetime, ...]

    def get_time(self, frame_index: int) -> datetime:
        """Return the clock time of a frame of the file."""
        index = max(bisect_right(self.first_frames, frame_index) - 1, 0)
        elapsed_s = (frame_index - self.first_frames[index]) / self.sample_rate
        return self.start_times[index] + timedelta(seconds=elapsed_s)

    def list_segments(self, start: int, stop: int) -> list[Segment]:
        """Split the file's frames from `start` to `stop`, exclusive, at each gap."""
        starts = [start, *(frame for frame in self.first_frames if start < frame < stop)]
        return [
            Segment(first_frame, end_frame - first_frame, self.get_time(first_frame))
            for first_frame, end_frame in zip(starts, [*starts[1:], stop], strict=True)
        ]


def read_timeline(
    path: Path,
    sample_rate: float,
    *,
    utc_offset: float | None = None,
    time_format: str | None = None,
) -> Timeline | None:
    """Return the timeline of the audio file `path`, or None if it has no time. Decodes no audio.

    An x.wav's header takes precedence over the file name, and the name over other metadata, which
    editors copy into clips or set to the time of export.

    Args:
        path: The audio file.
        sample_rate: Its sample rate, in Hz.
        utc_offset: The recorder clock's offset from UTC in hours, for a time that states no zone.
        time_format: The `strptime` format of the timestamp in the name, if it is unconventional.

    Raises:
        InputError: `time_format` does not match, or `utc_offset` is given and there is no time.
    """
    metadata = read_wav_metadata(path)
    name_time = parse_file_name_time(path.name, time_format)
    if metadata and (raw_files := parse_harp_segments(path, metadata)):
        segments = _merge_contiguous_segments(raw_files, metadata.sample_rate)
        if name_time and _is_same_clock_second(name_time, segments[0][1]):
            segments = [(frame, time.replace(tzinfo=name_time.tzinfo)) for frame, time in segments]
    elif start_time := _select_start_time(name_time, metadata):
        segments = [(0, start_time)]
    elif utc_offset is None:
        return None
    else:
        raise InputError(
            f"utc_offset is {utc_offset:g}, but {path} has no time in its name or metadata: "
            "give time_format, such as '%d%m%Y_%H%M', or omit utc_offset"
        )
    return Timeline(
        sample_rate,
        tuple(frame for frame, _ in segments),
        tuple(convert_to_utc(time, utc_offset) for _, time in segments),
    )


def format_start_time(timeline: Timeline | None) -> str | None:
    """Return the time of the first frame in ISO 8601, or None without a timeline."""
    return format_iso_time(timeline.start_times[0]) if timeline else None


def _select_start_time(name_time: datetime | None, metadata: WavMetadata | None) -> datetime | None:
    """Return the name's time, with the zone and fraction of an embedded time that agrees."""
    embedded_time = parse_embedded_time(metadata) if metadata else None
    if not (name_time and embedded_time and _is_same_clock_second(name_time, embedded_time)):
        return name_time or embedded_time
    precise_time = name_time if name_time.microsecond else embedded_time
    return precise_time.replace(tzinfo=name_time.tzinfo or embedded_time.tzinfo)


def _is_same_clock_second(first: datetime, second: datetime) -> bool:
    return abs(first.replace(tzinfo=None) - second.replace(tzinfo=None)) < timedelta(seconds=1)


def _merge_contiguous_segments(
    segments: list[tuple[int, datetime]], sample_rate: float
) -> list[tuple[int, datetime]]:
    """Drop each segment that starts when the previous one ends, within the header's resolution."""
    merged = segments[:1]
    for frame_index, time in segments[1:]:
        previous_frame, previous_time = merged[-1]
        elapsed_s = (time - previous_time).total_seconds()
        if abs(elapsed_s - (frame_index - previous_frame) / sample_rate) > _HARP_TIME_RESOLUTION_S:
            merged.append((frame_index, time))
    return merged
