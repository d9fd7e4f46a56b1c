"""Streaming one separation into its audio files, tables and plots."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TextIO

import numpy as np
lazy from matplotlib.figure import Figure

from uwsep.analysis.events import EventsTable
from uwsep.analysis.levels import LevelsTable
from uwsep.analysis.recording_info import RecordingInfo
from uwsep.audio.recording import RecordingSelection
from uwsep.audio.writing import open_audio_writer
from uwsep.separation.batch.outputs import (
    BEARINGS_FILE_NAME,
    EVENTS_FILE_NAME,
    LEVELS_FILE_NAME,
    SPECTROGRAMS_FILE_NAME,
)
from uwsep.separation.batch.request import BatchRequest
from uwsep.separation.driver import get_output_channels, separate_chunks
from uwsep.separation.separator import RESIDUAL, Separator
from uwsep.support.parallel.cancellation import raise_if_cancelled
from uwsep.support.text import escape_control_characters
lazy from uwsep.plots.bearings import plot_bearings
lazy from uwsep.plots.spectrograms import SpectrogramAccumulator


def write_outputs(
    input_path: Path,
    recording: RecordingSelection,
    separator: Separator,
    request: BatchRequest,
    output_directory: Path,
    partial_paths: Mapping[str, Path],
    exit_stack: ExitStack,
    advance_progress: Callable[[float], None] | None,
) -> None:
    """Write each output to its temporary path. The files close when `exit_stack` does."""
    outputs, track_names = request.outputs, separator.track_names
    sample_rate, frame_count = recording.sample_rate, recording.frame_count
    output_channels = get_output_channels(recording, separator)
    channel_indices = (request.channels or range(recording.channel_count))[output_channels]
    recording_info = RecordingInfo(
        file_name=input_path.name,
        sample_rate=sample_rate,
        start_frame=recording.first_frame,
        frame_count=frame_count,
        channel_indices=channel_indices,
        timeline=outputs.read_timeline(input_path, sample_rate),
    )
    full_scale_db = outputs.broadcast_full_scale_db(recording)
    full_scale_db = None if full_scale_db is None else full_scale_db[output_channels]

    def open_text_file(name: str) -> TextIO:
        return exit_stack.enter_context(partial_paths[name].open("w", encoding="utf-8", newline=""))

    def save_figure(figure: Figure, name: str) -> None:
        figure.savefig(partial_paths[name], format="png", dpi=110)

    audio_format = sample_rate, len(channel_indices), frame_count, recording.dtype
    audio_writers = {
        track_name: exit_stack.enter_context(
            open_audio_writer(output_directory / name, partial_paths[name], *audio_format)
        )
        for name, track_name in outputs.list_audio_files(track_names).items()
        if name in partial_paths
    }
    tables: list[LevelsTable | EventsTable] = []
    if LEVELS_FILE_NAME in partial_paths:
        file = open_text_file(LEVELS_FILE_NAME)
        tables.append(
            LevelsTable(
                file,
                recording_info,
                track_names,
                outputs.interval,
                full_scale_db,
                outputs.calibration,
            )
        )
    receive_activity = None
    if EVENTS_FILE_NAME in partial_paths:
        file = open_text_file(EVENTS_FILE_NAME)
        events_table = EventsTable(
            file, recording_info, track_names, outputs.min_confidence, separator.detectors
        )
        tables.append(events_table)
        receive_activity = events_table.add_activity
    spectrograms = None
    if SPECTROGRAMS_FILE_NAME in partial_paths:
        titles = ["input", *track_names, *([outputs.remainder_name] if outputs.remove else [])]
        spectrograms = SpectrogramAccumulator(titles, frame_count, sample_rate)

    processed_frame_count = 0
    chunks = separate_chunks(recording, separator, receive_activity=receive_activity)
    for input_samples, sources, residual in chunks:
        raise_if_cancelled()
        processed_frame_count += input_samples.shape[-1]
        is_last = processed_frame_count == frame_count
        tracks = dict(zip(separator.names, sources, strict=True))
        tracks |= {} if residual is None else {RESIDUAL: residual}
        remainders = (
            [input_samples - sum(tracks[name] for name in outputs.remove)] if outputs.remove else []
        )
        for track_name, write_samples in audio_writers.items():
            write_samples(tracks[track_name] if track_name else remainders[0])
        if tables:
            signals = np.stack([input_samples, *tracks.values()])
            for table in tables:
                table.add_chunk(signals, is_last=is_last)
        if spectrograms:
            plotted_signals = [input_samples, *tracks.values(), *remainders]
            first_channels = np.stack([signal[0] for signal in plotted_signals])
            spectrograms.add_samples(first_channels, is_last=is_last)
        if advance_progress:
            advance_progress(input_samples.shape[-1] * recording.channel_count)

    if spectrograms:
        title = escape_control_characters(input_path.name)
        first_channel_db = None if full_scale_db is None else float(full_scale_db[0])
        figure = spectrograms.create_figure(
            title, request.start, first_channel_db, outputs.calibration
        )
        save_figure(figure, SPECTROGRAMS_FILE_NAME)
    if BEARINGS_FILE_NAME in partial_paths:
        save_figure(plot_bearings(separator.details, separator.names), BEARINGS_FILE_NAME)
