"""The verdicts of a review, matched to the events and saved on every change."""

import bisect
import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import filelock

from uwsep.annotations.raven import Box
from uwsep.annotations.results import VERDICTS_FILE_NAME, Event, ResultRecording, Results
from uwsep.annotations.verdicts import (
    Decision,
    Verdict,
    read_verdicts_table,
    warn_of_stale_verdicts,
    write_verdicts_table,
)
from uwsep.support.atomic import remove_partial_files
from uwsep.support.errors import InputError

_LOCK_FILE_NAME = ".verdicts.lock"
_LOCK_TIMEOUT_S = 10
_MIN_TIME_OVERLAP = 0.5  # intersection over union
_MIN_BAND_OVERLAP = 0.5  # of the narrower band


@dataclass
class _Table:
    """The state of one verdicts table, apart from the verdicts on events."""

    revision: tuple[int, ...] | None = None
    """Identifies the version of the file that is loaded. None forces a reload."""
    event_ids: set[int] = field(default_factory=set)
    complete: list[Verdict] = field(default_factory=list)
    stale: list[Verdict] = field(default_factory=list)


class ReviewSession:
    """The events of `results` and their verdicts. It is not thread-safe.

    Attributes:
        events: Indexed by event ID. The first `detected_count` are the rows of the events tables.
            The others are drawn boxes and verdicts that match no row, and exist only while they
            have a verdict.
        verdicts: Keyed by event ID.
    """

    def __init__(self, results: Results) -> None:
        self.results, self.events = results, list(results.events)
        self.detected_count = len(self.events)
        self.verdicts: dict[int, Verdict] = {}
        self._history: list[tuple[int, Verdict | None, Verdict | None]] = []
        self._tables = {directory: _Table() for directory in results.table_directories}
        self._ids_by_recording: dict[ResultRecording, list[int]] = defaultdict(list)
        for event_id in sorted(range(len(self.events)), key=self._get_begin_s):
            self._ids_by_recording[self.events[event_id].recording].append(event_id)
        self.reload_tables()
        for table in self._tables.values():
            warn_of_stale_verdicts(table.stale)

    def reload_tables(self) -> None:
        """Load each verdicts table that another process has changed."""
        for directory in self._tables:
            self._reload_table(directory)

    def get_event(self, event_id: int) -> Event:
        """Return an event, or raise `InputError` if there is none with this ID."""
        if not 0 <= event_id < len(self.events):
            raise InputError(f"there is no event {event_id}")
        return self.events[event_id]

    def set_verdict(
        self, event_id: int, decision: Decision | None, label: str | None = None
    ) -> int:
        """Save or clear a verdict, and return the change ID for `undo_change`.

        If `label` is None, an accepted event keeps the analyst's label, or else the model's.
        """
        event = self.get_event(event_id)
        with self._edit_table(event.recording.directory):
            previous, verdict = self.verdicts.get(event_id), None
            if decision:
                if label is None:
                    label = (previous and previous.label) or event.label
                verdict = Verdict(
                    event.recording,
                    event.box,
                    decision,
                    label if decision == "accepted" else "",
                    event.stem,
                    previous.is_drawn if previous else event_id >= self.detected_count,
                    event.score,
                    event.confidence,
                    event.recording.content_hash,
                    previous.extra_cells if previous else {},
                )
            self._assign_verdict(event_id, verdict)
        self._history.append((event_id, previous, verdict))
        return len(self._history) - 1

    def add_drawn_box(self, recording: ResultRecording, box: Box, stem: str) -> tuple[int, int]:
        """Accept a call that the detector missed, and return its event ID and the change ID."""
        time = recording.get_clock_time(box.begin_s)
        event_id = self._append_event(Event(recording, box, stem, "", None, None, time))
        return event_id, self.set_verdict(event_id, "accepted")

    def undo_change(self, change_id: int) -> int:
        """Revert a change unless the verdict has changed again, and return its event ID."""
        if not 0 <= change_id < len(self._history):
            raise InputError(f"there is no change {change_id}")
        event_id, previous, expected = self._history[change_id]
        with self._edit_table(self.events[event_id].recording.directory):
            current = self.verdicts.get(event_id)
            if (current and (current.decision, current.label)) != (
                expected and (expected.decision, expected.label)
            ):
                raise InputError("the verdict was changed in another tab or program, and is kept")
            self._assign_verdict(event_id, previous)
        return event_id

    def is_complete(self, recording: ResultRecording) -> bool:
        """Return whether `recording` is marked as fully reviewed."""
        return any(v.recording is recording for v in self._tables[recording.directory].complete)

    def set_complete(self, recording: ResultRecording, regions: list[Box]) -> None:
        """Mark `regions` of `recording` as fully reviewed. An empty list removes the mark."""
        template = Verdict(recording, Box(0, 0), "complete", is_drawn=True)
        recording_hash = recording.content_hash
        with self._edit_table(recording.directory) as table:
            table.complete = [v for v in table.complete if v.recording is not recording]
            table.complete += [
                replace(template, box=box, recording_hash=recording_hash) for box in regions
            ]

    @contextmanager
    def _edit_table(self, directory: Path) -> Iterator[_Table]:
        """Lock and reload a table, and save it after the block."""
        table, path = self._tables[directory], directory / VERDICTS_FILE_NAME
        with filelock.FileLock(directory / _LOCK_FILE_NAME, timeout=_LOCK_TIMEOUT_S):
            self._reload_table(directory)
            yield table
            verdicts = [self.verdicts[event_id] for event_id in sorted(table.event_ids)]
            try:
                remove_partial_files(directory, VERDICTS_FILE_NAME)
                write_verdicts_table(path, [*verdicts, *table.complete, *table.stale])
            except OSError:
                table.revision = None
                self._reload_table(directory)
                raise
            table.revision = _get_revision(path)

    def _reload_table(self, directory: Path) -> None:
        table = self._tables[directory]
        if (revision := _get_revision(directory / VERDICTS_FILE_NAME)) == table.revision:
            return
        verdicts = read_verdicts_table(self.results, directory)
        for event_id in list(table.event_ids):
            self._assign_verdict(event_id, None)
        table.revision, table.stale = revision, [v for v in verdicts if v.is_stale]
        verdicts = [verdict for verdict in verdicts if not verdict.is_stale]
        table.complete = [verdict for verdict in verdicts if verdict.decision == "complete"]
        verdicts = [verdict for verdict in verdicts if verdict.decision != "complete"]
        matches = [
            (overlap, verdict_index, event_id)
            for verdict_index, verdict in enumerate(verdicts)
            for overlap, event_id in self._find_matches(verdict)
        ]
        unmatched = dict(enumerate(verdicts))
        for _, verdict_index, event_id in sorted(matches, key=lambda match: -match[0]):
            if verdict_index in unmatched and event_id not in self.verdicts:
                self._assign_verdict(event_id, unmatched.pop(verdict_index))
        for verdict in unmatched.values():
            recording, box = verdict.recording, verdict.box
            time = recording.get_clock_time(box.begin_s)
            event = Event(recording, box, verdict.stem, "", verdict.score, verdict.confidence, time)
            self._assign_verdict(self._append_event(event), verdict)

    def _find_matches(self, verdict: Verdict) -> list[tuple[float, int]]:
        """Return the overlap and ID of the events with the verdict's box, or else a similar one."""
        box = verdict.box
        if equal_ids := [i for i in self._find_candidates(verdict, 0) if self.events[i].box == box]:
            return [(math.inf, event_id) for event_id in equal_ids]
        # A sufficient overlap bounds the difference between the begin times.
        margin_s = (box.end_s - box.begin_s) * (1 / _MIN_TIME_OVERLAP - 1)
        return [
            (overlap, event_id)
            for event_id in self._find_candidates(verdict, margin_s)
            if (overlap := _compute_overlap(self.events[event_id].box, box))
        ]

    def _find_candidates(self, verdict: Verdict, margin_s: float) -> list[int]:
        """Return the events of the verdict's stem and origin that begin within `margin_s` of it."""
        event_ids, begin_s = self._ids_by_recording[verdict.recording], verdict.box.begin_s
        start = bisect.bisect_left(event_ids, begin_s - margin_s, key=self._get_begin_s)
        stop = bisect.bisect_right(event_ids, begin_s + margin_s, key=self._get_begin_s)
        return [
            event_id
            for event_id in event_ids[start:stop]
            if self.events[event_id].stem == verdict.stem
            and (event_id >= self.detected_count or not verdict.is_drawn)
        ]

    def _assign_verdict(self, event_id: int, verdict: Verdict | None) -> None:
        event_ids = self._tables[self.events[event_id].recording.directory].event_ids
        if verdict:
            self.verdicts[event_id] = verdict
            event_ids.add(event_id)
        else:
            self.verdicts.pop(event_id, None)
            event_ids.discard(event_id)

    def _append_event(self, event: Event) -> int:
        event_id = len(self.events)
        self.events.append(event)
        bisect.insort(self._ids_by_recording[event.recording], event_id, key=self._get_begin_s)
        return event_id

    def _get_begin_s(self, event_id: int) -> float:
        return self.events[event_id].box.begin_s


def _get_revision(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except FileNotFoundError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _compute_overlap(first: Box, second: Box) -> float:
    """Return the intersection over union in time, or 0 if the boxes are not the same call."""
    intersection_s = min(first.end_s, second.end_s) - max(first.begin_s, second.begin_s)
    union_s = max(first.end_s, second.end_s) - min(first.begin_s, second.begin_s)
    intersection_hz = min(first.high_hz, second.high_hz) - max(first.low_hz, second.low_hz)
    narrower_hz = min(first.high_hz - first.low_hz, second.high_hz - second.low_hz)
    is_match = (
        first.channel_index == second.channel_index
        and intersection_s >= _MIN_TIME_OVERLAP * union_s > 0
        and intersection_hz >= _MIN_BAND_OVERLAP * narrower_hz
    )
    return intersection_s / union_s if is_match else 0.0
