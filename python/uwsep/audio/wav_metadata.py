"""Reading the format and metadata chunks of a WAV file."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from uwsep.audio.containers.chunks import iterate_chunks
from uwsep.audio.containers.stream import FileBytes

_FORMAT_FIELDS = struct.Struct("<HHI4xH")
_METADATA_IDS = (b"fmt ", b"harp", b"guan", b"bext", b"LIST")
_MAX_CHUNK_BYTES = 1 << 24
_FLAC_APPLICATION_BLOCK, _FLAC_LAST_BLOCK_FLAG = 2, 0x80


class WavMetadata(NamedTuple):
    format_tag: int
    channel_count: int
    sample_rate: int
    frame_bytes: int
    chunks: dict[bytes, bytes]
    """The content of each chunk that may contain a time."""


def read_wav_metadata(path: Path) -> WavMetadata | None:
    """Return the metadata of a WAV, an RF64, or a FLAC that preserves a WAV's chunks, or None."""
    chunks: dict[bytes, bytes] = {}
    with path.open("rb") as file:
        data = FileBytes(file)
        for chunk_id, start, stop in _locate_chunks(data):
            if chunk_id in _METADATA_IDS:
                content = data.read(start, min(stop - start, _MAX_CHUNK_BYTES))
                chunks[chunk_id] = chunks.get(chunk_id, b"") + content
    if len(chunks.get(b"fmt ", b"")) < _FORMAT_FIELDS.size:
        return None
    return WavMetadata._make((*_FORMAT_FIELDS.unpack_from(chunks[b"fmt "]), chunks))


def _locate_chunks(data: FileBytes) -> Iterator[tuple[bytes, int, int]]:
    """Yield each RIFF chunk's identifier, and the offsets at which its content starts and stops."""
    signature = data.read(0, 4)
    if signature in (b"RIFF", b"RF64"):
        yield from ((chunk.id, chunk.start, chunk.stop) for chunk in iterate_chunks(data, 0))
    elif signature == b"fLaC":
        # `flac --keep-foreign-metadata` stores each chunk in an application block named `riff`.
        offset, is_last = 4, False
        while not is_last and len(header := data.read(offset, 16)) == 16:
            start, offset = offset + 16, offset + 4 + int.from_bytes(header[1:4])
            is_last = header[0] >= _FLAC_LAST_BLOCK_FLAG
            block_type = header[0] % _FLAC_LAST_BLOCK_FLAG
            if (block_type, header[4:8]) == (_FLAC_APPLICATION_BLOCK, b"riff") and start <= offset:
                yield header[8:12], start, offset
