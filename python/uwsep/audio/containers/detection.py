"""Identifying a file's container from its content, and finding its streams."""

import re
from pathlib import Path

from uwsep.audio.containers.chunks import find_chunked_streams, iterate_chunks
from uwsep.audio.containers.mpeg import find_mpeg_streams
from uwsep.audio.containers.ogg import find_ogg_streams
from uwsep.audio.containers.stream import FileBytes, Stream
from uwsep.audio.containers.trailers import skip_id3v2_tags
from uwsep.audio.recording import check_audio_limits
from uwsep.audio.wav_metadata import read_wav_metadata
from uwsep.support.errors import InputError

_FLAC_SIGNATURE = re.compile(b"fLaC[\0\x80]\0\0\x22")
_FLAC_BIT_DEPTHS = (8, 16, 24)
_MPEG_FORMAT_TAG = 0x55


def find_streams(path: Path) -> list[Stream]:
    """Return the file's streams in order: several if files were concatenated to make it."""
    if metadata := read_wav_metadata(path):
        check_audio_limits(str(path), metadata.sample_rate, metadata.channel_count)
    with path.open("rb") as file:
        data = FileBytes(file)
        start = skip_id3v2_tags(data, 0)
        if metadata and metadata.format_tag == _MPEG_FORMAT_TAG:
            start = next((x.start for x in iterate_chunks(data, 0) if x.id == b"data"), start)
        if _FLAC_SIGNATURE.match(data.read(start, 8)):
            streams = _find_flac_streams(path, data, start)
        elif data.read(start, 4) == b"OggS":
            streams = find_ogg_streams(data, start)
        else:
            streams = find_chunked_streams(data, start) or find_mpeg_streams(data, start)
        return streams or [Stream(0, data.size)]


def _find_flac_streams(path: Path, data: FileBytes, start: int) -> list[Stream]:
    bit_depth = (int.from_bytes(data.read(start + 20, 2)) >> 4 & 31) + 1
    if bit_depth not in _FLAC_BIT_DEPTHS:
        raise InputError(
            f"{path} is a {bit_depth}-bit FLAC, but only 8, 16 and 24 bits can be decoded: "
            "convert it to WAV"
        )
    streams = []
    while (stop := data.find(_FLAC_SIGNATURE, start + 1)) is not None:
        streams.append(Stream(start, stop))
        start = stop
    return [*streams, Stream(start, data.size)]
