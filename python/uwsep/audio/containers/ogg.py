"""Splitting a chained Ogg file into its links, and verifying its pages (RFC 3533)."""

import re
import struct
import zlib
from typing import NamedTuple

from uwsep.audio.containers.stream import FileBytes, Stream

# Flags, granule position, serial number, sequence number, checksum and segment count.
_PAGE_HEADER = struct.Struct("<5xBqII4sB")
_CAPTURE_PATTERN = re.compile(b"OggS\0")
_FIRST_PAGE_FLAG, _LAST_PAGE_FLAG = 2, 4
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class _Page(NamedTuple):
    start: int
    stop: int
    flags: int
    granule_position: int
    serial_number: int
    sequence_number: int


def find_ogg_streams(data: FileBytes, start: int) -> list[Stream]:
    """Return the links from `start`. Raise `InputError` if a page is missing or corrupt."""
    streams: list[Stream] = []
    last_pages: dict[int, _Page] = {}
    previous = None
    while page := _find_page(data, previous.stop if previous else start):
        if previous and page.start > previous.stop and not previous.flags & _LAST_PAGE_FLAG:
            raise data.create_damage_error(previous.stop)
        if page.flags & _FIRST_PAGE_FLAG:
            if previous and not previous.flags & _FIRST_PAGE_FLAG:
                streams.append(Stream(start, previous.stop))
                start = page.start
        else:
            predecessor = last_pages.get(page.serial_number)
            # A capture of a live stream skips pages after the headers, whose position is 0.
            if predecessor is None or (
                page.sequence_number != predecessor.sequence_number + 1
                and (predecessor.granule_position or predecessor.sequence_number == 0)
            ):
                raise data.create_damage_error(page.start)
        last_pages[page.serial_number] = previous = page
    return [*streams, Stream(start, previous.stop)] if previous else []


def _find_page(data: FileBytes, start: int) -> _Page | None:
    """Return the first page from `start` whose checksum is correct, or None."""
    while (offset := data.find(_CAPTURE_PATTERN, start)) is not None:
        header = data.read(offset, _PAGE_HEADER.size).ljust(_PAGE_HEADER.size)
        flags, position, serial, sequence, checksum, segment_count = _PAGE_HEADER.unpack(header)
        body_start = offset + _PAGE_HEADER.size
        body = data.read(body_start, segment_count + sum(data.read(body_start, segment_count)))
        if _compute_checksum(header[:22] + bytes(4) + header[26:] + body) == checksum:
            return _Page(offset, body_start + len(body), flags, position, serial, sequence)
        start = offset + 1
    return None


def _compute_checksum(page: bytes) -> bytes:
    """Return Ogg's CRC, which is zlib's with the bit order reversed and no inversions."""
    reflected = zlib.crc32(page.translate(_REVERSED_BITS), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return reflected.to_bytes(4).translate(_REVERSED_BITS)
