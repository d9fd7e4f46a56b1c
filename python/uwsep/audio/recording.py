"""Recordings that are read incrementally, from memory or from files."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from uwsep.support.checks import validate_integer, validate_positive_number, validate_samples
from uwsep.support.errors import InputError

MAX_CHANNELS = 256
MIN_SAMPLE_RATE, MAX_SAMPLE_RATE = 10, 4_000_000
# SoundTrap and DTAG write these as WAV files beside each recording.
NON_RECORDING_SUFFIXES = {".dwv": "concatenated click snippets", ".swv": "sensor data"}


class Recording(ABC):
    """Samples on one or more channels. A frame is one sample of every channel.

    Attributes:
        name: Identifies the recording in error messages.
        first_frame: The index of its first frame in the file that it was selected from.
        channel_indices: Its channels' indices in that file, or None if it has them all.
        is_live: Whether it can be read only once, and its `frame_count` is unknown until it ends.
        analysis_cache: Results that several callers derive from the samples, keyed by analysis.
    """

    first_frame = 0
    channel_indices: Sequence[int] | None = None
    is_live = False

    def __init__(
        self, name: str, sample_rate: float, channel_count: int, frame_count: int, dtype: DTypeLike
    ) -> None:
        check_audio_limits(name, sample_rate, channel_count)
        if frame_count <= 0:
            raise InputError(f"{name} has no samples")
        self.name, self.sample_rate, self.dtype = name, sample_rate, np.dtype(dtype)
        self.channel_count, self.frame_count = channel_count, frame_count
        self.analysis_cache: dict[str, Any] = {}
        self._validated_frame_count = 0

    @abstractmethod
    def _read_samples(self, start: int, stop: int) -> np.ndarray: ...

    def read(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        """Return `(channels, samples)`, truncated at the end. Sequential reads are fastest."""
        stop = self.frame_count if stop is None else min(stop, self.frame_count)
        samples = self._read_samples(min(start, stop), stop)
        if samples.strides[1] != samples.itemsize:  # NumPy is many times slower on interleaved rows
            samples = samples.copy()
        if stop <= self._validated_frame_count:
            return samples
        if not (is_finite := np.isfinite(samples)).all():
            time_s = (self.first_frame + start + is_finite.all(axis=0).argmin()) / self.sample_rate
            raise InputError(
                f"{self.name} contains NaN or infinite samples, first at {time_s:.3f} s"
            )
        if start <= self._validated_frame_count:
            self._validated_frame_count = stop
        return samples

    def iterate_blocks(self, length: int) -> Iterator[np.ndarray]:
        """Yield the full recording in blocks of `length` frames."""
        return (self.read(start, start + length) for start in range(0, self.frame_count, length))

    def iterate_excerpts(self, length: int, count: int) -> Iterator[np.ndarray]:
        """Yield `count` evenly spaced excerpts, or every block if they would cover all frames."""
        if length * count >= self.frame_count:
            return self.iterate_blocks(length)
        starts = ((np.arange(count) + 0.5) * self.frame_count / count - length / 2).astype(int)
        return (self.read(int(start), int(start) + length) for start in starts)

    def check_multichannel(self, method: str) -> None:
        """Raise `InputError`, naming `method`, if there is only one channel."""
        if self.channel_count < 2:
            raise InputError(
                f"method {method!r} needs at least 2 channels, but {self.name} has 1: "
                "use 'stems' or 'deep-clustering' for one hydrophone"
            )

    def close(self) -> None:  # noqa: B027
        """Close any open files."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class ArrayRecording(Recording):
    """`(channels, samples)` or `(samples,)` in memory."""

    def __init__(self, audio: ArrayLike, sample_rate: float) -> None:
        self._audio = np.atleast_2d(validate_samples(audio, "audio"))
        shape = self._audio.shape
        if len(shape) > 2:
            raise InputError(
                f"audio must have shape (channels, samples) or (samples,), not {shape}"
            )
        if shape[0] > max(shape[1], 8):
            raise InputError(
                f"audio has shape {shape}, which looks like (samples, channels): "
                "time must be the last axis, so pass audio.T"
            )
        sample_rate = validate_positive_number(sample_rate, "sample_rate")
        sample_rate = int(sample_rate) if sample_rate.is_integer() else sample_rate
        super().__init__("audio", sample_rate, shape[0], shape[1], self._audio.dtype)

    def _read_samples(self, start: int, stop: int) -> np.ndarray:
        return self._audio[:, start:stop]


class RecordingSelection(Recording):
    """The zero-based `channels` of `recording`, from `start` to `end` seconds."""

    def __init__(
        self, recording: Recording, channels: Sequence[int] | None, start: float, end: float | None
    ) -> None:
        name, sample_rate = recording.name, recording.sample_rate
        duration_s = recording.frame_count / sample_rate
        if not 0 <= start < duration_s:
            raise InputError(f"start is {start} s, but {name} runs from 0 to {duration_s:g} s")
        if end is not None and not end > start:
            raise InputError(f"end is {end} s, which is not after start, {start} s")
        if channels is not None:
            channels = validate_channel_indices(channels, recording.channel_count, name)
        self._recording, self.channel_indices = recording, channels
        self._channel_index = slice(None) if channels is None else channels
        if channels is not None and len(channels) == 1:  # A slice copies nothing.
            self._channel_index = slice(channels[0], channels[0] + 1)
        self.first_frame = round(start * sample_rate)
        stop = (
            recording.frame_count if end is None or end >= duration_s else round(end * sample_rate)
        )
        channel_count = recording.channel_count if channels is None else len(channels)
        super().__init__(name, sample_rate, channel_count, stop - self.first_frame, recording.dtype)

    def _read_samples(self, start: int, stop: int) -> np.ndarray:
        samples = self._recording._read_samples(self.first_frame + start, self.first_frame + stop)
        return samples[self._channel_index]

    def close(self) -> None:
        self._recording.close()


def validate_channel_indices(channels: Sequence[int], channel_count: int, name: str) -> list[int]:
    """Return `channels` as a list, or raise `InputError` unless the recording `name` has them."""
    channels = [validate_integer(x, "each of channels", minimum=0) for x in channels]
    if not channels or max(channels) >= channel_count:
        raise InputError(f"channels is {channels}, but {name} has {channel_count}, counted from 0")
    return channels


def check_audio_limits(name: str, sample_rate: float, channel_count: int) -> None:
    """Reject an implausible `sample_rate` or `channel_count` before it sizes an allocation."""
    if not MIN_SAMPLE_RATE <= sample_rate <= MAX_SAMPLE_RATE:
        raise InputError(
            f"{name} has a sample rate of {sample_rate:,} Hz, outside the limits of "
            f"{MIN_SAMPLE_RATE} to {MAX_SAMPLE_RATE:,} Hz"
        )
    if channel_count > MAX_CHANNELS:
        raise InputError(
            f"{name} has {channel_count:,} channels, above the limit of {MAX_CHANNELS}"
        )
