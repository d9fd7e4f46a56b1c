"""Examples stored as audio files with their mixtures, as `Dataset.export_wav` writes them."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from uwsep.audio.finding import AUDIO_SUFFIXES, find_audio_files
from uwsep.datasets.splits import SPLITS
from uwsep.support.errors import InputError

_MIXTURE_DIRECTORY_NAMES = ("mix", "mixture", "mix_both", "mix_clean")
_SPLIT_ALIASES = {"tr": "train", "cv": "validation", "dev": "validation", "tt": "test"}


class PremixedExample(NamedTuple):
    """The files of one example."""

    key: Path
    """Its directory, or its mixture's name without a suffix, relative to the searched directory."""
    split: str | None
    mixture_path: Path
    source_paths: dict[str, Path]


def find_premixed_examples(directory: str | os.PathLike[str]) -> list[PremixedExample]:
    """Return the examples up to two levels below `directory`, or none if it has other audio.

    An example is a directory with a file `mixture` and one file per source, or files of one name
    in `mix/`, `s1/`, `s2/` and so on, as in WSJ0-2mix and LibriMix.
    """
    root = Path(directory).expanduser()
    if not root.is_dir() or (root / "manifest.csv").is_file():
        return []
    parents = [root]
    for _ in range(3):
        groups = [_read_example_directory(root, x) or _read_source_tree(root, x) for x in parents]
        # A directory of recordings may have one file that is named mixture by chance.
        if 2 * sum(map(bool, groups)) > len(groups):
            return _check_complete([example for group in groups for example in group])
        parents = [child for parent in parents for child in _list_subdirectories(parent)]
    return []


def select_premixed_split(
    examples: list[PremixedExample], split: str | None
) -> list[PremixedExample]:
    """Return those of `split`. By default, the test split if there are several, or else all."""
    splits = {example.split for example in examples}
    if split is None and len(splits) == 1:
        return examples
    if not (selected := [example for example in examples if example.split == (split or "test")]):
        names = ", ".join(sorted(name or "unassigned" for name in splits))
        raise InputError(f"data has no {split or 'test'} examples: its splits are {names}")
    return selected


def _read_example_directory(root: Path, directory: Path) -> list[PremixedExample]:
    mixture_paths = [x for x in directory.glob("mixture.*") if x.suffix.lower() in AUDIO_SUFFIXES]
    if not mixture_paths:
        return []
    source_directory = directory / "truth" if (directory / "truth").is_dir() else directory
    paths = find_audio_files(source_directory, recursive=False)
    if not (source_paths := {path.stem: path for path in paths if path.stem != "mixture"}):
        raise InputError(f"{directory} has a mixture but no sources: add a file for each source")
    split = _parse_split(directory.absolute().parent.name)
    return [PremixedExample(directory.relative_to(root), split, min(mixture_paths), source_paths)]


def _read_source_tree(root: Path, directory: Path) -> list[PremixedExample]:
    mixture_directories = [
        x for name in _MIXTURE_DIRECTORY_NAMES if (x := directory / name).is_dir()
    ]
    if not mixture_directories or not (directory / "s1").is_dir():
        return []
    sources = [x for x in _list_subdirectories(directory) if re.fullmatch(r"s\d+", x.name)]
    return [
        PremixedExample(
            directory.relative_to(root) / path.stem,
            _parse_split(directory.absolute().name),
            path,
            {source.name: source / path.name for source in sources},
        )
        for path in find_audio_files(mixture_directories[0], recursive=False)
    ]


def _check_complete(examples: list[PremixedExample]) -> list[PremixedExample]:
    """Return `examples`, unless an export has one with missing sources, as if interrupted."""
    exported = [x for x in examples if x.mixture_path.with_name("parameters.json").is_file()]
    names = {name for example in exported for name in example.source_paths}
    for example in exported:
        if missing_names := names - example.source_paths.keys():
            raise InputError(
                f"{example.mixture_path.parent} has no source {min(missing_names)!r}: "
                "export the dataset again"
            )
    return examples


def _list_subdirectories(directory: Path) -> list[Path]:
    return sorted(path for path in directory.glob("*/") if not path.name.startswith("."))


def _parse_split(name: str) -> str | None:
    return name.lower() if name.lower() in SPLITS else _SPLIT_ALIASES.get(name.lower())
