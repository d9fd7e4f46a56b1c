"""Separating a pipe into a new directory of tracks and tables."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from uwsep.analysis.recording_info import RecordingInfo
from uwsep.audio.live_recording import LiveRecording
from uwsep.audio.pcm_stream import STREAM_NAME, PcmFormat, PcmStream
from uwsep.audio.pipe_reader import PipeReader
from uwsep.audio.recording import validate_channel_indices
from uwsep.audio.start_times import convert_to_utc
from uwsep.audio.timeline import Timeline, format_start_time
from uwsep.separation.batch.identity import hash_model
from uwsep.separation.batch.outputs import OutputOptions
from uwsep.separation.live.latency import (
    STREAM_METHOD,
    create_live_separator,
    resolve_stream_options,
    validate_latency,
)
from uwsep.separation.live.stream_files import (
    create_stream_directory,
    write_stream_metadata,
    write_stream_outputs,
)
from uwsep.support.errors import InputError
from uwsep.support.version import __version__

_CURRENT_TIME = "now"


@dataclass(frozen=True, kw_only=True)
class PipeRequest:
    """The options of `uwsep separate -`. Each field is validated before the pipe is read."""

    output_root: Path
    raw_format: PcmFormat | None
    channels: Sequence[int] | None
    latency: float
    start_time: str | None
    """The clock time of the first sample: ISO 8601, or `"now"` for the time of its arrival."""
    model: Any
    device: str
    outputs: OutputOptions

    def __post_init__(self) -> None:
        validate_latency(self.latency)
        if self.outputs.utc_offset is not None and self.start_time is None:
            raise InputError("a stream has no clock time for utc_offset: add --start-time")
        if self.outputs.format != "wav":
            raise InputError(
                "a stream's tracks must be WAV, since a sample above full scale would end a FLAC "
                "stream: omit --format"
            )
        self.resolve_start_time()

    def resolve_start_time(self) -> datetime | None:
        """Return `start_time`, in UTC if its zone is known."""
        if self.start_time is None:
            return None
        if (text := self.start_time.strip()).lower() == _CURRENT_TIME:
            return datetime.now(UTC)
        try:
            return convert_to_utc(datetime.fromisoformat(text), self.outputs.utc_offset)
        except ValueError, OverflowError:
            raise InputError(
                f"start_time must be 'now' or like 2026-03-01T12:00:00Z, not {self.start_time!r}"
            ) from None


class PipeResult(NamedTuple):
    directory: Path
    duration_s: float


def separate_pipe(
    descriptor: int,
    request: PipeRequest,
    stop_event: threading.Event,
    receive_directory: Callable[[Path], None],
    receive_event_rows: Callable[[str], None],
) -> PipeResult:
    """Separate the audio from a file descriptor, until it ends or `stop_event` is set.

    Everything that was read is written before this returns, or raises an error of the input.
    """
    # The reader starts before PyTorch loads, which takes longer than a pipe's buffer lasts.
    reader = PipeReader(descriptor, stop_event)
    stream = PcmStream(reader, request.raw_format)
    start_time, outputs = request.resolve_start_time(), request.outputs
    sample_rate, channel_count, encoding = stream.format
    channels = list(range(channel_count))
    if request.channels is not None:
        channels = validate_channel_indices(request.channels, channel_count, STREAM_NAME)
    blocks = (block[channels] for block in stream.iterate_blocks())
    recording = LiveRecording(STREAM_NAME, blocks, sample_rate, len(channels), stream.format.dtype)
    outputs.broadcast_full_scale_db(recording)
    options = resolve_stream_options(request.model, request.device)
    separator = create_live_separator(recording, request.latency, options)
    outputs.list_audio_files(separator.track_names)
    if not reader.peek_bytes(1):
        raise InputError(f"{STREAM_NAME} ended before any audio arrived")

    timeline = None if start_time is None else Timeline(sample_rate, (0,), (start_time,))
    directory = create_stream_directory(request.output_root)
    metadata = {
        "version": __version__,
        "method": STREAM_METHOD,
        "model": hash_model(options["model"]),
        "latency": request.latency,
        "sample_rate": sample_rate,
        "encoding": encoding,
        "channels": channels,
        "start_time": format_start_time(timeline),
        "full_scale_db": outputs.full_scale_db,
        "min_confidence": outputs.min_confidence,
        "tracks": separator.track_names,
        "frames": None,
    }
    write_stream_metadata(directory, metadata)
    receive_directory(directory)
    info = RecordingInfo(directory.name, sample_rate, 0, recording.frame_count, channels, timeline)
    write_stream_outputs(recording, separator, info, outputs, directory, receive_event_rows)
    write_stream_metadata(directory, metadata | {"frames": recording.frame_count})
    recording.raise_deferred_error()
    return PipeResult(directory, recording.frame_count / sample_rate)
