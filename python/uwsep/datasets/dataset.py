"""Random access to the examples of a simulated dataset."""

import json
import operator
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from uwsep.datasets.manifest import Manifest, read_manifest
from uwsep.datasets.shards import SHARD_REPAIR_HINT, Example, get_shard_name, read_example
from uwsep.datasets.splits import SPLITS
from uwsep.support.errors import InputError
from uwsep.support.preserving import write_preserving
from uwsep.support.toml_files import check_choice
lazy from uwsep.audio.writing import write_audio
lazy from uwsep.support.progress import show_progress_bar


class Dataset:
    """Examples on disk, read on demand. Compatible with `torch.utils.data.DataLoader`.

    `dataset[i]` is a dict: "mixture" is `(channels, samples)` and "sources" is
    `(sources, samples)`, taken before mixing and propagation. Both are float32 pressures in Pa.
    "index" is the example's index in the full dataset.

    Attributes:
        path: The dataset directory.
        split: The selected split, or None for all.
        sample_rate: The sample rate, in Hz.
        samples: The number of samples in each example.
        channels: The number of channels in each mixture.
        names: The name of each source.
        scenario: The scenario as a dict, with its defaults filled in.
        manifest: The contents of `manifest.json`.
    """

    def __init__(self, path: Path, manifest: Manifest, split: str | None = None) -> None:
        self.path, self.manifest, self.split = path, manifest, split
        self.sample_rate, self.samples = manifest.sample_rate, manifest.samples
        self.channels, self.names = manifest.channels, tuple(manifest.names)
        self.scenario = manifest.scenario
        cycle = manifest.split_cycle
        self._cycle_offsets = [offset for offset, name in enumerate(cycle) if split in (None, name)]
        self._length = sum(
            len(range(offset, manifest.count, len(cycle))) for offset in self._cycle_offsets
        )

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, position: int) -> dict[str, Any]:
        index, example = self._read_example(position)
        return {"mixture": example.mixture, "sources": example.sources, "index": index}

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (self[position] for position in range(len(self)))

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return (
            f"<Dataset {self.path}: {len(self):,} {self.split + ' ' if self.split else ''}examples,"
            f" {len(self.names)} sources on {self.channels} channels,"
            f" {self.samples:,} samples at {self.sample_rate:,} Hz>"
        )

    def parameters(self, position: int) -> dict[str, Any]:
        """Return an example's split, and the values sampled for each table of the scenario."""
        return self._read_example(position)[1].parameters

    def split_sizes(self) -> dict[str, int]:
        """Return the number of examples in each split of the full dataset."""
        return {split: len(Dataset(self.path, self.manifest, split)) for split in SPLITS}

    def export_wav(self, out: str | os.PathLike[str], *, show_progress: bool = False) -> None:
        """Write each example to `out/SPLIT/INDEX/`, as WAV files and its `parameters.json`.

        The files are `mixture.wav` and one for each source, by name. Samples are 32-bit floats
        in pascals, so they may exceed ±1 and `full_scale_db` is 120.
        """
        output_directory = Path(out).expanduser()
        self._reserve_export_directory(output_directory)
        with show_progress_bar("Exporting", len(self), show=show_progress) as advance:
            for position in range(len(self)):
                index, example = self._read_example(position)
                directory = output_directory / self.manifest.get_split(index) / f"{index:06d}"
                with write_preserving(directory / "parameters.json") as temporary_path:
                    temporary_path.write_text(
                        json.dumps(example.parameters, indent=1), encoding="utf-8"
                    )
                tracks = zip(self.names, example.sources, strict=True)
                for name, audio in (("mixture", example.mixture), *tracks):
                    write_audio(directory / f"{name}.wav", audio, self.sample_rate)
                advance(1)

    def _reserve_export_directory(self, output_directory: Path) -> None:
        """Mark the directory as this dataset's export. Raise if it contains conflicting files."""
        marker_path, identity = output_directory / "dataset.txt", self.manifest.identity.encode()
        if marker_path.is_file() and marker_path.read_bytes() == identity:
            return
        if marker_path.exists() or any((output_directory / split).exists() for split in SPLITS):
            raise InputError(
                f"{output_directory} contains files that the export would overwrite: "
                "choose another directory"
            )
        output_directory.mkdir(parents=True, exist_ok=True)
        marker_path.write_bytes(identity)

    def _read_example(self, position: int) -> tuple[int, Example]:
        position = operator.index(position)
        if not -len(self) <= position < len(self):
            raise IndexError(f"index {position} is out of range for {len(self):,} examples")
        cycle_count, offset = divmod(position % len(self), len(self._cycle_offsets))
        index = cycle_count * len(self.manifest.split_cycle) + self._cycle_offsets[offset]
        return index, read_example(self.path, self.manifest, index)


def load_training_splits(path: Path) -> tuple[Dataset, Dataset]:
    """Return the train and validation splits. Raise `InputError` if either is empty."""
    training_set, validation_set = (load_dataset(path, split) for split in ("train", "validation"))
    if not len(training_set) or not len(validation_set):
        raise InputError(f"{path} has too few examples to train and validate: simulate more")
    return training_set, validation_set


def load_dataset(path: str | os.PathLike[str], split: str | None = None) -> Dataset:
    """Open a dataset created by `simulate`. Examples are read on demand.

    Args:
        path: The dataset directory.
        split: "train", "validation" or "test". By default, all three.

    Examples:
        >>> import tempfile, uwsep
        >>> directory = tempfile.TemporaryDirectory()
        >>> _ = uwsep.simulate("three-chirps", directory.name, count=10)
        >>> test = uwsep.load_dataset(directory.name, "test")
        >>> len(test), test[0]["mixture"].shape, test[0]["sources"].shape
        (2, (2, 50000), (3, 50000))
        >>> directory.cleanup()
    """
    if split is not None:
        check_choice(split, SPLITS, "split")
    directory = Path(path).expanduser().absolute()
    manifest = read_manifest(directory)
    if not manifest.finished:
        raise InputError(f"{directory} is incomplete: rerun the command that created it")
    file_names = {entry.name for entry in directory.iterdir()}
    for name in map(get_shard_name, range(manifest.shard_count)):
        if name not in file_names:
            raise InputError(f"{directory / name} is missing: {SHARD_REPAIR_HINT}")
    return Dataset(directory, manifest, split)
