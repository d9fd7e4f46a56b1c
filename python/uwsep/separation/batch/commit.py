"""Publishing a job's outputs, without losing a file that is edited or can't be recreated."""

import itertools
import os
from collections.abc import Mapping
from pathlib import Path

from uwsep.separation.batch.fingerprints import Fingerprint, compare_content, fingerprint_file
from uwsep.separation.batch.identity import is_reproducible
from uwsep.separation.batch.metadata import (
    METADATA_FILE_NAME,
    RESERVATION_FILE_NAME,
    Metadata,
    encode_metadata,
    is_metadata_edited,
)
from uwsep.support.atomic import make_partial_path, sync_directory, sync_file, write_atomically
from uwsep.support.preserving import allocate_superseded_paths


def commit_outputs(
    directory: Path,
    partial_paths: Mapping[str, Path],
    metadata: Metadata,
    previous_metadata: Metadata | None,
) -> None:
    """Rename each of `partial_paths` to its output's name, and then publish `metadata`.

    Every new byte is on the disk before a previous file is touched. If the renames are
    interrupted, no finished metadata describes a file that belongs to another run.
    """
    metadata_path = directory / METADATA_FILE_NAME
    reservation_path = directory / RESERVATION_FILE_NAME
    partial_metadata_path = make_partial_path(metadata_path)
    try:
        partial_metadata_path.write_bytes(encode_metadata(metadata))
        for path in (*partial_paths.values(), partial_metadata_path):
            sync_file(path)
        _preserve_previous_files(directory, set(partial_paths), metadata, previous_metadata)
        partial_metadata_path.replace(reservation_path)
    finally:
        partial_metadata_path.unlink(missing_ok=True)
    metadata_path.unlink(missing_ok=True)
    sync_directory(directory)
    for name, partial_path in partial_paths.items():
        partial_path.replace(directory / name)
    reservation_path.replace(metadata_path)
    sync_directory(directory)


def rename_if_edited(path: Path, stored: Fingerprint | None) -> None:
    """Rename `path` to `NAME.edited.EXT` if it exists and is not the output `stored`."""
    is_unedited = (
        stored is not None
        and path.is_file()
        and compare_content(fingerprint_file(path), stored) is not False
    )
    if not is_unedited and os.path.lexists(path):
        path.rename(_allocate_edited_path(path))


def _preserve_previous_files(
    directory: Path, written_names: set[str], metadata: Metadata, previous_metadata: Metadata | None
) -> None:
    """Move every file that must not be overwritten, and every output that has become stale."""
    previous_outputs = previous_metadata["outputs"] if previous_metadata else {}
    stale_names = previous_outputs.keys() - (metadata["outputs"].keys() - written_names)
    unedited_names = []
    for name in sorted(stale_names | written_names):
        rename_if_edited(directory / name, previous_outputs.get(name))
        if (directory / name).is_file():
            unedited_names.append(name)

    metadata_path = directory / METADATA_FILE_NAME
    is_finished = previous_metadata is not None and "unfinished" not in previous_metadata
    if previous_metadata is not None and unedited_names:
        is_replaceable = (
            previous_metadata.get("method") == metadata["method"]
            and is_reproducible(previous_metadata, metadata)
            and all(
                name in written_names and "version" not in previous_outputs[name]
                for name in unedited_names
            )
        )
        if not is_replaceable:
            source_path = metadata_path if is_finished else directory / RESERVATION_FILE_NAME
            _supersede_outputs(directory, unedited_names, source_path)
    if metadata_path.is_file() and (not is_finished or is_metadata_edited(previous_metadata or {})):
        _copy_file(metadata_path, _allocate_edited_path(metadata_path))


def _supersede_outputs(directory: Path, names: list[str], metadata_path: Path) -> None:
    """Move the outputs `names` to `superseded/`, with a copy of their metadata."""
    metadata_copy_path, *paths = allocate_superseded_paths(directory, [METADATA_FILE_NAME, *names])
    _copy_file(metadata_path, metadata_copy_path)
    for name, path in zip(names, paths, strict=True):
        (directory / name).rename(path)
    sync_directory(metadata_copy_path.parent)


def _allocate_edited_path(path: Path) -> Path:
    """Return the first unused name of `NAME.edited.EXT`, `NAME.edited1.EXT` and so on."""
    paths = (path.with_suffix(f".edited{index or ''}{path.suffix}") for index in itertools.count())
    return next(edited_path for edited_path in paths if not os.path.lexists(edited_path))


def _copy_file(source_path: Path, destination_path: Path) -> None:
    with write_atomically(destination_path) as partial_path:
        partial_path.write_bytes(source_path.read_bytes())
