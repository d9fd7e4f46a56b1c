"""Finding the audio files in a directory, ignoring recorder logs and hidden files."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from uwsep.audio.recording import NON_RECORDING_SUFFIXES
from uwsep.support.preserving import is_superseded_file

AUDIO_SUFFIXES = frozenset(
    {".aif", ".aifc", ".aiff", ".au", ".bwf", ".caf", ".flac", ".mp3", ".oga", ".ogg", ".opus"}
    | {".rf64", ".w64", ".wav", ".wave"}
)
_SYSTEM_DIRECTORIES = ("$RECYCLE.BIN", "System Volume Information", "__MACOSX", "lost+found")
_SIGNATURES = (b"WAVE", b"fLaC", b"OggS", b"AIFF", b"AIFC", b"riff")


def find_audio_files(directory: Path, *, recursive: bool = True) -> Iterator[Path]:
    """Yield the audio files in natural order, and any directory that can't be listed."""
    visited_directories = set()

    def walk_directory(parent: Path) -> Iterator[Path]:
        visited_directories.add(parent.resolve())  # symbolic links may form a cycle
        try:
            entries = sorted(
                os.scandir(parent), key=lambda entry: _get_natural_sort_key(entry.name)
            )
        except OSError:
            yield parent  # the caller fails to open it, reports the error and continues
            return
        for entry in entries:
            path = parent / entry.name
            if entry.name.startswith(".") or entry.name in _SYSTEM_DIRECTORIES:
                continue
            if not os.path.isdir(entry):  # noqa: PTH112 (unlike `entry.is_dir`, it never raises)
                if _is_recording(path):
                    yield path
            elif recursive and path.resolve() not in visited_directories:
                yield from walk_directory(path)

    return walk_directory(directory)


def _get_natural_sort_key(name: str) -> list[str | int]:
    """Compare digit sequences as numbers, so that `2.wav` sorts before `10.wav`."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))]


def _is_recording(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix in NON_RECORDING_SUFFIXES or is_superseded_file(path):
        return False
    return suffix in AUDIO_SUFFIXES or _has_audio_signature(path)


def _has_audio_signature(path: Path) -> bool:
    if not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            header = file.read(12)
    except PermissionError:
        return False
    except OSError:
        return True  # the caller fails to read it, reports the error and continues
    return header[:4] in _SIGNATURES or header[8:] in _SIGNATURES
