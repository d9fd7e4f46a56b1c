"""Reading audio files, including truncated and unfinalised ones."""

import os
import re
from bisect import bisect_right
from collections.abc import Hashable, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from uwsep.audio.containers.detection import find_streams
from uwsep.audio.decoding import StreamDecoder, StreamInfo
from uwsep.audio.recording import NON_RECORDING_SUFFIXES, ArrayRecording, Recording
from uwsep.audio.resampling import resample_audio
from uwsep.audio.stacking import open_stacked_recording
from uwsep.support.errors import InputError

PathLike = str | os.PathLike[str]
_TRIGGERED_FILE_NAME = re.compile(r"\d{6}T\.WAV$")


def open_recording(paths: PathLike | Sequence[PathLike]) -> Recording:
    """Open an audio file, or one file per hydrophone as a single recording."""
    if isinstance(paths, str | os.PathLike):
        return FileRecording(Path(paths))
    return open_stacked_recording([Path(path) for path in paths], FileRecording)


def open_audio_input(
    audio: ArrayLike | PathLike | Sequence[PathLike], sample_rate: float | None
) -> Recording:
    """Open `audio`: an array with its `sample_rate`, a path, or a sequence of paths."""
    if not is_path_input(audio):
        if sample_rate is None:
            raise InputError("sample_rate is needed when audio is an array")
        return ArrayRecording(audio, sample_rate)  # type: ignore[arg-type]
    recording = open_recording(audio)  # type: ignore[arg-type]
    if sample_rate is not None and sample_rate != recording.sample_rate:
        recording.close()
        raise InputError(
            f"sample_rate is {sample_rate}, but {recording.name} is at "
            f"{recording.sample_rate} Hz: omit sample_rate for a file"
        )
    return recording


def is_path_input(value: object) -> bool:
    """Return whether `value` is a path or a list of paths."""
    first_item = value[0] if isinstance(value, list | tuple) and value else value
    return isinstance(first_item, str | os.PathLike)


def read_audio(path: PathLike) -> tuple[np.ndarray, float]:
    """Return an entire file as `(channels, samples)`, and its sample rate."""
    with open_recording(path) as recording:
        return recording.read(), recording.sample_rate


def read_first_channel(
    recording: Recording,
    sample_rate: float,
    start: int = 0,
    stop: int | None = None,
    *,
    remove_dc: bool,
) -> np.ndarray:
    """Return frames `start` to `stop` of channel 0, in float32, resampled to `sample_rate`.

    With `remove_dc`, the mean is subtracted before resampling.
    """
    samples = recording.read(start, stop)[0].astype(np.float32)
    if remove_dc:
        samples -= samples.mean()
    return resample_audio(samples, recording.sample_rate, sample_rate)


def check_file_exists(path: Path) -> None:
    """Raise `InputError` unless `path` is a file."""
    if not path.is_file():
        raise InputError(f"{path} is {'not a regular file' if path.exists() else 'missing'}")


class FileRecording(Recording):
    """An audio file of any format that libsndfile decodes, regardless of its extension."""

    def __init__(self, path: Path) -> None:
        check_file_exists(path := path if path.exists() else path.expanduser())
        _check_is_continuous_recording(path)
        self._path, self._streams = path, _inspect_file(path, _get_file_version(path))
        self._first_frames = [0, *accumulate(info.frame_count for info in self._streams)]
        self._decoder: StreamDecoder | None = None
        first, dtype = self._streams[0], np.result_type(*(info.dtype for info in self._streams))
        super().__init__(
            str(path), first.sample_rate, first.channel_count, self._first_frames[-1], dtype
        )

    def close(self) -> None:
        if self._decoder:
            self._decoder.close()
        self._decoder = None

    def _read_samples(self, start: int, stop: int) -> np.ndarray:
        parts = []
        while start < stop:
            index = bisect_right(self._first_frames, start) - 1
            decoder = self._position_decoder(index, start - self._first_frames[index])
            parts.append(decoder.decode(min(stop, self._first_frames[index + 1]) - start))
            start += len(parts[-1])
        if len(parts) == 1:
            return parts[0].astype(self.dtype, copy=False).T
        return np.concatenate([np.empty((0, self.channel_count), self.dtype), *parts]).T

    def _position_decoder(self, stream_index: int, frame_index: int) -> StreamDecoder:
        info, decoder = self._streams[stream_index], self._decoder
        if (
            decoder is None
            or decoder.stream != info.stream
            or (frame_index < decoder.position and not info.is_seekable)
        ):
            self.close()
            self._decoder = decoder = StreamDecoder(self._path, info.stream)
        if info.is_seekable and frame_index != decoder.position:
            decoder.seek(frame_index)
        decoder.skip_to(frame_index)
        return decoder


def _check_is_continuous_recording(path: Path) -> None:
    """Raise `InputError` for a recorder's files that are valid WAV but are not recordings."""
    if content := NON_RECORDING_SUFFIXES.get(path.suffix.lower()):
        raise InputError(f"{path} contains {content}, not a recording: use the .wav file")
    if _TRIGGERED_FILE_NAME.search(path.name):
        raise InputError(
            f"{path} is a triggered AudioMoth recording, which omits the time between triggers: "
            "expand it with the AudioMoth Configuration App"
        )


def _get_file_version(path: Path) -> Hashable:
    """Return a value that changes when the file does, even within one tick of the clock."""
    with path.open("rb") as file:
        status = os.fstat(file.fileno())
        return status.st_ino, status.st_size, status.st_ctime_ns, hash(file.read(4096))


@lru_cache(maxsize=1 << 16)  # counting frames may decode the entire file
def _inspect_file(path: Path, _version: Hashable) -> tuple[StreamInfo, ...]:
    streams = tuple(StreamDecoder.inspect_stream(path, stream) for stream in find_streams(path))
    for previous, info in pairwise(streams):
        if (info.sample_rate, info.channel_count) != (previous.sample_rate, previous.channel_count):
            raise InputError(
                f"{path} changes from {previous.sample_rate} Hz and {previous.channel_count} "
                f"channels to {info.sample_rate} Hz and {info.channel_count} at byte "
                f"{info.stream.start:,}: split it there"
            )
    return streams
