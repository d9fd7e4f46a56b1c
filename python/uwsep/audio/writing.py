"""Writing audio without normalising, clipping or truncating it."""

import errno
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import soundfile
from numpy.typing import ArrayLike, DTypeLike

from uwsep.support.checks import check_finite, validate_samples
from uwsep.support.errors import InputError
from uwsep.support.preserving import write_preserving

MAX_WAV_BYTES = (1 << 32) - (1 << 16)  # bytes of audio, leaving 64 KiB for the header
_MAX_FLAC_CHANNELS, _MAX_FLAC_SAMPLE_RATE = 8, 655_350
_FLAC_FULL_SCALE = 1 << 23
_PEAK_SEARCH_BYTES = 128
_SFC_SET_UPDATE_HEADER_AUTO, _SFC_RF64_AUTO_DOWNGRADE = 0x1061, 0x1210  # from sndfile.h


def write_audio(path: str | Path, audio: ArrayLike, sample_rate: float) -> None:
    """Write `(channels, samples)` or `(samples,)` as float WAV, or as FLAC by the extension.

    The write is atomic, and a different file at `path` moves to `superseded/`.
    """
    path, samples = Path(path), np.atleast_2d(validate_samples(audio, "audio"))
    check_finite(samples, f"the audio for {path}")
    channel_count, frame_count = samples.shape
    with (
        write_preserving(path) as partial_path,
        open_audio_writer(
            path, partial_path, sample_rate, channel_count, frame_count, samples.dtype
        ) as write_block,
    ):
        write_block(samples)


@contextmanager
def open_audio_writer(
    path: Path,
    partial_path: Path,
    sample_rate: float,
    channel_count: int,
    frame_count: int | None,
    dtype: DTypeLike,
) -> Iterator[Callable[[np.ndarray], None]]:
    """Yield a function that appends `(channels, samples)` to `partial_path`.

    The caller renames it to `path`, which selects the format. Raises `OSError` unless the closed
    file contains all `frame_count` frames. If `frame_count` is None, a WAV file is valid after
    each block, and becomes RF64 when it exceeds 4 GiB.
    """
    if sample_rate != int(sample_rate):
        raise InputError(f"an audio file needs an integer sample rate, not {sample_rate} Hz")
    is_flac = path.suffix.lower() == ".flac"
    if is_flac and (channel_count > _MAX_FLAC_CHANNELS or sample_rate > _MAX_FLAC_SAMPLE_RATE):
        raise InputError(
            f"FLAC supports up to {_MAX_FLAC_CHANNELS} channels at {_MAX_FLAC_SAMPLE_RATE:,} Hz, "
            f"but {path} has {channel_count} at {sample_rate:,} Hz: write WAV"
        )
    if is_flac and sample_rate > 0xFFFF and sample_rate % 10:
        raise InputError(
            f"FLAC can't encode the sample rate of {path}, {sample_rate:,} Hz: write WAV"
        )
    sample_bytes = np.dtype(dtype).itemsize
    container = (
        "FLAC"
        if is_flac
        else "RF64"
        if frame_count is None or frame_count * channel_count * sample_bytes > MAX_WAV_BYTES
        else "WAV"
    )
    subtype = "PCM_24" if is_flac else "DOUBLE" if sample_bytes == 8 else "FLOAT"
    with partial_path.open("wb", buffering=0) as handle:
        with _translate_write_errors(path):
            file = soundfile.SoundFile(
                handle.fileno(),
                "w",
                int(sample_rate),
                channel_count,
                subtype,
                format=container,
                closefd=False,
            )
        if frame_count is None:
            for command in (_SFC_RF64_AUTO_DOWNGRADE, _SFC_SET_UPDATE_HEADER_AUTO):
                # soundfile has no public wrapper for these commands.
                soundfile._snd.sf_command(file._file, command, soundfile._ffi.NULL, 1)

        def write_block(block: np.ndarray) -> None:
            with _translate_write_errors(path):
                file.write((_quantise_to_24_bits(block, path) if is_flac else block).T)

        try:
            yield write_block
        finally:
            with _translate_write_errors(path):
                file.close()
    # libsndfile ignores write errors while it closes a file.
    if not is_audio_complete(partial_path, file.frames if frame_count is None else frame_count):
        raise _create_write_error(path)
    if container == "WAV":
        _clear_peak_timestamp(partial_path)


def is_audio_complete(path: Path, frame_count: int) -> bool:
    """Return whether the file has `frame_count` frames, and its last frame can be decoded."""
    try:
        with path.open("rb") as handle, soundfile.SoundFile(handle.fileno(), closefd=False) as file:
            file.seek(max(frame_count - 1, 0))
            return file.frames == frame_count and len(file.read(1)) == min(frame_count, 1)
    except soundfile.LibsndfileError:
        return False


@contextmanager
def _translate_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (soundfile.LibsndfileError, AssertionError) as error:  # soundfile asserts a full write
        raise _create_write_error(path) from error


def _create_write_error(path: Path) -> OSError:
    return OSError(errno.ENOSPC, "Can't write; the disk may be full", str(path))


def _clear_peak_timestamp(path: Path) -> None:
    """Zero the time in libsndfile's `PEAK` chunk, so that equal samples give equal bytes."""
    with path.open("r+b") as file:
        if (offset := file.read(_PEAK_SEARCH_BYTES).find(b"PEAK")) >= 0:
            file.seek(offset + 12)  # past the chunk's ID, size and version
            file.write(bytes(4))


def _quantise_to_24_bits(block: np.ndarray, path: Path) -> np.ndarray:
    quantised = np.rint(block * _FLAC_FULL_SCALE)
    if (peak := max(quantised.max(), -quantised.min()) / _FLAC_FULL_SCALE) > 1:
        raise InputError(f"{path} would clip, at {peak:.3g} times full scale: write WAV, not FLAC")
    return np.minimum(quantised, _FLAC_FULL_SCALE - 1).astype(np.int32) << 8
