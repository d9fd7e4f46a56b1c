"""Decoding WAV or raw PCM from a pipe.

libsndfile reads pipes too, but stops at the length in the header. sox, ffmpeg and arecord write a
placeholder there, which a stream of some hours exceeds.
"""

import io
import sys
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import soundfile

from uwsep.audio.pipe_reader import PipeReader
from uwsep.audio.recording import check_audio_limits
from uwsep.support.checks import validate_integer
from uwsep.support.errors import InputError

STREAM_NAME = "stdin"
# Each encoding has ffmpeg's name, and maps to libsndfile's subtype and the bytes per sample.
_ENCODINGS = {
    "u8": ("PCM_U8", 1),
    "s8": ("PCM_S8", 1),
    "mulaw": ("ULAW", 1),
    "alaw": ("ALAW", 1),
    **{
        f"s{bits}{end}": (f"PCM_{bits}", bits // 8) for bits in (16, 24, 32) for end in ("le", "be")
    },
    **{f"f32{end}": ("FLOAT", 4) for end in ("le", "be")},
    **{f"f64{end}": ("DOUBLE", 8) for end in ("le", "be")},
}
_WAV_SIGNATURES = (b"RIFF", b"RF64")
_OTHER_SIGNATURES = (b"fLaC", b"OggS", b"FORM", b".snd", b"caff", b"riff", b"RIFX")
_CONVERSION_HINT = "convert it with `ffmpeg -i - -f wav -c:a pcm_f32le -`"
_MAX_FORMAT_CHUNK_BYTES = 1 << 12
_MAX_DECODE_BYTES = 1 << 19
_MAX_BACKLOG_S, _MAX_BACKLOG_BYTES = 60, 1 << 28


class PcmFormat(NamedTuple):
    """The layout of interleaved samples."""

    sample_rate: int
    channel_count: int
    encoding: str

    @property
    def frame_bytes(self) -> int:
        """The size of one sample of every channel."""
        return self.channel_count * _ENCODINGS[self.encoding][1]

    @property
    def dtype(self) -> str:
        """The type of the decoded samples, as for a file."""
        return "float64" if self.encoding.startswith("f64") else "float32"

    def decode_samples(self, data: bytes) -> np.ndarray:
        """Return whole frames as `(channels, samples)`."""
        frames, _ = soundfile.read(
            io.BytesIO(data),
            dtype=self.dtype,
            always_2d=True,
            samplerate=self.sample_rate,
            channels=self.channel_count,
            format="RAW",
            subtype=_ENCODINGS[self.encoding][0],
            endian="BIG" if self.encoding.endswith("be") else "LITTLE",
        )
        return frames.T

    def __str__(self) -> str:
        return f"{self.channel_count}-channel {self.encoding} at {self.sample_rate} Hz"


def validate_raw_format(
    sample_rate: int | None, channel_count: int | None, encoding: str | None
) -> PcmFormat | None:
    """Return the format of raw PCM, or None if no argument is given."""
    if (sample_rate, channel_count, encoding) == (None, None, None):
        return None
    if sample_rate is None or channel_count is None or encoding is None:
        raise InputError(
            "raw PCM needs all of --sample-rate, --channel-count and --encoding, and WAV needs none"
        )
    if (name := encoding.strip().lower()) not in _ENCODINGS:
        raise InputError(f"encoding must be one of {', '.join(_ENCODINGS)}, not {encoding!r}")
    check_audio_limits(STREAM_NAME, sample_rate, validate_integer(channel_count, "channel_count"))
    return PcmFormat(sample_rate, channel_count, name)


class PcmStream:
    """The audio in a pipe: raw PCM of `raw_format`, or else one or more WAV files."""

    def __init__(self, reader: PipeReader, raw_format: PcmFormat | None) -> None:
        self._reader = reader
        self._remaining_bytes, self._trailer_bytes = sys.maxsize, 0
        if not (signature := reader.peek_bytes(4)):
            raise InputError(f"{STREAM_NAME} ended before any audio arrived")
        if signature in _OTHER_SIGNATURES:
            raise InputError(f"{STREAM_NAME} is neither WAV nor raw PCM: {_CONVERSION_HINT}")
        if signature in _WAV_SIGNATURES:
            self.format = self._read_wav_header()
            if raw_format not in (None, self.format):
                raise InputError(
                    f"{STREAM_NAME} is a WAV of {self.format}, not {raw_format}: omit "
                    "--sample-rate, --channel-count and --encoding"
                )
        elif raw_format:
            self.format = raw_format
        else:
            raise InputError(
                f"{STREAM_NAME} has no WAV header: for raw PCM, give --sample-rate, "
                f"--channel-count and --encoding; otherwise {_CONVERSION_HINT}"
            )
        backlog_bytes = _MAX_BACKLOG_S * self.format.sample_rate * self.format.frame_bytes
        reader.max_buffered_bytes = min(max(backlog_bytes, _MAX_DECODE_BYTES), _MAX_BACKLOG_BYTES)

    def iterate_blocks(self) -> Iterator[np.ndarray]:
        """Yield `(channels, samples)` as they arrive. An incomplete last frame is dropped."""
        frame_bytes = self.format.frame_bytes
        while True:
            while self._remaining_bytes < frame_bytes:
                self._continue_after_data_chunk()
            max_bytes = min(self._remaining_bytes, _MAX_DECODE_BYTES)
            if not (data := self._reader.read_frames(frame_bytes, max_bytes)):
                return
            self._remaining_bytes -= len(data)
            yield self.format.decode_samples(data)

    def _continue_after_data_chunk(self) -> None:
        """Skip any metadata, and the header of a concatenated file. Anything else is more audio."""
        if self._trailer_bytes >= 8:  # the size of a chunk header
            self._reader.skip_bytes(self._remaining_bytes + self._trailer_bytes)
        self._remaining_bytes, next_bytes = sys.maxsize, self._reader.peek_bytes(13)
        if len(next_bytes) == 1:  # the padding of a chunk of odd size
            self._reader.skip_bytes(1)
        for offset in (0, 1):
            header = next_bytes[offset:]
            if header[:4] in _WAV_SIGNATURES and header[8:12] == b"WAVE":
                self._reader.skip_bytes(offset)
                if (next_format := self._read_wav_header()) != self.format:
                    raise InputError(
                        f"{STREAM_NAME} changes from {self.format} to {next_format}: separate "
                        "each format on its own"
                    )

    def _read_wav_header(self) -> PcmFormat:
        """Consume the bytes before the samples, and store the sizes that they declare."""
        reader, contents = self._reader, dict[bytes, bytes]()
        riff_size, offset = _parse_size(reader.read_bytes(12)[4:8]), 4
        while len(header := reader.read_bytes(8)) == 8 and header[:4] != b"data":
            size = _parse_size(header[4:])
            size += size % 2
            if header[:4] in (b"fmt ", b"ds64"):
                contents[header[:4]] = reader.peek_bytes(min(size, _MAX_FORMAT_CHUNK_BYTES))
            reader.skip_bytes(size)
            offset += 8 + size
        if len(header) < 8 or b"fmt " not in contents:
            raise InputError(f"{STREAM_NAME} has an incomplete WAV header: it needs fmt and data")
        data_size = _parse_size(header[4:])
        if sizes := contents.get(b"ds64"):
            riff_size, data_size = _parse_size(sizes[:8]), _parse_size(sizes[8:16])
        self._remaining_bytes = data_size
        self._trailer_bytes = riff_size - (offset + 8 + data_size) if data_size else 0
        return _parse_format_chunk(contents[b"fmt "])


def _parse_size(field: bytes) -> int:
    return int.from_bytes(field, "little")


def _parse_format_chunk(content: bytes) -> PcmFormat:
    """Return the format that libsndfile reads from a WAV file with this `fmt ` chunk."""
    body = b"WAVEfmt %bdata\0\0\0\0" % (len(content).to_bytes(4, "little") + content)
    try:
        info = soundfile.info(io.BytesIO(b"RIFF" + len(body).to_bytes(4, "little") + body))
    except soundfile.LibsndfileError as error:
        raise InputError(f"{STREAM_NAME} can't be read as audio: {error.error_string}") from error
    check_audio_limits(STREAM_NAME, info.samplerate, info.channels)
    for encoding, (subtype, _) in _ENCODINGS.items():  # little-endian encodings come first
        pcm_format = PcmFormat(info.samplerate, info.channels, encoding)
        if subtype == info.subtype and pcm_format.frame_bytes == _parse_size(content[12:14]):
            return pcm_format
    raise InputError(
        f"{STREAM_NAME} is {info.subtype} in blocks of {_parse_size(content[12:14])} bytes, which "
        "can't be streamed: send packed PCM, such as arecord's S16_LE, S24_3LE or S32_LE"
    )
