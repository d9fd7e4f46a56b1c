"""Byte ranges of a file that libsndfile can decode as if each were a well-formed file."""

import io
import re
from collections.abc import Buffer
from pathlib import Path
from typing import BinaryIO, NamedTuple

from uwsep.support.errors import InputError

_SEARCH_BLOCK_BYTES = 1 << 20
_MAX_MATCH_BYTES = 64


class Stream(NamedTuple):
    """The bytes of a file from `start` to `stop`, exclusive."""

    start: int
    stop: int
    patches: tuple[tuple[int, bytes], ...] = ()
    """Offsets in the file, and the corrected header fields to read there."""
    reported_size: int | None = None
    """The size that the decoder is told, if it must not estimate a length from the real one."""
    raw_offset: int | None = None
    """The offset of little-endian samples that are too many for the header to declare."""


class FileBytes:
    """Slicing and searching of an open binary file, in constant memory."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.size = file, file.seek(0, io.SEEK_END)
        self.path = Path(file.name)

    def read(self, offset: int, count: int) -> bytes:
        """Return `count` bytes from `offset`, or fewer at the end of the file."""
        self._file.seek(min(offset, self.size))
        return self._file.read(count)

    def find(self, pattern: re.Pattern[bytes], start: int) -> int | None:
        """Return the offset of the first match from `start`, or None."""
        block_bytes = 1 << 10
        while start < self.size:
            if match := pattern.search(self.read(start, block_bytes + _MAX_MATCH_BYTES)):
                return start + match.start()
            start += block_bytes
            block_bytes = min(2 * block_bytes, _SEARCH_BLOCK_BYTES)
        return None

    def create_damage_error(self, offset: int) -> InputError:
        """Return the error for audio that continues after undecodable bytes at `offset`."""
        return InputError(
            f"{self.path} is damaged at byte {offset:,} of {self.size:,}, so the times "
            "of the audio after it are unknown: copy the file again, or split it there"
        )


class StreamFile(io.RawIOBase):
    """A read-only file whose content is a `Stream`."""

    def __init__(self, path: Path, stream: Stream) -> None:
        self._stream, self._position = stream, 0
        self._size = stream.reported_size or stream.stop - stream.start
        self._file = path.open("rb")

    def readinto(self, buffer: Buffer) -> int:
        view, offset = memoryview(buffer), self._stream.start + self._position
        if self._stream.reported_size and self._position + len(view) == self._size:
            view[:] = bytes(len(view))  # mpg123 looks for an ID3v1 tag at the reported end
            return len(view)
        self._file.seek(offset)
        count = self._file.readinto(view[: max(self._stream.stop - offset, 0)])
        for patch_offset, patch in self._stream.patches:
            start, stop = max(patch_offset, offset), min(patch_offset + len(patch), offset + count)
            if start < stop:
                replacement = patch[start - patch_offset : stop - patch_offset]
                view[start - offset : stop - offset] = replacement
        self._position += count
        return count

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max((0, self._position, self._size)[whence] + offset, 0)
        return self._position

    def tell(self) -> int:
        return self._position

    def close(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()
        super().close()
