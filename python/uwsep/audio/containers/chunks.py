"""Containers that declare their audio's length: WAV, RF64, W64, AIFF, CAF and AU."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from uwsep.audio.containers.continuity import is_binary_trailer
from uwsep.audio.containers.stream import FileBytes, Stream
from uwsep.audio.containers.trailers import find_audio_stop, is_trailing_audio


class ChunkLayout(NamedTuple):
    first_chunk_offset: int
    id_bytes: int
    size_field: struct.Struct
    alignment: int
    audio_id: bytes
    audio_prefix_bytes: int = 0
    """The bytes of the audio chunk that precede the samples."""
    size_bias: int = 0
    """The bytes of a chunk's header that its size field includes."""


class Chunk(NamedTuple):
    id: bytes
    start: int
    stop: int
    size_offset: int
    """The offset of the field that declares its size."""
    size_field: struct.Struct


_UINT64 = struct.Struct("<Q")
_RIFF = ChunkLayout(12, 4, struct.Struct("<I"), 2, b"data")
_LAYOUTS = {
    b"RIFF": _RIFF,
    b"RF64": _RIFF,
    b"RIFX": _RIFF._replace(size_field=struct.Struct(">I")),
    b"riff": ChunkLayout(40, 16, _UINT64, 8, b"data", size_bias=24),
    b"FORM": ChunkLayout(12, 4, struct.Struct(">I"), 2, b"SSND", audio_prefix_bytes=8),
    b"caff": ChunkLayout(8, 4, struct.Struct(">Q"), 1, b"data", audio_prefix_bytes=4),
}
_AU_FIELDS = {b".snd": struct.Struct(">I"), b"dns.": struct.Struct("<I")}


def iterate_chunks(data: FileBytes, start: int) -> Iterator[Chunk]:
    """Yield the chunks of the container at `start`, up to the first invalid chunk header."""
    if (layout := _LAYOUTS.get(data.read(start, 4))) is None:
        return
    offset, ds64_offset = start + layout.first_chunk_offset, None
    header_bytes = layout.id_bytes + layout.size_field.size
    while len(header := data.read(offset, header_bytes)) == header_bytes:
        chunk_id = header[:4]
        if not all(32 <= byte < 127 for byte in chunk_id) or chunk_id in _LAYOUTS:
            return
        size_offset, size_field = offset + layout.id_bytes, layout.size_field
        if chunk_id == b"ds64" and offset + 24 <= data.size:
            ds64_offset = offset + 16
        elif chunk_id == b"data" and ds64_offset:
            size_offset, size_field = ds64_offset, _UINT64
        [size] = size_field.unpack(data.read(size_offset, size_field.size))
        size = max(size - layout.size_bias, 0)
        if chunk_id == layout.audio_id:
            size = max(size, layout.audio_prefix_bytes)
        content_start = offset + header_bytes
        yield Chunk(chunk_id, content_start, content_start + size, size_offset, size_field)
        offset = content_start + size
        padding = data.read(offset, -size % layout.alignment)
        if not padding.isalpha():  # some writers omit the padding
            offset += len(padding)


def find_chunked_streams(data: FileBytes, start: int) -> list[Stream]:
    """Return a stream with its true length for each container from `start`, if there is one."""
    streams = []
    while located := _locate_stream(data, start):
        stream, start = located
        streams.append(stream)
    return streams


def _locate_stream(data: FileBytes, start: int) -> tuple[Stream, int] | None:
    """Return the stream of the container at `start`, and the offset at which another may start."""
    signature = data.read(start, 4)
    if (field := _AU_FIELDS.get(signature)) and start + 24 <= data.size:
        header_size, size = (field.unpack(data.read(start + offset, 4))[0] for offset in (4, 8))
        audio_start = start + max(header_size, 24)
        audio = Chunk(b"data", audio_start, audio_start + size, start + 8, field)
        layout, later_chunks = _RIFF, []
    else:
        chunks = iterate_chunks(data, start)
        audio_chunks = (chunk for chunk in chunks if chunk.id == _LAYOUTS[signature].audio_id)
        if (first_audio_chunk := next(audio_chunks, None)) is None:
            return None
        audio, layout = first_audio_chunk, _LAYOUTS[signature]
        later_chunks = [chunk for chunk in chunks if chunk.stop <= data.size]

    stop = later_chunks[-1].stop if later_chunks else audio.stop
    alignment = 1 if signature in _AU_FIELDS else layout.alignment
    padded_stop = min(stop + (start - stop) % alignment, data.size)
    # libsndfile reads a W64 file to its end, regardless of the declared size.
    complete_stream = Stream(start, audio.stop if signature == b"riff" else padded_stop)
    for next_start in (stop, padded_stop) if stop <= data.size else ():
        if data.read(next_start, 4) == signature:  # files that were concatenated
            return complete_stream, next_start
    samples_start = audio.start + layout.audio_prefix_bytes
    # Samples can resemble one chunk header, but not two, nor one that ends with the file.
    has_metadata = len(later_chunks) > 1 or (later_chunks and data.size - stop < 1 << 16)
    if audio.stop <= data.size and (
        has_metadata or not is_trailing_audio(data, samples_start, audio.stop)
    ):
        return complete_stream, data.size

    stop = find_audio_stop(data, samples_start)
    size = max(stop - audio.start, 0) + layout.size_bias
    if size >= 256**audio.size_field.size - 1:
        if signature == b"RIFF":
            return Stream(start, stop, raw_offset=samples_start), data.size
        if signature not in _AU_FIELDS:
            raise data.create_damage_error(audio.stop)
        size = 2**32 - 1  # AU's value for an unknown size
    patches = [(audio.size_offset, audio.size_field.pack(size))]
    if signature in (b"RIFF", b"RIFX", b"FORM"):
        patches.append((start + 4, layout.size_field.pack(min(stop - start - 8, 2**32 - 1))))
    extended_stream = Stream(start, stop, tuple(patches))
    if audio.stop <= data.size and is_binary_trailer(data.path, complete_stream, extended_stream):
        return complete_stream, data.size
    return extended_stream, data.size
