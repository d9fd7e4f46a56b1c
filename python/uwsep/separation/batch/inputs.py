"""Finding a batch's recordings, without the outputs of previous runs."""

import functools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from uwsep.audio.finding import find_audio_files
from uwsep.audio.stacking import order_array_files
from uwsep.separation.batch.metadata import STREAM_METADATA_FILE_NAME, read_metadata
from uwsep.support.errors import InputError

_EDITED_NAME_PATTERN = re.compile(r".+\.edited[0-9]*\.[^.]+")


def find_inputs(paths: Sequence[Path], *, is_array: bool) -> dict[tuple[Path, ...], Path]:
    """Map each recording's files to its path relative to the common root of `paths`."""
    if not paths:
        raise InputError("paths is empty: pass a file or a directory")
    files_by_absolute_path: dict[Path, Path] = {}
    for file in _find_files(paths):
        files_by_absolute_path.setdefault(make_absolute(file), file)
    if not files_by_absolute_path:
        raise InputError(f"there are no audio files in {', '.join(map(str, paths))}")
    if is_array:
        array_files = tuple(order_array_files(list(files_by_absolute_path.values())))
        first_path = next(iter(files_by_absolute_path))
        array_path = Path(f"{first_path.stem}_array{first_path.suffix}")
        return {array_files: array_path}
    roots = [make_absolute(path) if path.is_dir() else make_absolute(path).parent for path in paths]
    if len({root.drive for root in roots}) > 1:
        raise InputError("the inputs are on several drives: separate one drive at a time")
    common_root = os.path.commonpath(roots)
    return {
        (file,): absolute_path.relative_to(common_root)
        for absolute_path, file in files_by_absolute_path.items()
    }


def make_absolute(path: Path) -> Path:
    """Normalise `path` without resolving symlinks, so that outputs mirror the link's path."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def _find_files(paths: Sequence[Path]) -> Iterator[Path]:
    """Yield each file in `paths`, and the recordings in each directory.

    An output directory may also contain recordings, so only the outputs themselves are omitted.
    They are inputs if their directory is in `paths`, and the recording that they came from is not.
    """
    read_cached_metadata = functools.lru_cache(maxsize=64)(read_metadata)
    real_paths = {os.path.realpath(path) for path in paths}

    def is_output(file: Path) -> bool:
        if not (metadata := read_cached_metadata(file.parent)):
            is_stream_output = (file.parent / STREAM_METADATA_FILE_NAME).exists()
            return is_stream_output and os.path.realpath(file.parent) not in real_paths
        has_source = metadata["inputs"][0]["path"] in real_paths
        if os.path.realpath(file.parent) in real_paths and not has_source:
            return False
        return file.name in metadata["outputs"] or bool(_EDITED_NAME_PATTERN.fullmatch(file.name))

    for path in paths:
        if path.is_dir():
            yield from (file for file in find_audio_files(path) if not is_output(file))
        else:
            yield path
