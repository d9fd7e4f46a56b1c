"""Splitting the arguments of `evaluate` into examples: by leading axes, or by directories."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from uwsep.audio.finding import find_audio_files
from uwsep.datasets.premixed import find_premixed_examples
from uwsep.evaluation.track_sets import is_plain_array
from uwsep.support.checks import validate_samples
from uwsep.support.errors import InputError
from uwsep.support.preserving import is_superseded_file


class ExampleBatch(NamedTuple):
    """Independent examples, in row-major order."""

    shape: tuple[int, ...]
    examples: list[tuple[Any, Any, Any]]
    """The references, the estimates and the mixture of each."""
    names: tuple[str, ...] = ()
    """The directory of each, if they are files."""


def split_examples(
    references: Any, estimates: Any, mixture: Any, *, is_multichannel: bool
) -> ExampleBatch | None:
    """Return the examples, or None if the arguments are a single one."""
    if is_plain_array(references) and is_plain_array(estimates):
        return _split_arrays(references, estimates, mixture, 3 if is_multichannel else 2)
    reference_root, estimate_root = _get_directory(references), _get_directory(estimates)
    if (
        reference_root
        and estimate_root
        and not any(find_audio_files(reference_root, recursive=False))
    ):
        return _split_directories(reference_root, estimate_root, mixture)
    return None


def _split_arrays(references: Any, estimates: Any, mixture: Any, ndim: int) -> ExampleBatch | None:
    arrays = validate_samples(references, "references"), validate_samples(estimates, "estimates")
    try:
        shape = np.broadcast_shapes(*(array.shape[:-ndim] for array in arrays))
    except ValueError:
        raise InputError(
            f"references has shape {arrays[0].shape} and estimates {arrays[1].shape}: the batch "
            "axes must match, or pass multichannel=True for (sources, channels, samples)"
        ) from None
    if not shape:
        return None
    references, estimates = (np.broadcast_to(x, shape + x.shape[-ndim:]) for x in arrays)
    if mixture is not None:
        mixture = validate_samples(mixture, "mixture")
        if arrays[0].ndim <= ndim and mixture.shape[: len(shape)] != shape:
            mixture = np.broadcast_to(mixture, shape + mixture.shape)
        if mixture.shape[: len(shape)] != shape or not 1 <= mixture.ndim - len(shape) <= 2:
            raise InputError(
                f"the batch has shape {shape}, so mixture must be that with (samples,) or "
                f"(channels, samples) appended, not {mixture.shape}"
            )
    examples = [
        (references[index], estimates[index], None if mixture is None else mixture[index])
        for index in np.ndindex(shape)
    ]
    return ExampleBatch(shape, examples)


def _split_directories(
    reference_root: Path, estimate_root: Path, mixture: Any
) -> ExampleBatch | None:
    """Pair each exported example with the directory of estimates that has its name."""
    if not (examples := find_premixed_examples(reference_root)):
        return None
    if mixture is not None:
        raise InputError(f"each example in {reference_root} has its own mixture: omit mixture")
    directories: dict[str, set[Path]] = {}
    for path in find_audio_files(estimate_root):
        if not is_superseded_file(path):
            parent = path.absolute().parent
            # `uwsep separate` writes the tracks of `NAME/mixture.wav` to `NAME/mixture/`.
            example_directory = parent.parent if parent.name == "mixture" else parent
            directories.setdefault(example_directory.name, set()).add(parent)
    groups = {example.key.parent for example in examples if example.key.name in directories}
    examples = [example for example in examples if example.key.parent in groups or not groups]
    arguments = []
    for example in examples:
        matches = directories.get(example.key.name, set())
        if len(matches) > 1:
            matches = {x for x in matches if example.key.parent.name in x.parts[-3:]} or matches
        if len(matches) != 1:
            raise InputError(
                f"{estimate_root} must have one directory of estimates named "
                f"{example.key.name!r}, but has {len(matches)}"
            )
        arguments.append((example.source_paths, min(matches), example.mixture_path))
    return ExampleBatch((len(examples),), arguments, tuple(x.key.as_posix() for x in examples))


def _get_directory(tracks: Any) -> Path | None:
    path = tracks[0] if isinstance(tracks, list | tuple) and len(tracks) == 1 else tracks
    return Path(path) if isinstance(path, str | os.PathLike) and Path(path).is_dir() else None
