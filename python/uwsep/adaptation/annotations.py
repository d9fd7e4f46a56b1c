"""Reading a reviewed directory, audio with Raven tables, or clips, as one list of annotations."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import Literal, NamedTuple

from uwsep.annotations.raven import Box, Selection, read_raven_table
from uwsep.annotations.results import VERDICTS_FILE_NAME, read_results
from uwsep.annotations.verdicts import Verdict, read_verdicts
from uwsep.audio.finding import find_audio_files
from uwsep.audio.reading import open_recording
from uwsep.separation.batch.outputs import EVENTS_FILE_NAME
from uwsep.support.errors import InputError

DEFAULT_LABEL = "call"
"""The label of a Raven selection when no selection has one."""
NEGATIVE_DIRECTORY_NAME = "negative"
_TABLE_SUFFIXES = (".txt", ".csv", ".tsv")
_TABLE_HEADER_PATTERN = re.compile(rb"begin time", re.IGNORECASE)

type Role = Literal["call", "rejected", "background", "unknown"]


class AudioSource(NamedTuple):
    """An audio file, or the files of an array."""

    paths: tuple[Path, ...]
    sample_rate: float
    duration_s: float
    channel_count: int


@dataclass(frozen=True, slots=True, eq=False)
class Annotation:
    """What is known about one box of a recording.

    Attributes:
        role: Within `"background"`, there is no call outside the boxes of other annotations.
            `"unknown"` is neither learned as a call nor as background.
        is_clip: Whether the box is a whole clip, so that the call's time and band are unknown.
    """

    source: AudioSource
    box: Box
    role: Role
    label: str = ""
    stem: str = ""
    is_clip: bool = False

    @property
    def duration_s(self) -> float:
        """The duration of the box."""
        return self.box.end_s - self.box.begin_s


def read_annotations(
    directory: Path, recordings: Path | None, label_column: str | None, *, partial: bool
) -> list[Annotation]:
    """Return the annotations in `directory`, in whichever of the three layouts it has."""
    for name, path in (("labelled", directory), ("recordings", recordings)):
        if path is not None and not path.is_dir():
            raise InputError(f"{name} is {path}, which is not a directory")
    paths = sorted(
        path
        for path in directory.rglob("*")
        if path.suffix.lower() in _TABLE_SUFFIXES
        and not any(part.startswith(".") for part in path.relative_to(directory).parts)
    )
    if any(path.name == VERDICTS_FILE_NAME for path in paths):
        return list(_read_reviewed_directory(directory, recordings))
    if any(
        path.name == EVENTS_FILE_NAME and any(path.parent.glob("*.json")) for path in paths
    ):  # Unreviewed detections must not be learned as calls.
        raise InputError(f"{directory} has results but no verdicts: run `uwsep review` on it first")
    if table_paths := [path for path in paths if _is_raven_table(path)]:
        audio_paths = list(find_audio_files(recordings or directory))
        return list(_read_tables(table_paths, audio_paths, label_column, partial=partial))
    return list(_read_clips(directory))


def _inspect_source(paths: tuple[Path, ...]) -> AudioSource:
    with open_recording(paths if len(paths) > 1 else paths[0]) as recording:
        duration_s = recording.frame_count / recording.sample_rate
        return AudioSource(paths, recording.sample_rate, duration_s, recording.channel_count)


def _limit_box(box: Box, source: AudioSource, origin: str) -> Box:
    """Clip `box` to the recording's duration and band. `origin` names it in an error message."""
    name, nyquist_hz = source.paths[0].name, source.sample_rate / 2
    if box.begin_s >= source.duration_s:
        problem = f"begins at {box.begin_s:g} s, but {name} lasts {source.duration_s:g} s"
    elif box.channel_index >= source.channel_count:
        problem = f"is on channel {box.channel_index + 1}, but {name} has {source.channel_count}"
    elif box.low_hz >= nyquist_hz:
        problem = f"starts at {box.low_hz:g} Hz, but {name} has nothing above {nyquist_hz:g} Hz"
    else:
        high_hz = box.high_hz if box.high_hz > 0 else math.inf  # A waveform view has no band.
        return replace(
            box,
            begin_s=max(box.begin_s, 0),
            end_s=min(box.end_s, source.duration_s),
            high_hz=min(high_hz, nyquist_hz),
        )
    raise InputError(f"{origin}: the box {problem}")


def _read_reviewed_directory(directory: Path, recordings: Path | None) -> Iterator[Annotation]:
    verdicts_by_paths: dict[tuple[Path, ...], list[Verdict]] = defaultdict(list)
    all_verdicts = read_verdicts(read_results(directory, recordings))
    for verdict in all_verdicts:
        verdicts_by_paths[verdict.recording.paths].append(verdict)
    roles: dict[str, Role] = {"accepted": "call", "rejected": "rejected", "complete": "background"}
    for paths, verdicts in verdicts_by_paths.items():
        if not paths[0].exists():
            raise InputError(f"{paths[0]} is missing: set recordings to its new directory")
        source = _inspect_source(paths)
        for verdict in verdicts:
            box = _limit_box(verdict.box, source, str(verdict.recording.directory))
            label = verdict.label if verdict.decision == "accepted" else ""
            yield Annotation(source, box, roles[verdict.decision], label, verdict.stem)


def _is_raven_table(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:  # Removing the NUL bytes also matches UTF-16.
        return bool(_TABLE_HEADER_PATTERN.search(file.read(4096).replace(b"\0", b"")))


def _read_tables(
    table_paths: list[Path], audio_paths: list[Path], label_column: str | None, *, partial: bool
) -> Iterator[Annotation]:
    paths_by_name = defaultdict(list)
    for path in audio_paths:
        for name in {path.name.casefold(), path.stem.casefold()}:
            paths_by_name[name].append(path)
    selections_by_path: dict[Path, list[tuple[Selection, Path]]] = defaultdict(list)
    for table_path in table_paths:
        selections = read_raven_table(table_path, label_column)
        if not selections and (matches := _match_table_name(table_path, paths_by_name)):
            selections_by_path.setdefault(_select_nearest_path(matches, table_path, ""), [])
        for selection in selections:
            audio_path = _find_audio(selection, table_path, paths_by_name)
            selections_by_path[audio_path].append((selection, table_path))
    has_labels = any(x.label for entries in selections_by_path.values() for x, _ in entries)

    for audio_path, entries in selections_by_path.items():
        source = _inspect_source((audio_path,))
        boxes = []
        for selection, table_path in entries:
            box = _limit_box(selection.box, source, f"{table_path}, line {selection.line_number}")
            boxes.append(box)
            label = selection.label if has_labels else DEFAULT_LABEL
            yield Annotation(source, box, "call" if label else "unknown", label)
        if not partial:  # The analyst may have stopped at the last selection.
            end_s = max((box.end_s for box in boxes), default=source.duration_s)
            for channel_index in sorted({box.channel_index for box in boxes} or {0}):
                box = Box(0, end_s, 0, source.sample_rate / 2, channel_index)
                yield Annotation(source, box, "background")


def _match_table_name(table_path: Path, paths_by_name: dict[str, list[Path]]) -> list[Path]:
    """Return the audio files named by the longest prefix of `NAME.Table.1.selections.txt`."""
    name = table_path.name.casefold()
    prefixes = [name[: match.start()] for match in re.finditer(r"\.", name)]
    return next((paths_by_name[x] for x in reversed(prefixes) if x in paths_by_name), [])


def _find_audio(
    selection: Selection, table_path: Path, paths_by_name: dict[str, list[Path]]
) -> Path:
    if selection.file_name:
        matches = paths_by_name.get(selection.file_name.casefold(), [])
    else:
        matches = _match_table_name(table_path, paths_by_name)
    if matches:
        return _select_nearest_path(matches, table_path, selection.file_path)
    if selection.file_path and (path := table_path.parent / selection.file_path).is_file():
        return path
    if selection.file_name:
        raise InputError(
            f"{table_path}, line {selection.line_number}: {selection.file_name} was not found: "
            "set recordings to its directory"
        )
    raise InputError(
        f"{table_path} has no Begin File column, and no audio file has its name: name the table "
        "NAME.selections.txt for NAME.wav, or set recordings to the audio's directory"
    )


def _select_nearest_path(matches: list[Path], table_path: Path, stored_path: str) -> Path:
    """Choose among files of one name: by the table's `Begin Path`, then by its directory."""
    stored_parts = PureWindowsPath(stored_path.casefold()).parts[::-1]

    def count_common_parts(first: tuple[str, ...], second: tuple[str, ...]) -> int:
        is_equal = [a == b for a, b in zip(first, second, strict=False)]
        return [*is_equal, False].index(False)

    ranks = [
        (
            count_common_parts(PureWindowsPath(str(path).casefold()).parts[::-1], stored_parts),
            count_common_parts(path.parts, table_path.parts),
            -len(path.parts),
        )
        for path in matches
    ]
    best_paths = [path for path, rank in zip(matches, ranks, strict=True) if rank == max(ranks)]
    if len(best_paths) > 1:
        raise InputError(
            f"{table_path} matches both {best_paths[0]} and {best_paths[1]}: add a Begin Path "
            "column, or move the table beside its audio"
        )
    return best_paths[0]


def _read_clips(directory: Path) -> Iterator[Annotation]:
    paths = [path for path in find_audio_files(directory) if path.parent != directory]
    if not paths:
        raise InputError(
            f"{directory} has no {VERDICTS_FILE_NAME} from `uwsep review`, no Raven table, and no "
            "subdirectory of clips"
        )
    for path in paths:
        source, label = _inspect_source((path,)), path.relative_to(directory).parts[0]
        box = Box(0, source.duration_s, 0, source.sample_rate / 2)
        if label.casefold() == NEGATIVE_DIRECTORY_NAME:
            yield Annotation(source, box, "background", is_clip=True)
        else:
            yield Annotation(source, box, "call", label, is_clip=True)
