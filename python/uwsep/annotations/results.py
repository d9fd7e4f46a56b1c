"""Reading the recordings and events of a results directory."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Any

from uwsep.annotations.raven import BEGIN_PATH, Box, Selection, parse_number, read_raven_table
from uwsep.audio.finding import find_audio_files
from uwsep.audio.reading import PathLike
from uwsep.audio.timeline import Timeline, read_timeline
from uwsep.separation.batch.fingerprints import fingerprint_file
from uwsep.separation.batch.metadata import read_metadata
from uwsep.separation.batch.outputs import EVENTS_FILE_NAME
from uwsep.support.errors import InputError
from uwsep.support.text import escape_control_characters

VERDICTS_FILE_NAME = "verdicts.txt"
_REPORT_FILE_NAME = "report.json"
_HASH_PREFIX = "sha256:"  # keeps a spreadsheet from parsing the digits as a number


@dataclass(eq=False)
class ResultRecording:
    """A recording that has results. Instances compare and hash by identity.

    Attributes:
        paths: Its audio file, or an array's files. They may no longer exist.
        stored_path: The first path as the results name it. It differs if the file was moved.
        directory: The directory of its events and verdicts tables.
        metadata: Its `separation.json`. In a report, only the method, model, tracks and channels.
        sequence_start_s: Its start on the `Begin Time (s)` axis of a deployment's table.
        clock_reference: An offset in seconds and its clock time, if the results give one.
    """

    paths: tuple[Path, ...]
    stored_path: str
    directory: Path
    metadata: dict[str, Any] = field(default_factory=dict)
    sequence_start_s: float = 0.0
    clock_reference: tuple[float, datetime] | None = None

    @cached_property
    def content_hash(self) -> str:
        """A short hash of the audio file as it is now, or "" if it is missing."""
        if not self.paths[0].is_file():
            return ""
        return _HASH_PREFIX + fingerprint_file(self.paths[0])["ends_sha256"][:12]

    def get_clock_time(self, offset_s: float) -> datetime | None:
        """Return the time at `offset_s` seconds of audio, if it is known."""
        if not self.clock_reference:
            return None
        reference_s, reference_time = self.clock_reference
        elapsed = timedelta(seconds=offset_s - reference_s)
        if timeline := self._timeline:  # A duty-cycled file has gaps.
            start, end = (
                timeline.get_time(round(time_s * timeline.sample_rate))
                for time_s in (reference_s, offset_s)
            )
            elapsed = end - start
        return reference_time + elapsed

    @cached_property
    def _timeline(self) -> Timeline | None:
        with suppress(InputError, OSError, KeyError):
            return read_timeline(self.paths[0], self.metadata["sample_rate"])
        return None


@dataclass(frozen=True, slots=True)
class Event:
    """A row of an events table. `label` is "", and `confidence` None, if it has no such column."""

    recording: ResultRecording
    box: Box
    stem: str
    label: str
    score: float | None
    confidence: float | None
    time: datetime | None = None


@dataclass
class Results:
    """The contents of an output directory of `separate_files` or `create_report`."""

    directory: Path
    table_directories: list[Path] = field(default_factory=list)
    recordings: list[ResultRecording] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    _recordings_by_key: dict[tuple[Path, str | None], ResultRecording] = field(default_factory=dict)
    _recordings_by_name: dict[tuple[Path, str], list[ResultRecording]] = field(default_factory=dict)
    _candidate_paths: dict[str, list[Path]] = field(default_factory=dict)

    def resolve_recording(self, directory: Path, selection: Selection) -> ResultRecording:
        """Return the recording of a selection in `directory`'s tables, adding it if it is new."""
        recording = self._recordings_by_key.get((directory, None))
        recording = recording or self._recordings_by_key.get((directory, selection.file_path))
        if recording:
            return recording
        if stored_hash := selection.cells.get("Recording Hash"):
            # The recording has moved, and the report has been rerun on its new path.
            for recording in self._recordings_by_name.get((directory, selection.file_name), []):
                if recording.content_hash == stored_hash:
                    return recording
        if not selection.file_path:
            raise InputError(
                f"{directory} has no separation.json, and its table has no {BEGIN_PATH!r} on line "
                f"{selection.line_number}, so the recording is unknown: separate it again"
            )
        paths = (self._locate_file({"path": str(directory / selection.file_path)}),)
        recording = ResultRecording(paths, selection.file_path, directory)
        recording.sequence_start_s = selection.file_start_s
        return self._add_recording(recording, selection.file_path)

    def _add_recording(self, recording: ResultRecording, key: str | None) -> ResultRecording:
        self._recordings_by_key[recording.directory, key] = recording
        name_key = recording.directory, escape_control_characters(recording.paths[0].name)
        self._recordings_by_name.setdefault(name_key, []).append(recording)
        self.recordings.append(recording)
        return recording

    def _add_directory(self, directory: Path) -> None:
        self.table_directories.append(directory)
        if metadata := read_metadata(directory):
            paths = tuple(map(self._locate_file, metadata["inputs"]))
            stored_path = metadata["inputs"][0]["path"]
            recording = ResultRecording(paths, stored_path, directory, metadata)
            if start_text := metadata.get("start_time"):
                recording.clock_reference = 0.0, datetime.fromisoformat(start_text)
            self._add_recording(recording, None)
        else:
            self._add_report_recordings(directory)
        if not (path := directory / EVENTS_FILE_NAME).is_file():
            return
        for selection in read_raven_table(path):
            cells, line_number = selection.cells, selection.line_number
            recording = self.resolve_recording(directory, selection)
            time = recording.get_clock_time(selection.box.begin_s)
            if time_text := cells.get("Begin Clock Time"):
                with suppress(ValueError):  # A spreadsheet may have reformatted the column.
                    time = datetime.fromisoformat(time_text)
                    recording.clock_reference = selection.box.begin_s, time
            event = Event(
                recording,
                selection.box,
                cells.get("Annotation", ""),
                cells.get("Label", ""),
                parse_number(cells, "Score", path, line_number),
                parse_number(cells, "Confidence", path, line_number),
                time,
            )
            self.events.append(event)

    def _add_report_recordings(self, directory: Path) -> None:
        """Add every file of the report series in `directory`, including those with no events."""
        for root, series_directory in ((directory, "."), (directory.parent, directory.name)):
            if not (path := root / _REPORT_FILE_NAME).is_file():
                continue
            try:
                report = json.loads(path.read_bytes())
                for series in report["series"]:
                    if series["directory"] == series_directory:
                        self._add_series(directory, series, report["model"] or {})
            except (ValueError, KeyError, TypeError) as error:
                raise InputError(f"{path} is damaged: run `uwsep report` again") from error

    def _add_series(self, directory: Path, series: dict[str, Any], model: dict[str, Any]) -> None:
        metadata = {
            "method": "stems",
            "model_path": model.get("path"),
            "model_sha256": model.get("sha256"),
            "tracks": series["tracks"],
            "options": {"channels": [series["channel"]]},
        }
        start_s = 0.0
        for file in series["files"]:
            paths = (self._locate_file(file),)
            recording = ResultRecording(paths, file["path"], directory, metadata, start_s)
            self._add_recording(recording, escape_control_characters(file["path"]))
            start_s += file["duration_s"]

    def _locate_file(self, fingerprint: dict[str, Any]) -> Path:
        """Return the candidate that matches a stored file's name and hash, or else its path."""
        path = Path(fingerprint["path"])
        matches = self._candidate_paths.get(path.name, [])
        if expected_hash := fingerprint.get("ends_sha256"):
            matches = [m for m in matches if fingerprint_file(m)["ends_sha256"] == expected_hash]
            return matches[0] if matches else path
        # Without a hash, the longest common suffix distinguishes `a/0001.wav` from `b/0001.wav`.
        for part_count in range(2, len(path.parts) + 1):
            if len(matches) > 1:
                matches = [m for m in matches if m.parts[-part_count:] == path.parts[-part_count:]]
        return matches[0] if len(matches) == 1 and not path.exists() else path


def read_results(directory: PathLike, recordings: PathLike | None = None) -> Results:
    """Read every events table in `directory` and its subdirectories.

    Args:
        directory: An output directory of `separate_files` with `events`, or of `create_report`.
        recordings: A directory to search for recordings that have moved since the separation.
    """
    results = Results(Path(directory).expanduser().absolute())
    for name, path in (("directory", directory), ("recordings", recordings)):
        if path is not None and not Path(path).expanduser().is_dir():
            raise InputError(f"{name} is {path}, which is not a directory")
    if recordings is not None:
        for audio_path in find_audio_files(Path(recordings).expanduser().absolute()):
            results._candidate_paths.setdefault(audio_path.name, []).append(audio_path)
    for table_directory in _find_table_directories(results.directory):
        results._add_directory(table_directory)
    if not results.table_directories:
        raise InputError(
            f"there is no {EVENTS_FILE_NAME} in {directory}: run `uwsep separate --events` or "
            "`uwsep report` first"
        )
    return results


def _find_table_directories(root: Path) -> Iterator[Path]:
    for directory, subdirectory_names, file_names in os.walk(root):
        subdirectory_names[:] = sorted(n for n in subdirectory_names if not n.startswith("."))
        if EVENTS_FILE_NAME in file_names or VERDICTS_FILE_NAME in file_names:
            yield Path(directory)
