"""A report's output directory: which outputs are current, and the intermediate results."""

import hashlib
import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from uwsep.separation.batch.fingerprints import (
    compare_content,
    fingerprint_file,
    fingerprint_output,
)
from uwsep.support.atomic import remove_partial_files, write_atomically
from uwsep.support.preserving import supersede_files, write_preserving
from uwsep.support.version import __version__

CACHE_DIRECTORY_NAME = ".cache"
_ALGORITHM_VERSION = 1  # increment it to invalidate the stored results


def compute_signature(*values: Any) -> str:
    """Return a hash of JSON-serialisable `values`, and of the version of the code."""
    text = json.dumps([__version__, _ALGORITHM_VERSION, *values], default=vars)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def read_json(path: Path) -> dict[str, Any]:
    """Return the object in `path`, or an empty one if the file is absent or damaged."""
    with suppress(OSError, ValueError):
        if isinstance(content := json.loads(path.read_bytes()), dict):
            return content
    return {}


def write_json(path: Path, content: dict[str, Any]) -> None:
    """Write `content` atomically."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(content) + "\n")


def save_arrays(path: Path, **arrays: Any) -> None:
    """Write `arrays` atomically, in the format that `np.load` reads without pickle."""
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def load_arrays(path: Path, *names: str) -> list[np.ndarray]:
    """Return the arrays `names` that `save_arrays` wrote."""
    with np.load(path) as archive:
        return [archive[name] for name in names]


@dataclass(frozen=True)
class OutputStore:
    """Writes outputs under `root`, and records the signature of the inputs of each.

    An output is replaced or deleted only if it is as it was written. Any other file is moved to
    `superseded/`. Names are POSIX paths relative to `root`.
    """

    root: Path

    @property
    def cache_directory(self) -> Path:
        """The directory of intermediate results."""
        return self.root / CACHE_DIRECTORY_NAME

    def is_current(self, name: str, signature: str) -> bool:
        """Return whether `name` was written with `signature`. An edited output remains current."""
        path, record = self.root / name, read_json(self._get_record_path(name))
        return record.get("signature") == signature and path.is_file() and path.stat().st_size > 0

    @contextmanager
    def write_file(self, name: str, signature: str) -> Iterator[Path]:
        """Yield a temporary path, which replaces `name` on success."""
        path = self.root / name
        remove_partial_files(path.parent, path.name)
        write = write_atomically if self._is_unmodified(name) else write_preserving
        with write(path) as temporary_path:
            yield temporary_path
        write_json(self._get_record_path(name), fingerprint_output(path) | {"signature": signature})

    @contextmanager
    def write_text(self, name: str, signature: str) -> Iterator[TextIO]:
        """Yield a UTF-8 text file, which replaces `name` on success."""
        with (
            self.write_file(name, signature) as path,
            path.open("w", encoding="utf-8", newline="") as file,
        ):
            yield file

    def remove_other_outputs(self, current_names: Collection[str]) -> None:
        """Remove each output of a previous run that is not in `current_names`."""
        record_directory = self.cache_directory / "outputs"
        for record_path in list(record_directory.rglob("*.record")):
            name = record_path.relative_to(record_directory).with_suffix("").as_posix()
            if name in current_names:
                continue
            path = self.root / name
            if self._is_unmodified(name):
                path.unlink()
            elif path.is_file():
                supersede_files(path.parent, [path.name])
            record_path.unlink()
            for parent in Path(name).parents[:-1]:
                with suppress(OSError):  # the directory is not empty
                    (self.root / parent).rmdir()

    def _is_unmodified(self, name: str) -> bool:
        path, record = self.root / name, read_json(self._get_record_path(name))
        return path.is_file() and bool(compare_content(fingerprint_file(path), record))

    def _get_record_path(self, name: str) -> Path:
        return self.cache_directory / "outputs" / f"{name}.record"
