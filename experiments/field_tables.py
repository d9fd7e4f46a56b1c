"""The tables that `uwsep.separate_files` writes, for signals in memory."""

import csv
import tempfile
from pathlib import Path

import numpy as np

import uwsep
from uwsep.audio.writing import write_audio

type Table = list[dict[str, str]]


def compute_tables(
    signals: list[tuple[np.ndarray, float]], model: str, **options: float
) -> list[tuple[Table, Table]]:
    """Return the rows of `levels.csv` and `events.txt` for each `(samples, sample_rate)`."""
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, f"{index}.wav") for index in range(len(signals))]
        for path, (samples, sample_rate) in zip(paths, signals, strict=True):
            write_audio(path, samples, sample_rate)
        outputs = {"tables_only": True, "levels": True, "events": True, "show_progress": False}
        batch = uwsep.separate_files(paths, directory, model=model, **outputs, **options)
        return [
            (read_table(output / "levels.csv", ","), read_table(output / "events.txt", "\t"))
            for output in (batch.separated[path] for path in paths)
        ]


def read_table(path: Path, delimiter: str) -> Table:
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter=delimiter))
