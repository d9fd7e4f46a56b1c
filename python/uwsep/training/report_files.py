"""Rewriting a run's log and curves without overwriting a file that the user made or edited."""

import csv
import hashlib
import io
import itertools
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from uwsep.plots.curves import plot_curves
from uwsep.support.atomic import write_atomically

type LogRow = dict[str, int | float | None]

LOG_FILE_NAME = "log.csv"
CURVES_FILE_NAME = "curves.png"
_JOURNAL_FILE_NAME = ".uwsep-written"


class ReportFiles:
    """Writes files that are replaced only while their content is what the run wrote.

    Each checkpoint stores the current hashes. Those of later writes are appended to a journal
    first, so that a killed run still recognises its own files.
    """

    def __init__(self, directory: Path, checkpoint_hashes: Iterable[str]) -> None:
        self.directory = directory
        self._journal_path = directory / _JOURNAL_FILE_NAME
        self._hashes = set(checkpoint_hashes)
        if self._journal_path.exists():
            self._hashes.update(self._journal_path.read_bytes().decode("latin-1").split())
        self._paths = {name: directory / name for name in (LOG_FILE_NAME, CURVES_FILE_NAME)}

    def is_replaceable(self, path: Path) -> bool:
        """Return whether `path` is absent, or holds content that the run wrote."""
        if not path.is_file():
            return not path.exists()
        return hash_content(path.read_bytes()) in self._hashes

    def register_content(self, content: bytes) -> None:
        """Record that the run wrote `content`, or is about to."""
        self._hashes.add(content_hash := hash_content(content))
        with self._journal_path.open("a", encoding="ascii") as file:
            file.write(f"\n{content_hash}")

    def list_current_hashes(self) -> list[str]:
        """Return the hash of each of the run's files on disk."""
        paths = (self._select_path(name) for name in self._paths)
        return [hash_content(path.read_bytes()) for path in paths if path.exists()]

    def remove_journal(self) -> None:
        """Delete the journal, once a checkpoint covers the files on disk."""
        self._journal_path.unlink(missing_ok=True)

    def write_file(self, name: str, content: bytes) -> None:
        """Write to `name` or, if the user's file is there, to a numbered name such as log-2.csv."""
        path = self._select_path(name)
        self.register_content(content)
        with write_atomically(path) as partial_path:
            partial_path.write_bytes(content)

    def _select_path(self, name: str) -> Path:
        base_path = self.directory / name
        numbered_paths = (base_path.with_stem(f"{base_path.stem}-{n}") for n in itertools.count(2))
        path = next(filter(self.is_replaceable, itertools.chain([base_path], numbered_paths)))
        if path not in (previous_path := self._paths[name], base_path):
            print(f"{previous_path} was changed: continuing in {path.name}", file=sys.stderr)
        self._paths[name] = path
        return path


def format_log(log: Sequence[LogRow]) -> bytes:
    """Return the rows as CSV."""
    text = io.StringIO(newline="")
    writer = csv.DictWriter(text, list(dict.fromkeys(column for row in log for column in row)))
    writer.writeheader()
    writer.writerows(log)
    return text.getvalue().encode()


def render_curves(log: Sequence[LogRow]) -> bytes:
    """Return the plot of the losses and validation scores, as a PNG."""
    with tempfile.TemporaryDirectory() as directory:
        plot_curves(log, path := Path(directory, CURVES_FILE_NAME))
        return path.read_bytes()


def hash_content(content: bytes) -> str:
    """Return the hash by which `ReportFiles` recognises `content`."""
    return hashlib.sha256(content).hexdigest()[:16]
