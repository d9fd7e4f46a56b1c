"""Reading an excerpt of a recording and of its stem, which is separated again unless saved."""

import math
import tempfile
import threading
from collections.abc import Iterable
from concurrent.futures import CancelledError
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from uwsep.annotations.raven import Box
from uwsep.annotations.results import ResultRecording
from uwsep.audio.reading import PathLike, open_recording
from uwsep.audio.recording import Recording, RecordingSelection
from uwsep.review.rendering import MAX_EXCERPT_DURATION_S
from uwsep.separation.batch.fingerprints import fingerprint_file
from uwsep.separation.driver import separate_chunks
from uwsep.separation.method_selection import prepare_method
from uwsep.separation.separator import RESIDUAL
from uwsep.separation.table import SHIPPED_MODEL
from uwsep.support.errors import InputError
lazy from uwsep.models.stems.model import resolve_model
lazy from uwsep.separation.batch.identity import hash_model
lazy from uwsep.separation.files import separate_files

_READ_BLOCK_FRAMES = 1 << 18
_CACHED_BLOCK_COUNT = 24


class RecordingLayout(NamedTuple):
    """The part of a recording that was separated. Times and channels are those of the file."""

    sample_rate: float
    begin_s: float
    end_s: float
    channel_indices: tuple[int, ...]

    def get_extent(self, channel_index: int) -> Box:
        """Return the entire time and frequency range of one channel."""
        return Box(self.begin_s, self.end_s, 0.0, self.sample_rate / 2, channel_index)


class ExcerptReader:
    """Reads excerpts from several threads. Close it to delete its temporary files."""

    def __init__(self, model: PathLike | None = None) -> None:
        self._model, self._is_cancelled = model, False
        self._separation_lock = threading.Lock()
        self._temporary_directory: tempfile.TemporaryDirectory[str] | None = None
        self._temporary_recording: ResultRecording | None = None
        self.get_layout = lru_cache(maxsize=None)(_read_layout)
        self._load_network = lru_cache(maxsize=4)(self._find_network)
        self._get_block = lru_cache(maxsize=_CACHED_BLOCK_COUNT)(self._separate_block)
        if model is not None:
            resolve_model(model)  # reports an invalid model before the page opens

    def cancel(self) -> None:
        """Make every later read raise `CancelledError`, which stops an export in progress."""
        self._is_cancelled = True

    def close(self) -> None:
        """Delete any temporary tracks."""
        if self._temporary_directory:
            self._temporary_directory.cleanup()
        self._temporary_directory = self._temporary_recording = None

    def read_mixture(self, recording: ResultRecording, region: Box) -> np.ndarray:
        """Return the samples of one channel in the time range of `region`."""
        start, stop = self._get_frame_range(recording, region)
        with _open_audio(recording) as audio:
            first_frame = round(self.get_layout(recording).begin_s * audio.sample_rate)
            return _read_channel(
                audio, region.channel_index, first_frame + start, first_frame + stop
            )

    def read_stem(self, recording: ResultRecording, region: Box, stem: str) -> np.ndarray:
        """Return the samples of the track `stem` that correspond to `read_mixture`'s."""
        start, stop = self._get_frame_range(recording, region)
        row = self.get_layout(recording).channel_indices.index(region.channel_index)
        if path := _find_track_file(recording, stem):
            return _read_track(path, row, start, stop)
        with self._separation_lock:
            if recording.metadata.get("method", "stems") != "stems":
                return _read_track(self._separate_entirely(recording, stem), row, start, stop)
            with self._open_selection(recording) as audio:
                separator = self._create_separator(recording, audio)
            length = separator.block_length * audio.sample_rate / separator.sample_rate
            first_block, last_block = int(start // length), int((stop - 1) // length)
            blocks = [
                self._get_block(recording, index, stem, row)
                for index in range(first_block, last_block + 1)
            ]
        offset = round(first_block * length)
        return np.concatenate(blocks)[start - offset : stop - offset]

    def get_model_warning(self, recording: ResultRecording, stem: str) -> str:
        """Return a warning if `read_stem` uses a model other than the events' model."""
        if _find_track_file(recording, stem) or not recording.metadata.get("model_sha256"):
            return ""
        if self._get_network(recording)[1]:
            return ""
        return "Separated with a different model from the one that detected the events: use --model"

    def _get_frame_range(self, recording: ResultRecording, region: Box) -> tuple[int, int]:
        """Return the frames of `region`, counted from the start of the separated part."""
        if self._is_cancelled:
            raise CancelledError
        layout = self.get_layout(recording)
        if region.end_s - region.begin_s > MAX_EXCERPT_DURATION_S + 1e-3:
            raise InputError(f"an excerpt can last at most {MAX_EXCERPT_DURATION_S:g} s")
        first_frame, start, stop = (
            round(min(max(time_s, layout.begin_s), layout.end_s) * layout.sample_rate)
            for time_s in (layout.begin_s, region.begin_s, region.end_s)
        )
        if start >= stop or region.channel_index not in layout.channel_indices:
            raise InputError(
                f"{region.begin_s:g} to {region.end_s:g} s on channel {region.channel_index + 1} "
                f"is outside the separated part of {recording.paths[0]}"
            )
        return start - first_frame, stop - first_frame

    def _open_selection(self, recording: ResultRecording) -> Recording:
        layout = self.get_layout(recording)
        audio = _open_audio(recording)
        return RecordingSelection(audio, layout.channel_indices, layout.begin_s, layout.end_s)

    def _get_network(self, recording: ResultRecording) -> tuple[Any, bool]:
        metadata = recording.metadata
        return self._load_network(metadata.get("model_path"), metadata.get("model_sha256"))

    def _find_network(self, stored_path: str | None, expected_hash: str | None) -> tuple[Any, bool]:
        """Return the first known model with `expected_hash`, or else a substitute and False."""
        stored_path = stored_path if stored_path and Path(stored_path).is_file() else None
        names = [name for name in (self._model, stored_path, SHIPPED_MODEL) if name]
        for name in names:
            if hash_model(network := resolve_model(name)) == expected_hash:
                return network, True
        return resolve_model(names[0]), False

    def _create_separator(self, recording: ResultRecording, audio: Recording) -> Any:
        return prepare_method(audio, "stems", {"model": self._get_network(recording)[0]})[1]

    def _separate_block(
        self, recording: ResultRecording, block_index: int, stem: str, row: int
    ) -> np.ndarray:
        """Separate one block of the driver's grid, with the context that the batch gave it."""
        with self._open_selection(recording) as audio:
            separator, sample_rate = self._create_separator(recording, audio), audio.sample_rate
            if stem not in separator.track_names:
                raise InputError(f"the model has no stem {stem!r}: use --model")
            scale = sample_rate / separator.sample_rate
            start, stop = (
                round(index * separator.block_length * scale)
                for index in (block_index, block_index + 1)
            )
            context = round(separator.context_length * scale)
            first_frame = max(start - context, 0)
            selection = RecordingSelection(
                audio, None, first_frame / sample_rate, (stop + context) / sample_rate
            )
            single_block = replace(
                separator, block_length=separator.block_length + 4 * separator.context_length
            )
            chunks = [
                (
                    chunk.residual
                    if stem == RESIDUAL and chunk.residual is not None
                    else chunk.sources[separator.names.index(stem)]
                )[row].copy()
                for chunk in separate_chunks(selection, single_block)
            ]
        return np.concatenate(chunks)[start - first_frame : stop - first_frame]

    def _separate_entirely(self, recording: ResultRecording, stem: str) -> Path:
        """Return a temporary track, for a method whose track order depends on all of the input."""
        metadata = recording.metadata
        options = dict(metadata["options"])
        if isinstance(options.get("positions"), str):
            raise InputError(
                "the track wasn't saved, and depends on a positions file: separate again with "
                "--stems to see it"
            )
        if metadata["model_sha256"]:
            options["model"] = self._get_network(recording)[0]
        if self._temporary_recording is not recording or not self._temporary_directory:
            self.close()
            self._temporary_directory = tempfile.TemporaryDirectory(prefix="uwsep-review-")
            self._temporary_recording = recording
        batch = separate_files(
            recording.paths,
            self._temporary_directory.name,
            method=metadata["method_asked"],
            array=len(recording.paths) > 1,
            stems=stem,
            show_progress=False,
            **options,
        )
        if batch.failed:
            raise InputError(next(iter(batch.failed.values())))
        return next(iter((batch.separated | batch.skipped).values())) / f"{stem}.wav"


def _read_layout(recording: ResultRecording) -> RecordingLayout:
    metadata = recording.metadata
    for path in recording.paths:
        if not path.is_file():
            raise InputError(f"{path} is missing: use --recordings to say where it has moved")
    for path, stored in zip(recording.paths, metadata.get("inputs", ()), strict=False):
        if fingerprint_file(path)["ends_sha256"] != stored["ends_sha256"]:
            raise InputError(f"{path} has changed since it was separated: separate it again")
    options = metadata.get("options", {})
    with _open_audio(recording) as audio:
        channels = tuple(options.get("channels", range(audio.channel_count)))
        return RecordingLayout(
            audio.sample_rate,
            options.get("start", 0.0),
            min(options.get("end", math.inf), audio.frame_count / audio.sample_rate),
            channels,
        )


def _open_audio(recording: ResultRecording) -> Recording:
    return open_recording(recording.paths if len(recording.paths) > 1 else recording.paths[0])


def _find_track_file(recording: ResultRecording, stem: str) -> Path | None:
    """Return the stem's file if the separation wrote one. Only listed outputs are considered."""
    outputs: Iterable[str] = recording.metadata.get("outputs", ())
    names = (name for name in (f"{stem}.wav", f"{stem}.flac") if name in outputs)
    return next((path for name in names if (path := recording.directory / name).is_file()), None)


def _read_track(path: Path, row: int, start: int, stop: int) -> np.ndarray:
    with open_recording(path) as track:
        return _read_channel(track, row if track.channel_count > 1 else 0, start, stop)


def _read_channel(audio: Recording, channel_index: int, start: int, stop: int) -> np.ndarray:
    """Read in blocks, so that memory doesn't grow with the channel count."""
    return np.concatenate(
        [
            audio.read(first, min(first + _READ_BLOCK_FRAMES, stop))[channel_index].copy()
            for first in range(start, stop, _READ_BLOCK_FRAMES)
        ]
    )
