"""Atomic, durable file writes: a partially written file never appears under its final name."""

import glob
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# Names are truncated to leave room for the affixes within the usual limit of 255 bytes.
_MAX_NAME_BYTES = 200


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a hidden temporary path in the directory of `path`, renamed to `path` on success.

    The caller must close the file inside the block. Its data reaches the disk before the rename,
    so after a crash `path` has either its previous content or all of the new content.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = make_partial_path(path)
    try:
        yield partial_path
        sync_file(partial_path)
        partial_path.replace(path)
        sync_directory(path.parent)
    finally:
        partial_path.unlink(missing_ok=True)


def make_partial_path(path: Path) -> Path:
    """Return a unique hidden sibling of `path`, which `remove_partial_files` recognises."""
    return path.with_name(f".{_truncate_name(path.name)}.{secrets.token_hex(4)}.partial")


def remove_partial_files(directory: Path, name: str | None = None) -> None:
    """Delete the temporary files of killed writers in `directory`: for the file `name`, or all."""
    name_pattern = glob.escape(_truncate_name(name)) if name else "*"
    for partial_path in directory.glob(f".{name_pattern}.{'[0-9a-f]' * 8}.partial"):
        partial_path.unlink(missing_ok=True)


def sync_file(path: Path) -> None:
    """Flush a closed file to the disk. This raises any deferred write error, as on NFS."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def sync_directory(directory: Path) -> None:
    """Flush the renames in `directory`, except where that is unsupported, as on Windows."""
    with suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _truncate_name(name: str) -> str:
    return os.fsencode(name)[:_MAX_NAME_BYTES].decode(errors="ignore")
