"""Decoding one stream of a file with libsndfile."""

import io
import os
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

from uwsep.audio.containers.stream import Stream, StreamFile
from uwsep.audio.recording import check_audio_limits
from uwsep.support.errors import InputError

_DECODE_BLOCK_FRAMES = 1 << 16
# A decoding error within this distance of the end of the file is truncation, not corruption.
_MAX_TRUNCATED_TAIL_BYTES = 1 << 16
_FLAC_LENGTH_OFFSET = 22  # of the low 32 bits of STREAMINFO's sample count


class StreamInfo(NamedTuple):
    """A stream, and what decoding it showed."""

    stream: Stream
    sample_rate: int
    channel_count: int
    dtype: np.dtype
    frame_count: int
    is_seekable: bool


class _SoundFile(soundfile.SoundFile):
    def seekable(self) -> bool:
        # soundfile seeks after each read of a seekable file. That fails in an unfinished FLAC,
        # and makes an MP3 decoder discard its bit reservoir.
        return False


class StreamDecoder:
    """An open stream. `position` is the index of the next frame to decode."""

    def __init__(self, path: Path, stream: Stream) -> None:
        self._path, self.stream, self.position = path, stream, 0
        try:
            with ExitStack() as stack:
                self._sound_file = self._open_sound_file(stack)
                check_audio_limits(
                    str(path), self._sound_file.samplerate, self._sound_file.channels
                )
                self._open_files = stack.pop_all()
        except soundfile.LibsndfileError as error:
            raise InputError(f"{path} can't be read as audio: {error.error_string}") from error
        self._dtype = np.dtype(np.float64 if self._sound_file.subtype == "DOUBLE" else np.float32)

    def close(self) -> None:
        """Close the file."""
        self._open_files.close()

    def seek(self, frame_index: int) -> None:
        """Move to `frame_index`, in a stream that is seekable."""
        try:
            self.position = self._sound_file.seek(frame_index)
        except soundfile.LibsndfileError as error:
            raise self._create_damage_error(frame_index) from error

    def skip_to(self, frame_index: int) -> None:
        """Decode and discard the frames before `frame_index`."""
        while self.position < frame_index:
            self.decode(min(frame_index - self.position, _DECODE_BLOCK_FRAMES))

    def decode(self, count: int) -> np.ndarray:
        """Return the next `(count, channels)`."""
        if len(frames := self._decode_available(count)) < count:
            raise self._create_damage_error(self.position)
        return frames

    def _open_sound_file(self, stack: ExitStack) -> _SoundFile:
        path, stream = self._path, self.stream
        self._file: io.RawIOBase
        if stream == Stream(0, path.stat().st_size):
            self._file = stack.enter_context(io.FileIO(path))
            # Given a descriptor, libsndfile detects the format from the content. It closes the
            # descriptor on failure, so it gets a duplicate.
            return stack.enter_context(_SoundFile(os.dup(self._file.fileno())))
        self._file = stack.enter_context(StreamFile(path, stream))
        sound_file = stack.enter_context(_SoundFile(self._file))
        if stream.raw_offset is None:
            return sound_file
        if not soundfile.check_format("RAW", sound_file.subtype):
            raise InputError(f"{path} is {sound_file.subtype}, which is limited to 4 GiB")
        raw_file = stack.enter_context(StreamFile(path, Stream(stream.raw_offset, stream.stop)))
        raw_format = sound_file.samplerate, sound_file.channels, sound_file.subtype
        return stack.enter_context(_SoundFile(raw_file, "r", *raw_format, "LITTLE", "RAW"))

    def _can_decode_frame(self, frame_index: int) -> bool:
        try:
            self.seek(frame_index)
            self.decode(1)
        except InputError:
            return False
        return True

    def _count_frames(self) -> int:
        while len(self._decode_available(_DECODE_BLOCK_FRAMES)) == _DECODE_BLOCK_FRAMES:
            pass
        unread_bytes = self.stream.stop - self.stream.start - self._file.tell()
        if (
            self._sound_file.format in ("FLAC", "MP3", "OGG")
            and unread_bytes > _MAX_TRUNCATED_TAIL_BYTES
        ):
            raise self._create_damage_error(self.position)
        return self.position

    def _decode_available(self, count: int) -> np.ndarray:
        """Return up to `count` frames: fewer at the end of the stream or at a decoding error."""
        # NumPy converts 16-bit samples several times faster than libsndfile, to the same values.
        is_16_bit = self._sound_file.subtype == "PCM_16"
        frames = np.empty(
            (count, self._sound_file.channels), np.int16 if is_16_bit else self._dtype
        )
        try:
            frames = self._sound_file.read(out=frames)
        except soundfile.LibsndfileError:
            frames = frames[: max(self._sound_file.tell() - self.position, 0)]
        self.position += len(frames)
        return frames * np.float32(2**-15) if is_16_bit else frames

    def _create_damage_error(self, frame_index: int) -> InputError:
        time_s = frame_index / self._sound_file.samplerate
        origin = f" of the stream at byte {self.stream.start:,}" if self.stream.start else ""
        return InputError(
            f"{self._path} is damaged near {time_s:.1f} s{origin}, and can't be decoded"
        )

    @classmethod
    def inspect_stream(cls, path: Path, stream: Stream) -> StreamInfo:
        """Return a stream's format and true length, which may require decoding all of it."""
        with ExitStack() as stack:

            def open_decoder(stream: Stream) -> StreamDecoder:
                return stack.enter_context(closing(cls(path, stream)))

            decoder = open_decoder(stream)
            header = decoder._sound_file
            is_seekable = header.format not in ("MP3", "OGG") and decoder._can_decode_frame(
                header.frames - 1
            )
            if is_seekable and header.format == "FLAC":
                # libsndfile stops at the declared length, and 0 declares that it is unknown.
                patch = stream.start + _FLAC_LENGTH_OFFSET, bytes(4)
                unbounded_stream = stream._replace(patches=(patch,))
                if open_decoder(unbounded_stream)._can_decode_frame(header.frames):
                    stream, is_seekable = unbounded_stream, False
            frame_count = header.frames if is_seekable else open_decoder(stream)._count_frames()
            audio_format = header.samplerate, header.channels, decoder._dtype
            return StreamInfo(stream, *audio_format, frame_count, is_seekable)
