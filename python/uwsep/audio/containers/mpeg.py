"""Splitting MPEG audio, such as MP3, into the streams that were concatenated to make it."""

import re
from functools import lru_cache
from typing import NamedTuple

from uwsep.audio.containers.stream import FileBytes, Stream
from uwsep.audio.containers.trailers import skip_id3v2_tags

# ISO/IEC 11172-3 and 13818-3, by whether the version is MPEG-1, and by layer.
_LOW_BITRATES_KBPS = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
_BITRATES_KBPS = {
    (True, 1): tuple(range(32, 449, 32)),
    (True, 2): (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    (True, 3): (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    (False, 1): (32, 48, 56, 64, 80, 96, 112, 128, 144, 160, 176, 192, 224, 256),
    (False, 2): _LOW_BITRATES_KBPS,
    (False, 3): _LOW_BITRATES_KBPS,
}
_MAX_BITRATE_RATIO = 32
_MIN_RUN_FRAMES = 4  # fewer valid headers in sequence can occur by chance
_SYNC = re.compile(rb"\xff[\xe2-\xe7\xf2-\xf7\xfa-\xff][\x10-\xeb]")
_TAG_SIGNATURES = (b"ID3", b"TAG", b"APETAGEX", b"LYRICSBEGIN")


class _FrameHeader(NamedTuple):
    frame_bytes: int
    audio_format: tuple[int, int, bool]
    """The sample rate, the layer, and whether it is mono."""
    xing_offset: int


def find_mpeg_streams(data: FileBytes, start: int) -> list[Stream]:
    """Return the streams from `start`. Raise `InputError` if frames are missing between them."""
    streams: list[Stream] = []
    offset = start if _read_header(data, start) else None
    while offset is not None:
        stream, is_complete = _scan_stream(data, offset)
        if stream.stop == offset:  # a truncated frame
            break
        streams.append(stream)
        offset = _find_frame_run(data, skip_id3v2_tags(data, stream.stop))
        is_tag = data.read(stream.stop, 16).startswith(_TAG_SIGNATURES)
        if offset not in (None, stream.stop) and not (is_complete or is_tag):
            raise data.create_damage_error(stream.stop)
    return streams


def _scan_stream(data: FileBytes, start: int) -> tuple[Stream, bool]:
    """Return the frames up to the next stream, and whether a Xing header declares that many."""
    first_header = header = _read_header(data, start)
    assert first_header is not None
    declared_count = _read_declared_frame_count(data, start, first_header)
    offset, frame_count = start, 0
    while (
        header
        and header.audio_format == first_header.audio_format
        and offset + header.frame_bytes <= data.size
        and (offset == start or _read_declared_frame_count(data, offset, header) is None)
    ):
        offset, frame_count = offset + header.frame_bytes, frame_count + 1
        header = _read_header(data, offset)
    if declared_count is not None:
        if frame_count - 1 <= declared_count:
            return Stream(start, offset), frame_count - 1 == declared_count
        start += first_header.frame_bytes  # the decoder would stop at the stale count
    # libsndfile stops at a length that it estimates from the size and the first frame's bitrate.
    return Stream(start, offset, reported_size=_MAX_BITRATE_RATIO * (offset - start)), False


def _find_frame_run(data: FileBytes, start: int) -> int | None:
    """Return the offset of the first sequence of valid frames from `start`, or None."""
    while (candidate := data.find(_SYNC, start)) is not None:
        offset = candidate
        formats: list[tuple[int, int, bool]] = []
        while len(formats) < _MIN_RUN_FRAMES and (header := _read_header(data, offset)):
            offset += header.frame_bytes
            formats.append(header.audio_format)
        is_run = len(formats) == _MIN_RUN_FRAMES or (len(formats) > 1 and offset == data.size)
        if is_run and len(set(formats)) == 1:
            return candidate
        start = candidate + 1
    return None


def _read_declared_frame_count(data: FileBytes, offset: int, header: _FrameHeader) -> int | None:
    """Return the frame count in a Xing header, 0 if it has none, or None for an audio frame."""
    fields = data.read(offset + header.xing_offset, 12).ljust(12, b"\0")
    if fields[:7] not in (b"Xing\0\0\0", b"Info\0\0\0"):
        return None
    return int.from_bytes(fields[8:]) * (fields[7] & 1)


def _read_header(data: FileBytes, offset: int) -> _FrameHeader | None:
    return _parse_header(data.read(offset, 4))


@lru_cache(maxsize=1024)
def _parse_header(header: bytes) -> _FrameHeader | None:
    if len(header) < 4 or not _SYNC.match(header) or (rate_index := header[2] >> 2 & 3) == 3:
        return None
    version, layer = header[1] >> 3 & 3, 4 - (header[1] >> 1 & 3)
    is_mpeg1, is_mono, padding = version == 3, header[3] >> 6 == 3, header[2] >> 1 & 1
    sample_rate = (44100, 48000, 32000)[rate_index] // {3: 1, 2: 2, 0: 4}[version]
    bitrate = 1000 * _BITRATES_KBPS[is_mpeg1, layer][(header[2] >> 4) - 1]
    if layer == 1:
        frame_bytes = 4 * (12 * bitrate // sample_rate + padding)
    else:
        frame_bytes = (144 if is_mpeg1 or layer == 2 else 72) * bitrate // sample_rate + padding
    side_info_bytes = (17 if is_mono else 32) if is_mpeg1 else (9 if is_mono else 17)
    return _FrameHeader(frame_bytes, (sample_rate, layer, is_mono), 4 + side_info_bytes)
