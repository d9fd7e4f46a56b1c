"""The operations of the review page, independent of HTTP."""

import tempfile
import zipfile
from collections import Counter
from dataclasses import asdict, replace
from pathlib import Path
from typing import IO, Any

from uwsep.annotations.raven import Box
from uwsep.annotations.results import ResultRecording, Results
from uwsep.annotations.verdicts import Verdict, read_verdicts
from uwsep.audio.reading import PathLike
from uwsep.review.excerpts import ExcerptReader
from uwsep.review.messages import (
    AudioRequest,
    CompletionRequest,
    Region,
    SpectrogramRequest,
    UndoRequest,
    VerdictRequest,
)
from uwsep.review.queries import EventFilter, EventIndex
from uwsep.review.rendering import (
    MAX_EXCERPT_DURATION_S,
    compute_spectrogram,
    render_audible_wav,
    select_speed,
    select_view,
)
from uwsep.review.session import ReviewSession
from uwsep.support.errors import InputError
from uwsep.support.text import escape_control_characters
lazy from uwsep.review.clips import write_clips

Json = dict[str, Any]
_BROWSING_DURATION_S = 10


class ReviewService:
    """Methods that return JSON must be called from one thread. The others may run on any."""

    def __init__(self, results: Results, model: PathLike | None = None) -> None:
        self.reader = ExcerptReader(model)
        self._results, self._session = results, ReviewSession(results)
        self._index = EventIndex(self._session)
        self._stem_counts = Counter(event.stem for event in results.events)
        self._model_labels = sorted({event.label for event in results.events} - {""})

    def describe_results(self) -> Json:
        """Return what the page needs to build its controls."""
        tracks = (name for r in self._results.recordings for name in r.metadata.get("tracks", ()))
        stems = [stem for stem, _ in self._stem_counts.most_common()]
        names = [self._get_name(recording) for recording in self._results.recordings]
        name_counts = Counter(names)
        return {
            "name": escape_control_characters(self._results.directory.name),
            "recordings": [
                name if name_counts[name] == 1 else escape_control_characters(recording.stored_path)
                for name, recording in zip(names, self._results.recordings, strict=True)
            ],
            "stems": stems,
            "tracks": [name for name in dict.fromkeys([*stems, *tracks]) if name],
            "rank_name": "Confidence" if self._index.has_confidence else "Score",
            "has_times": any(event.time for event in self._results.events),
            "max_duration_s": MAX_EXCERPT_DURATION_S,
        }

    def list_event_ids(self, query: EventFilter) -> Json:
        """Return the review queue."""
        self._session.reload_tables()
        return {"ids": self._index.select_event_ids(query)}

    def summarise_verdicts(self, query: EventFilter) -> Json:
        """Return the verdict counts, the labels in use and the precision table."""
        verdicts = self._session.verdicts.values()
        labels = [*self._model_labels, *(verdict.label for verdict in verdicts if verdict.label)]
        return {
            "counts": Counter(verdict.decision for verdict in verdicts),
            "labels": list(dict.fromkeys(labels)),
            "precision": [row._asdict() for row in self._index.estimate_precision(query)],
        }

    def describe_events(self, event_ids: list[int]) -> Json:
        """Return events with their verdicts."""
        return {"events": [self._describe_event(event_id) for event_id in event_ids]}

    def describe_region(self, region: Region) -> Json:
        """Return the events within `region`, and whether its recording is fully reviewed."""
        recording = self._get_recording(region.recording)
        event_ids = self._index.find_event_ids(region.recording, region.box)
        return self.describe_events(event_ids) | {
            "is_complete": self._session.is_complete(recording)
        }

    def get_event_view(self, event_id: int) -> Json:
        """Return the initial view of an event."""
        event = self._session.get_event(event_id)
        extent = self.reader.get_layout(event.recording).get_extent(event.box.channel_index)
        return self._describe_view(event.recording, select_view(event.box, extent), event.box)

    def get_recording_view(self, recording_index: int) -> Json:
        """Return a view of the start of a recording."""
        recording = self._get_recording(recording_index)
        layout = self.reader.get_layout(recording)
        extent = layout.get_extent(layout.channel_indices[0])
        view = replace(extent, end_s=min(extent.begin_s + _BROWSING_DURATION_S, extent.end_s))
        return self._describe_view(recording, view, view)

    def save_verdict(self, request: VerdictRequest) -> Json:
        """Save a verdict, and return the event and the change ID."""
        change_id = self._session.set_verdict(request.event, request.decision, request.label)
        return {"change": change_id, "event": self._describe_event(request.event)}

    def save_drawn_box(self, region: Region) -> Json:
        """Save a missed call, and return its event and the change ID."""
        recording = self._get_recording(region.recording)
        layout = self.reader.get_layout(recording)
        if (
            region.channel not in layout.channel_indices
            or region.end_s <= layout.begin_s
            or region.begin_s >= layout.end_s
        ):
            raise InputError(f"the box is outside the separated part of {recording.paths[0]}")
        event_id, change_id = self._session.add_drawn_box(recording, region.box, region.stem)
        return {"change": change_id, "event": self._describe_event(event_id)}

    def undo_change(self, request: UndoRequest) -> Json:
        """Revert a change, and return its event."""
        return {"event": self._describe_event(self._session.undo_change(request.change))}

    def save_completion(self, request: CompletionRequest) -> Json:
        """Mark or unmark a recording as fully reviewed."""
        recording = self._get_recording(request.recording)
        layout = self.reader.get_layout(recording)
        channel_indices = layout.channel_indices if request.is_complete else ()
        self._session.set_complete(recording, list(map(layout.get_extent, channel_indices)))
        return {}

    def list_verdicts(self) -> list[Verdict]:
        """Return the verdicts that are on disk now."""
        return read_verdicts(self._results)

    def render_spectrogram(self, request: SpectrogramRequest) -> tuple[bytes, str]:
        """Return a PNG image on the colour scale of the mixture, and any warning about it."""
        recording = self._get_recording(request.recording)
        settings = (
            self.reader.get_layout(recording).sample_rate,
            request.high_hz,
            request.resolution,
        )
        spectrogram = compute_spectrogram(
            self.reader.read_mixture(recording, request.box), *settings
        )
        limits, warning = spectrogram.compute_colour_limits(), ""
        if request.stem:
            samples = self.reader.read_stem(recording, request.box, request.stem)
            spectrogram = compute_spectrogram(samples, *settings)
            warning = self.reader.get_model_warning(recording, request.stem)
        return spectrogram.encode_png(*limits), warning

    def render_audio(self, request: AudioRequest) -> bytes:
        """Return an audible WAV file of the mixture or a stem."""
        recording = self._get_recording(request.recording)
        if request.stem:
            samples = self.reader.read_stem(recording, request.box, request.stem)
        else:
            samples = self.reader.read_mixture(recording, request.box)
        sample_rate = self.reader.get_layout(recording).sample_rate
        return render_audible_wav(
            samples, sample_rate, request.speed, request.low_hz, request.high_hz
        )

    def write_clip_archive(self, verdicts: list[Verdict], file: IO[bytes]) -> None:
        """Write the exported clips to `file` as a ZIP archive."""
        with tempfile.TemporaryDirectory() as directory, zipfile.ZipFile(file, "w") as archive:
            write_clips(verdicts, self.reader, Path(directory), show_progress=False)
            for path in sorted(Path(directory).rglob("*")):
                archive.write(path, path.relative_to(directory))

    def _get_recording(self, index: int) -> ResultRecording:
        if not 0 <= index < len(self._results.recordings):
            raise InputError(f"there is no recording {index}")
        return self._results.recordings[index]

    def _get_name(self, recording: ResultRecording) -> str:
        """Return the file's name, under the directory of its results unless that repeats it."""
        directory = recording.directory.relative_to(self._results.directory)
        name = recording.paths[0].name
        is_named_after_file = directory.name == recording.paths[0].stem
        path = (directory.parent if is_named_after_file else directory) / name
        return escape_control_characters(path.as_posix())

    def _describe_event(self, event_id: int) -> Json:
        event, verdict = self._session.get_event(event_id), self._session.verdicts.get(event_id)
        return {
            **_describe_box(event.box),
            "id": event_id,
            "recording": self._index.get_recording_index(event_id),
            "stem": event.stem,
            "rank": self._index.get_rank(event),
            "time": event.time and event.time.isoformat(" ", "seconds").replace("+00:00", " UTC"),
            "decision": verdict and verdict.decision,
            "label": verdict.label if verdict else event.label,
            "is_detected": event_id < self._session.detected_count,
            "is_drawn": bool(verdict and verdict.is_drawn),
        }

    def _describe_view(self, recording: ResultRecording, view: Box, focus: Box) -> Json:
        layout = self.reader.get_layout(recording)
        return {
            **_describe_box(view),
            "recording": self._results.recordings.index(recording),
            "speed": select_speed(focus.low_hz, min(focus.high_hz, view.high_hz)),
            "extent": _describe_box(layout.get_extent(view.channel_index)),
            "channels": layout.channel_indices,
        }


def _describe_box(box: Box) -> Json:
    fields = asdict(box)
    fields["channel"] = fields.pop("channel_index")
    return fields | {"high_hz": min(box.high_hz, 1e7)}  # JSON has no infinity.
