"""The hashes that identify a run: its recipe, its data and its parent model."""

import hashlib
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from uwsep.datasets.corpus import list_clips
from uwsep.datasets.dataset import load_dataset
from uwsep.datasets.mixtures import is_dataset
from uwsep.datasets.shards import SHARD_REPAIR_HINT, get_shard_name
from uwsep.models.model_file import (
    SHIPPED_MODEL_DIRECTORY,
    read_model,
    resolve_model_path,
)
from uwsep.support.errors import InputError
from uwsep.support.parallel.thread_limits import get_thread_count
from uwsep.training.recipe import Recipe


def hash_json(value: Any) -> str:
    """Return the first 16 hexadecimal digits of the SHA-256 of `value` as JSON."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def hash_run(recipe: Recipe, data_hash: str) -> str:
    """Hash everything that must be unchanged for a run to resume."""
    # A key that is set to its default value still overrides the parent's.
    overrides = sorted(recipe.network.model_fields_set) if recipe.start_from else []
    return hash_json([recipe.get_resume_settings(), overrides, data_hash])


def hash_data(directory: Path | None) -> str:
    """Hash the content that training can read, so the data may move and gain unrelated files."""
    if directory is None:
        return hash_json(None)
    if is_dataset(directory):
        manifest = load_dataset(directory).manifest
        shard_paths = (directory / get_shard_name(index) for index in range(manifest.shard_count))
        return hash_json([manifest.identity, *map(_hash_shard, shard_paths)])
    clips = list_clips(directory)
    with ThreadPoolExecutor(get_thread_count()) as executor:
        digests = list(executor.map(_hash_file, [clip.path for clip in clips]))
    names = [Path(os.path.relpath(clip.path, directory)).as_posix() for clip in clips]
    labels = [
        (clip.category, clip.recording, clip.split, clip.label, clip.annotation) for clip in clips
    ]
    return hash_json([names, labels, digests])


def hash_parent(recipe: Recipe) -> str | None:
    """Hash the `start_from` model. Return None if it is absent, unreadable or shipped."""
    if not recipe.start_from:
        return None
    try:
        path = resolve_model_path(recipe.start_from)
        header, _ = read_model(path)
    except InputError:
        return None
    if path.parent == SHIPPED_MODEL_DIRECTORY:  # An upgrade may replace it.
        return None
    return hash_json([header.settings, header.scaling, header.checksum])


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _hash_shard(path: Path) -> str:
    """Hash the examples' checksums, which are verified whenever an example is read."""
    try:
        with safe_open(path, "numpy") as file:
            return hash_json(file.get_tensor("checksum").tolist())
    except SafetensorError as error:
        raise InputError(f"{path} is corrupt ({error}): {SHARD_REPAIR_HINT}") from error
