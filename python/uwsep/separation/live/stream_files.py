"""Appending a live separation to files that are valid after every chunk.

A stream can't be replayed, so nothing here is temporary, overwritten or deleted after an error.
"""

import io
import itertools
import json
from collections.abc import Callable
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from uwsep.analysis.events import EventsTable
from uwsep.analysis.levels import LevelsTable
from uwsep.analysis.recording_info import RecordingInfo
from uwsep.audio.recording import Recording
from uwsep.audio.writing import open_audio_writer
from uwsep.separation.batch.metadata import STREAM_METADATA_FILE_NAME
from uwsep.separation.batch.outputs import EVENTS_FILE_NAME, LEVELS_FILE_NAME, OutputOptions
from uwsep.separation.driver import separate_chunks
from uwsep.separation.separator import Separator
from uwsep.support.atomic import sync_file, write_atomically
from uwsep.support.errors import InputError


def create_stream_directory(output_root: Path) -> Path:
    """Create and return a new directory that is named after the current time in UTC."""
    if output_root.exists() and not output_root.is_dir():
        raise InputError(f"{output_root} is a file: the output must be a directory")
    base_name = f"stream_{datetime.now(UTC):%Y%m%dT%H%M%SZ}"
    for index in itertools.count(1):
        directory = output_root / (base_name if index == 1 else f"{base_name}_{index}")
        try:
            directory.mkdir(parents=True)
            break
        except FileExistsError as error:
            if error.filename != str(directory):
                raise
    return directory


def write_stream_metadata(directory: Path, metadata: dict[str, Any]) -> None:
    """Write or replace the description of the stream in `directory`."""
    with write_atomically(directory / STREAM_METADATA_FILE_NAME) as partial_path:
        partial_path.write_text(f"{json.dumps(metadata, indent=1)}\n", encoding="utf-8")


def write_stream_outputs(
    recording: Recording,
    separator: Separator,
    recording_info: RecordingInfo,
    outputs: OutputOptions,
    directory: Path,
    receive_event_rows: Callable[[str], None],
) -> None:
    """Separate `recording` until it ends. `receive_event_rows` gets the text of `events.txt`."""
    track_names = separator.track_names
    audio_files = outputs.list_audio_files(track_names)
    with ExitStack() as exit_stack:
        audio_format = recording.sample_rate, recording.channel_count, None, recording.dtype
        audio_writers = {}
        for name, track_name in audio_files.items():
            path = directory / name
            writer = open_audio_writer(path, path, *audio_format)
            audio_writers[track_name] = exit_stack.enter_context(writer)
        levels_file = exit_stack.enter_context(_RowFile(directory / LEVELS_FILE_NAME))
        events_file = exit_stack.enter_context(_RowFile(directory / EVENTS_FILE_NAME))
        full_scale_db = outputs.broadcast_full_scale_db(recording)
        levels_table = LevelsTable(
            levels_file, recording_info, track_names, outputs.interval, full_scale_db
        )
        events_table = EventsTable(
            events_file, recording_info, track_names, outputs.min_confidence, separator.detectors
        )

        def commit_tables() -> None:
            levels_file.commit_rows()
            if rows := events_file.commit_rows():
                receive_event_rows(rows)

        commit_tables()
        processed_frame_count = 0
        chunks = separate_chunks(recording, separator, receive_activity=events_table.add_activity)
        for input_samples, sources, residual in chunks:
            assert residual is not None
            processed_frame_count += input_samples.shape[-1]
            recording_info.frame_count = recording.frame_count
            signals = np.stack([input_samples, *sources, residual])
            tracks = dict(zip(track_names, signals[1:], strict=True))
            for track_name, write_samples in audio_writers.items():
                write_samples(
                    tracks[track_name]
                    if track_name
                    else input_samples - sum(tracks[name] for name in outputs.remove)
                )
            for table in (levels_table, events_table):
                table.add_chunk(signals, is_last=processed_frame_count == recording.frame_count)
            commit_tables()
    for name in (*audio_files, LEVELS_FILE_NAME, EVENTS_FILE_NAME):
        if (directory / name).exists():  # It may have been moved while the stream ran.
            sync_file(directory / name)


class _RowFile(io.StringIO):
    """Collects a table's rows, and appends them to a new file so that no row is left incomplete."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path, self._file = path, path.open("xb", buffering=0)

    def commit_rows(self) -> str:
        """Append and return the text that was written since the previous call."""
        text, committed_size = self.getvalue(), self._file.tell()
        self.seek(0)
        self.truncate()
        data = text.encode()
        try:
            while data:
                data = data[self._file.write(data) :]
        except OSError as error:
            self._file.truncate(committed_size)
            raise OSError(error.errno, error.strerror, str(self._path)) from error
        return text

    def close(self) -> None:
        self._file.close()
        super().close()
