"""Analysing one channel of one file, in one pass, into a directory of the cache."""

import io
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from uwsep.analysis.events import EventsTable
from uwsep.analysis.recording_info import RecordingInfo
from uwsep.audio.calibration_curves import CalibrationCurve
from uwsep.audio.reading import open_recording
from uwsep.audio.recording import Recording, RecordingSelection
from uwsep.reporting.bands import get_bands
from uwsep.reporting.minute_spectra import (
    MinuteSpectrum,
    iterate_minute_spectra,
    split_into_minutes,
)
from uwsep.reporting.pulses import PULSE_DTYPE, PulseDetector
from uwsep.reporting.quality import Defect, count_calibration_tone_frames
from uwsep.reporting.series import MINUTES_PER_DAY, SourceFile, Span, format_day
from uwsep.reporting.store import read_json, save_arrays, write_json
from uwsep.separation.batch.fingerprints import add_checksum, is_same_input
from uwsep.separation.batch.running import ProgressCallback
from uwsep.separation.driver import separate_chunks
from uwsep.separation.method_selection import prepare_method
from uwsep.support.atomic import remove_partial_files
from uwsep.support.errors import InputError
from uwsep.support.parallel.cancellation import raise_if_cancelled

RESULT_FILE_NAME = "result.json"
"""Marks completion. It has the input's fingerprint, and the lines of its events table."""
PULSES_FILE_NAME = "pulses.npz"
_CHUNK_SAMPLES = 400_000
_BYTES_PER_DENSITY = 8  # in the cache, the NetCDF files and the tables together


@dataclass(frozen=True)
class FileJob:
    """The analysis of some spans of one channel of a file."""

    input_paths: tuple[Path, ...]
    output_directory: Path
    source: SourceFile
    channel_index: int
    spans: tuple[Span, ...]
    track_names: tuple[str, ...]
    method_options: dict[str, Any] | None
    """The options of the stems method, or None for no separation."""
    min_stored_confidence: float
    curve: CalibrationCurve | None

    @property
    def sample_count(self) -> int:
        """The number of samples to analyse."""
        return sum(span.frame_count for span in self.spans)

    @property
    def required_bytes(self) -> int:
        """The estimated size of all that the report writes for this job."""
        minute_count = len(self.spans) + self.sample_count // (60 * self.source.sample_rate)
        band_count = len(get_bands(self.source.sample_rate).centres_hz)
        return minute_count * band_count * (1 + len(self.track_names)) * _BYTES_PER_DENSITY

    def read_result(self) -> dict[str, Any]:
        """Return the content of `RESULT_FILE_NAME`, which is empty if the job has not finished."""
        return read_json(self.output_directory / RESULT_FILE_NAME)

    def is_finished(self) -> bool:
        """Return whether the cache has a complete result for the file's present content."""
        result = self.read_result()
        return (
            "input" in result
            and all(self.get_spectra_path(day).is_file() for day in result["days"])
            and is_same_input(self.source.fingerprint, result["input"])
        )

    def get_spectra_path(self, day: int) -> Path:
        """Return the path of the spectra on `day`, in days since 1970."""
        return self.output_directory / f"{format_day(day)}.npz"


def run_file_job(job: FileJob, advance_progress: ProgressCallback = None) -> None:
    """Write the spectra of each day and the pulses, and then the result that marks completion."""
    fingerprint = dict(job.source.fingerprint)
    add_checksum(fingerprint)
    (job.output_directory / RESULT_FILE_NAME).unlink(missing_ok=True)
    remove_partial_files(job.output_directory)
    # Pulses are measured behind the stream, so they have a reader of their own.
    with (
        open_recording(job.input_paths[0]) as recording,
        open_recording(job.input_paths[0]) as pulse_recording,
    ):
        analysis = _FileAnalysis(job, recording, pulse_recording, advance_progress)
        days = []
        spectra = analysis.iterate_spectra()
        for day, group in itertools.groupby(spectra, lambda item: item.minute // MINUTES_PER_DAY):
            _save_spectra(job, day, list(group))
            days.append(day)
    if len(pulses := np.concatenate(analysis.pulses)):
        save_arrays(job.output_directory / PULSES_FILE_NAME, pulses=pulses)
    result = {"input": fingerprint, "days": days, "pulse_count": len(pulses)}
    write_json(job.output_directory / RESULT_FILE_NAME, result | {"events": analysis.event_lines})


class _FileAnalysis:
    """Streams a job's spans, and collects their pulses and events while yielding their spectra."""

    def __init__(
        self,
        job: FileJob,
        recording: Recording,
        pulse_recording: Recording,
        advance_progress: ProgressCallback,
    ) -> None:
        self._job, self._recording, self._pulse_recording = job, recording, pulse_recording
        self._advance_progress = advance_progress or (lambda _amount: None)
        self.pulses = [np.empty(0, PULSE_DTYPE)]
        self.event_lines: list[str] = []
        """The header of the events table, and then its rows."""

    def iterate_spectra(self) -> Iterator[MinuteSpectrum]:
        """Yield the spectra in time order. Calibration tones are minutes with no effort."""
        job, sample_rate = self._job, self._job.source.sample_rate
        whole_file = self._select_frames(self._recording, 0, self._recording.frame_count)
        tone_frame_count = count_calibration_tone_frames(whole_file, job.input_paths[0].name)
        shape = 1 + len(job.track_names), len(get_bands(sample_rate).centres_hz)
        for start_s, first_frame, frame_count in job.spans:
            tone_length = min(max(tone_frame_count - first_frame, 0), frame_count)
            for minute, _ in split_into_minutes(start_s, tone_length, sample_rate):
                yield MinuteSpectrum(minute, 0, 0, Defect.CALIBRATION_TONES, np.zeros(shape))
            self._advance_progress(tone_length)
            if tone_length < frame_count:
                start_s += tone_length / sample_rate
                span = Span(start_s, first_frame + tone_length, frame_count - tone_length)
                chunks = self._iterate_chunks(span)
                yield from iterate_minute_spectra(chunks, start_s, span.frame_count, sample_rate)

    def _iterate_chunks(self, span: Span) -> Iterator[np.ndarray]:
        """Yield `(1 + tracks, samples)`, after passing it to the pulse and event detectors."""
        job, (start_s, *frames) = self._job, span
        selection = self._select_frames(self._recording, *frames)
        pulse_selection = self._select_frames(self._pulse_recording, *frames)
        detector = PulseDetector(pulse_selection, start_s, job.track_names, job.curve)
        if job.method_options is None:
            chunk_duration_s = max(_CHUNK_SAMPLES // job.source.sample_rate, 1)
            chunks = selection.iterate_blocks(chunk_duration_s * job.source.sample_rate)
        else:
            chunks = self._iterate_separated_chunks(selection, job.method_options)
        remaining_count = span.frame_count
        for signals in chunks:
            raise_if_cancelled()
            detector.add_chunk(signals)
            self._advance_progress(signals.shape[1])
            if (remaining_count := remaining_count - signals.shape[1]) == 0:
                self.pulses.append(detector.collect_pulses())
            yield signals

    def _iterate_separated_chunks(
        self, selection: RecordingSelection, method_options: dict[str, Any]
    ) -> Iterator[np.ndarray]:
        job, events_file = self._job, io.StringIO()
        _, separator = prepare_method(selection, "stems", method_options)
        recording_info = RecordingInfo(
            file_name=job.input_paths[0].name,
            sample_rate=selection.sample_rate,
            start_frame=selection.first_frame,
            frame_count=selection.frame_count,
            channel_indices=[job.channel_index],
            timeline=None,
        )
        events = EventsTable(
            events_file,
            recording_info,
            separator.track_names,
            job.min_stored_confidence,
            separator.detectors,
        )
        remaining_count = selection.frame_count
        for chunk in separate_chunks(selection, separator, receive_activity=events.add_activity):
            signals = np.stack([chunk.input_samples, *chunk.sources, np.asarray(chunk.residual)])
            remaining_count -= signals.shape[-1]
            events.add_chunk(signals, is_last=remaining_count == 0)
            if remaining_count == 0:
                lines = events_file.getvalue().splitlines()
                self.event_lines += lines[1:] if self.event_lines else lines
            yield signals[:, 0]

    def _select_frames(self, recording: Recording, start: int, count: int) -> RecordingSelection:
        start_s, end_s = start / recording.sample_rate, (start + count) / recording.sample_rate
        return RecordingSelection(recording, [self._job.channel_index], start_s, end_s)


def _save_spectra(job: FileJob, day: int, spectra: list[MinuteSpectrum]) -> None:
    """Store the input's densities, and each track's fraction of them.

    A negative cross-power counts as 0. A band with no positive one belongs to the last track.
    """
    minutes, efforts_s, frame_counts, defects, densities = zip(*spectra, strict=True)
    fractions = np.empty((len(spectra), len(job.track_names), densities[0].shape[1]), np.float16)
    for density, minute_fractions in zip(densities, fractions, strict=True):
        if not np.isfinite(density).all():
            raise InputError(f"the power of {job.input_paths[0]} overflows: scale its samples down")
        track_power = np.maximum(density[1:], 0)
        track_power[-1:] += track_power.sum(axis=0) == 0
        minute_fractions[:] = track_power / track_power.sum(axis=0)
    save_arrays(
        job.get_spectra_path(day),
        minute=np.array(minutes) % MINUTES_PER_DAY,
        effort_s=np.array(efforts_s, float),
        frame_count=np.array(frame_counts),
        defects=np.array(defects, np.int8),
        density=np.array([density[0] for density in densities], np.float32),
        fractions=fractions,
    )
