"""A dataset's shards: safetensors files of consecutive examples, each with a checksum."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save
from zlib_ng.zlib_ng import crc32

from uwsep.datasets.manifest import Manifest
from uwsep.support.atomic import write_atomically
from uwsep.support.errors import InputError

SHARD_REPAIR_HINT = "rerun the command that created the dataset to regenerate it"


class Example(NamedTuple):
    """Float32 pressures in Pa, `(channels, samples)` and `(sources, samples)`, and parameters."""

    mixture: np.ndarray
    sources: np.ndarray
    parameters: dict[str, Any]


def get_shard_name(shard_index: int) -> str:
    return f"shard-{shard_index:06d}.safetensors"


def write_shard(
    directory: Path, manifest: Manifest, shard_index: int, examples: Sequence[Example]
) -> None:
    """Write a shard atomically."""
    mixtures = np.array([example.mixture for example in examples], "<f4")
    sources = np.array([example.sources for example in examples], "<f4")
    json_texts = [
        json.dumps(example.parameters, separators=(",", ":"), allow_nan=False)
        for example in examples
    ]
    width = max(map(len, json_texts))
    json_bytes = np.frombuffer("".join(text.ljust(width) for text in json_texts).encode(), np.uint8)
    parameters: np.ndarray = json_bytes.reshape(len(json_texts), width)
    checksums = []
    for index, *row in zip(
        manifest.get_shard_indices(shard_index), mixtures, sources, parameters, strict=True
    ):
        if not all(np.isfinite(audio).all() for audio in row[:2]):
            raise InputError(f"example {index} is not finite: lower the sources' levels or gains")
        checksums.append(_compute_checksum(manifest, index, row))
    tensors = {"mixture": mixtures, "sources": sources, "parameters": parameters}
    content = save({**tensors, "checksum": np.array(checksums, "<u4")})
    path = directory / get_shard_name(shard_index)
    try:
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            file.write(content)
    except OSError as error:
        raise OSError(
            f"can't write {path}: {error.strerror}. Completed shards are retained: rerun the same "
            "command to complete the dataset"
        ) from error


def read_example(directory: Path, manifest: Manifest, index: int) -> Example:
    """Read the example at `index` without loading the rest of its shard."""
    with _open_shard(directory, index // manifest.shard_size) as file:
        mixture, sources, parameters = _read_row(file, manifest, index)
    return Example(mixture, sources, json.loads(parameters.tobytes()))


def is_shard_valid(directory: Path, manifest: Manifest, shard_index: int) -> bool:
    """Return whether a shard exists and all its examples pass their checksums."""
    try:
        with _open_shard(directory, shard_index) as file:
            for index in manifest.get_shard_indices(shard_index):
                _read_row(file, manifest, index)
    except InputError:
        return False
    return True


@contextmanager
def _open_shard(directory: Path, shard_index: int) -> Iterator[Any]:
    path = directory / get_shard_name(shard_index)
    try:
        with safe_open(path, "numpy") as file:
            yield file
    except FileNotFoundError as error:
        raise InputError(f"{path} is missing: {SHARD_REPAIR_HINT}") from error
    except (SafetensorError, ValueError, TypeError) as error:
        raise InputError(f"{path} is corrupt ({error}): {SHARD_REPAIR_HINT}") from error


def _read_row(file: Any, manifest: Manifest, index: int) -> list[np.ndarray]:
    row_index = index % manifest.shard_size
    *row, checksum = (
        file.get_slice(name)[row_index : row_index + 1]
        for name in ("mixture", "sources", "parameters", "checksum")
    )
    expected_shapes = [
        (1, row_count, manifest.samples) for row_count in (manifest.channels, len(manifest.names))
    ]
    has_expected_layout = [(audio.shape, audio.dtype) for audio in row[:2]] == [
        (shape, "<f4") for shape in expected_shapes
    ]
    if not has_expected_layout or checksum.tolist() != [_compute_checksum(manifest, index, row)]:
        raise ValueError(f"example {index} fails its checksum")
    return [array[0] for array in row]


def _compute_checksum(manifest: Manifest, index: int, arrays: Sequence[np.ndarray]) -> int:
    # zlib-ng is used because the standard library's CRC-32 is slower than reading the data.
    # Including the identity and index also detects renamed shards and those of another dataset.
    checksum = crc32(f"{manifest.identity}:{index}".encode())
    for array in arrays:
        checksum = crc32(array.data, checksum)
    return checksum
