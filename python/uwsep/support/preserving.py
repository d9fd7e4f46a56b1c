"""Writing a file without losing the one that it replaces."""

import filecmp
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from uwsep.support.atomic import make_partial_path, sync_directory, sync_file

SUPERSEDED_DIRECTORY_NAME = "superseded"
_VERSION_PATTERN = re.compile(r"v([0-9]+)\.(.+)")


@contextmanager
def write_preserving(path: Path) -> Iterator[Path]:
    """Write as `write_atomically` does, but move a different file at `path` to `superseded/`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = make_partial_path(path)
    try:
        yield partial_path
        if path.is_file() and filecmp.cmp(path, partial_path, shallow=False):
            return
        sync_file(partial_path)
        if os.path.lexists(path):
            supersede_files(path.parent, [path.name])
        partial_path.replace(path)
        sync_directory(path.parent)
    finally:
        partial_path.unlink(missing_ok=True)


def supersede_files(directory: Path, names: list[str]) -> None:
    """Move each of `names` in `directory` to `superseded/vN.NAME`, with one unused version `N`."""
    for name, destination in zip(names, allocate_superseded_paths(directory, names), strict=True):
        (directory / name).rename(destination)
    sync_directory(directory / SUPERSEDED_DIRECTORY_NAME)


def allocate_superseded_paths(directory: Path, names: list[str]) -> list[Path]:
    """Return `superseded/vN.NAME` for each name, where `N` exceeds every version of those names.

    The prefix keeps a search for `NAME`, such as `**/levels.csv`, from finding the old version.
    """
    superseded_directory = directory / SUPERSEDED_DIRECTORY_NAME
    superseded_directory.mkdir(exist_ok=True)
    folded_names = {name.casefold() for name in names}
    matches = (_VERSION_PATTERN.fullmatch(path.name) for path in superseded_directory.iterdir())
    versions = [int(match[1]) for match in matches if match and match[2].casefold() in folded_names]
    return [superseded_directory / f"v{max(versions, default=0) + 1}.{name}" for name in names]


def is_superseded_file(path: Path) -> bool:
    """Return whether `path` has the form `superseded/vN.NAME`."""
    return path.parent.name == SUPERSEDED_DIRECTORY_NAME and bool(
        _VERSION_PATTERN.fullmatch(path.name)
    )
