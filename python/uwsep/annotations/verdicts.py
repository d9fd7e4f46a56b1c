"""The verdicts tables, which are stored beside the events tables."""

import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, cast, get_args

import numpy as np

from uwsep.annotations.raven import (
    BEGIN_FILE,
    BEGIN_PATH,
    BEGIN_TIME,
    END_TIME,
    FILE_OFFSET,
    HIGH_FREQUENCY,
    LOW_FREQUENCY,
    Box,
    parse_number,
    read_raven_table,
)
from uwsep.annotations.results import VERDICTS_FILE_NAME, ResultRecording, Results
from uwsep.support.atomic import write_atomically
from uwsep.support.errors import InputError
from uwsep.support.text import escape_table_cell, normalise_keyword

Decision = Literal["accepted", "rejected", "complete"]
_COLUMNS = (
    *("Selection", "View", "Channel", BEGIN_TIME, END_TIME, LOW_FREQUENCY, HIGH_FREQUENCY),
    *("Verdict", "Label", "Stem", "Origin", "Score", "Confidence"),
    *(BEGIN_FILE, BEGIN_PATH, FILE_OFFSET, "Recording Hash"),
)


@dataclass(frozen=True)
class Verdict:
    """An analyst's decision on a box. It is independent of the events table, which may change.

    Attributes:
        decision: `"complete"` means that every call within the box's time range is accepted.
        label: The analyst's label, or "".
        stem: The event's stem, or the stem shown when the box was drawn. It may be "".
        is_drawn: Whether the analyst drew the box, as opposed to the detector.
        score, confidence: The event's, at the time of the verdict.
        recording_hash: Identifies the audio that was reviewed, or is "".
        extra_cells: Columns that the analyst added to the table.
    """

    recording: ResultRecording
    box: Box
    decision: Decision
    label: str = ""
    stem: str = ""
    is_drawn: bool = False
    score: float | None = None
    confidence: float | None = None
    recording_hash: str = ""
    extra_cells: dict[str, str] = field(default_factory=dict, compare=False)

    @cached_property
    def row_text(self) -> str:
        """The standard cells after `Selection`. Cached, since each change rewrites the table."""
        return "\t".join(_format_cells(self))

    @property
    def is_stale(self) -> bool:
        """Whether the recording has been replaced by different audio since the verdict."""
        return bool(self.recording_hash) and self.recording.content_hash not in (
            "",
            self.recording_hash,
        )


def read_verdicts(results: Results) -> list[Verdict]:
    """Return the verdicts in all tables of `results`. Stale ones are omitted, with a warning."""
    verdicts = []
    for directory in results.table_directories:
        table = read_verdicts_table(results, directory)
        warn_of_stale_verdicts(table)
        verdicts += [verdict for verdict in table if not verdict.is_stale]
    return verdicts


def warn_of_stale_verdicts(table: list[Verdict]) -> None:
    """Warn if any verdict of one table is stale."""
    if stale := [verdict for verdict in table if verdict.is_stale]:
        recording = stale[0].recording
        warnings.warn(
            f"{len(stale)} verdicts in {recording.directory / VERDICTS_FILE_NAME} are ignored, "
            f"because {recording.stored_path} has changed: clear their Recording Hash to use them",
            stacklevel=3,
        )


def read_verdicts_table(results: Results, directory: Path) -> list[Verdict]:
    """Return all verdicts in one of `results.table_directories`, including stale ones."""
    if not (path := directory / VERDICTS_FILE_NAME).exists():
        return []
    verdicts = []
    for selection in read_raven_table(path, "Label"):
        cells, line_number = selection.cells, selection.line_number
        # A selection that the analyst adds in Raven has an empty Verdict.
        decision = normalise_keyword(cells.get("Verdict", "")) or "accepted"
        if "Verdict" not in cells or decision not in get_args(Decision):
            raise InputError(
                f"{path}, line {line_number}: Verdict is {cells.get('Verdict')!r}, but must be "
                f"one of {', '.join(get_args(Decision))}"
            )
        recording = results.resolve_recording(directory, selection)
        verdict = Verdict(
            recording,
            selection.box,
            cast(Decision, decision),
            selection.label,
            _resolve_stem(cells.get("Stem", ""), recording),
            normalise_keyword(cells.get("Origin", "")) != "detected",
            parse_number(cells, "Score", path, line_number),
            parse_number(cells, "Confidence", path, line_number),
            cells.get("Recording Hash", ""),
            {name: text for name, text in cells.items() if name and name not in _COLUMNS},
        )
        verdicts.append(verdict)
    return verdicts


def _resolve_stem(text: str, recording: ResultRecording) -> str:
    """Return the track that `text` names, or else `text`, which an earlier run may have had."""
    if text in (track_names := recording.metadata.get("tracks", ())):
        return text
    return next((x for x in track_names if normalise_keyword(x) == normalise_keyword(text)), text)


def write_verdicts_table(path: Path, verdicts: Iterable[Verdict]) -> None:
    """Replace the table at `path` atomically."""
    verdicts = list(verdicts)
    extra_columns = list(dict.fromkeys(name for v in verdicts for name in v.extra_cells))
    lines = ["\t".join([*_COLUMNS, *map(escape_table_cell, extra_columns)])]
    for number, verdict in enumerate(verdicts, 1):
        extra_cells = (_format_extra_cell(verdict.extra_cells.get(n, "")) for n in extra_columns)
        lines.append("\t".join([str(number), verdict.row_text, *extra_cells]))
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("\n".join(lines) + "\n", encoding="utf-8", newline="")


def _format_cells(verdict: Verdict) -> list[str]:
    box, recording = verdict.box, verdict.recording
    return [
        "Spectrogram 1",
        str(box.channel_index + 1),
        _format_number(recording.sequence_start_s + box.begin_s),
        _format_number(recording.sequence_start_s + box.end_s),
        _format_number(box.low_hz),
        _format_number(box.high_hz),
        verdict.decision,
        escape_table_cell(verdict.label),
        escape_table_cell(verdict.stem),
        "drawn" if verdict.is_drawn else "detected",
        _format_number(verdict.score),
        _format_number(verdict.confidence),
        escape_table_cell(recording.paths[0].name),
        escape_table_cell(recording.stored_path),
        _format_number(box.begin_s),
        escape_table_cell(verdict.recording_hash),
    ]


def _format_number(number: float | None) -> str:
    if number is None or not math.isfinite(number):
        return ""
    return np.format_float_positional(float(number), precision=6, trim="0")


def _format_extra_cell(text: str) -> str:
    """Escape `text`, unless it is a negative measurement."""
    is_negative_number = text.startswith("-") and text[1:].replace(".", "", 1).isdecimal()
    return text if is_negative_number else escape_table_cell(text)
