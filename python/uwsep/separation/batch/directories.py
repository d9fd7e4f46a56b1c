"""Allocating an output directory to each recording."""

import hashlib
import os
from collections.abc import Collection, Iterator
from pathlib import Path

from uwsep.separation.batch.fingerprints import Fingerprint
from uwsep.separation.batch.metadata import Metadata, is_same_recording, read_metadata


class DirectoryAllocator:
    """Allocates each recording a directory that has no other recording's files."""

    def __init__(self, output_root: Path, name_suffix: str, input_paths: Collection[Path]) -> None:
        self._output_root, self._name_suffix = output_root, name_suffix
        self._reserved_keys: set[str] = set()
        input_directories = {path.parent for path in input_paths}
        self._input_directory_keys = {
            _get_directory_key(ancestor)
            for directory in input_directories
            for ancestor in (directory, *directory.absolute().parents)
        }

    def reserve_directory(
        self, relative_path: Path, inputs: list[Fingerprint]
    ) -> tuple[Path, Metadata | None]:
        """Return a recording's output directory, and any metadata of a previous run on it."""
        unused_directory = None
        for name, is_required in _iterate_candidate_names(relative_path, inputs):
            directory = self._output_root / relative_path.parent / (name + self._name_suffix)
            key = _get_directory_key(directory)
            if key in self._reserved_keys:
                continue
            metadata = read_metadata(directory)
            if metadata and is_same_recording(inputs, metadata):
                self._reserved_keys.add(key)
                return directory, metadata
            if not unused_directory and key not in self._input_directory_keys:
                unused_directory = directory if is_directory_unused(directory) else None
            if unused_directory and not is_required and not metadata:
                break
        assert unused_directory is not None
        self._reserved_keys.add(_get_directory_key(unused_directory))
        return unused_directory, None


def is_directory_unused(directory: Path) -> bool:
    """Return whether `directory` is absent, or contains only subdirectories and hidden files."""
    if not directory.is_dir():
        return not os.path.lexists(directory)
    if (reservation := read_metadata(directory)) and reservation["outputs"]:
        return False  # Its commit was interrupted, and it may have superseded outputs.
    return all(entry.is_dir() or entry.name.startswith(".") for entry in directory.iterdir())


def _get_directory_key(directory: Path) -> str:
    """Return the case-folded real path, since some file systems are case-insensitive."""
    return os.path.realpath(directory).casefold()


def _iterate_candidate_names(
    relative_path: Path, inputs: list[Fingerprint]
) -> Iterator[tuple[str, bool]]:
    """Yield names without end, each with whether the search must continue past it."""
    base_name = relative_path.stem if relative_path.stem.strip(".") else relative_path.name
    path_hash = hashlib.sha256(os.fsencode(inputs[0]["path"])).hexdigest()[:8]
    content_hash = inputs[0]["ends_sha256"][:8]
    yield base_name, True
    yield f"{base_name}_{relative_path.suffix[1:] or 'audio'}", True
    yield f"{base_name}_{content_hash}", True
    yield f"{base_name}_{path_hash}", True  # as in release 0.1.0
    index = 2
    while True:
        yield f"{base_name}_{content_hash}_{index}", False
        index += 1
