"""Start times in a WAV file's metadata: HARP, GUANO, AudioMoth and Broadcast Wave."""

import re
import struct
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from pathlib import Path

from uwsep.audio.wav_metadata import WavMetadata
from uwsep.support.errors import InputError

# The layouts are those of Triton's `rdxwavhd.m`.
_HARP_HEADER = struct.Struct("<B35xH18x")  # version, raw file count
_HARP_RAW_FILE = struct.Struct("<6BH4xI16x")  # date and time, milliseconds, byte length
_HARP_VERSIONS_WITH_CHANNEL_FIELDS = (2, ord("2"))
# EBU Tech 3285: OriginationDate, OriginationTime, and TimeReference in frames since midnight.
_BEXT_TIMES = struct.Struct("<320x18sQ")
_GUANO_TIMESTAMP = re.compile(rb"^[ \t]*Timestamp[ \t]*:[ \t]*([ -~]+)", re.MULTILINE)
_AUDIOMOTH_COMMENT = re.compile(
    rb"Recorded at (\d\d:\d\d:\d\d)(?:\.\d+)? (\d\d/\d\d/\d{4}) \(UTC(?:([+-])(\d+)(?::(\d+))?)?\)"
)


def parse_harp_segments(path: Path, metadata: WavMetadata) -> list[tuple[int, datetime]]:
    """Return the first frame and the start time of each raw file of an x.wav, in file order."""
    if (chunk := metadata.chunks.get(b"harp")) is None:
        return []
    segments, byte_count = [], 0
    try:
        version, raw_file_count = _HARP_HEADER.unpack_from(chunk)
        extra_bytes = 4 * metadata.channel_count * (version in _HARP_VERSIONS_WITH_CHANNEL_FIELDS)
        for index in range(raw_file_count):
            offset = _HARP_HEADER.size + extra_bytes + index * (_HARP_RAW_FILE.size + extra_bytes)
            year, month, day, hour, minute, second, milliseconds, byte_length = (
                _HARP_RAW_FILE.unpack_from(chunk, offset)
            )
            if byte_length:
                time = datetime(2000 + year, month, day, hour, minute)
                time += timedelta(seconds=second, milliseconds=milliseconds)
                segments.append((byte_count // metadata.frame_bytes, time))
                byte_count += byte_length
    except (struct.error, ValueError, ZeroDivisionError) as error:
        raise InputError(
            f"{path} has a damaged harp chunk, so its times are unknown: {error}"
        ) from error
    return segments


def parse_embedded_time(metadata: WavMetadata) -> datetime | None:
    """Return the first valid time in GUANO, an AudioMoth comment or `bext`, or None."""
    for parse_time in (_parse_guano_time, _parse_audiomoth_time, _parse_bext_time):
        with suppress(ValueError, ZeroDivisionError, struct.error):  # fields may be blank or zero
            if time := parse_time(metadata):
                return time
    return None


def _parse_guano_time(metadata: WavMetadata) -> datetime | None:
    match = _GUANO_TIMESTAMP.search(metadata.chunks.get(b"guan", b""))
    if not match:
        return None
    # Wildlife Acoustics recorders write an offset without a leading zero, such as `-4:00`.
    return datetime.fromisoformat(re.sub(r"(?<=[+-])(?=\d:)", "0", match[1].decode().strip()))


def _parse_audiomoth_time(metadata: WavMetadata) -> datetime | None:
    if not (match := _AUDIOMOTH_COMMENT.search(metadata.chunks.get(b"LIST", b""))):
        return None
    clock, date, sign, hours, minutes = (group.decode() for group in match.groups(b"0"))
    offset = timedelta(hours=int(sign + hours), minutes=int(sign + minutes))
    return datetime.strptime(date + clock, "%d/%m/%Y%H:%M:%S").replace(tzinfo=timezone(offset))


def _parse_bext_time(metadata: WavMetadata) -> datetime | None:
    text, frames_since_midnight = _BEXT_TIMES.unpack_from(metadata.chunks.get(b"bext", b""))
    # The standard allows several separators.
    time = datetime.strptime(re.sub(r"\D", " ", text.decode()), "%Y %m %d%H %M %S")
    # TimeReference is more precise, but may be a timecode that is unrelated to the clock.
    seconds_since_midnight = 3600 * time.hour + 60 * time.minute + time.second
    difference_s = frames_since_midnight / metadata.sample_rate - seconds_since_midnight
    return time + timedelta(seconds=difference_s) if abs(difference_s) < 2 else time
