"""Resuming the runs of uwsep 0.1.0, whose checkpoints hold neither settings nor content hashes."""

import json
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from uwsep.datasets.corpus import list_clips
from uwsep.datasets.manifest import read_manifest
from uwsep.datasets.mixtures import is_dataset
from uwsep.training.fingerprints import hash_json
from uwsep.training.recipe import Recipe

_RELEASED_STEMS_SETTINGS = {
    "n_fft": 6144,
    "context_frames": 128,
    "energy_detectors": True,
    "dropout": 0.1,
}
"""The non-default settings of the `stems` model that was shipped in 0.1.0."""
_MAX_ADDED_FILE_COUNT = 32
_CURVES_SIZE = struct.pack(">4sII", b"IHDR", 900, 340)
_NUMERIC_ROWS_PATTERN = re.compile(rb"(?:\d+,[-+\d.,einaf]*\r\n)*")


def read_released_recipes() -> dict[str, dict[str, Any]]:
    """Return the keys of each recipe that was shipped in 0.1.0, by name."""
    return json.loads(Path(__file__).with_name("released_recipes.json").read_bytes())


def iterate_released_fingerprints(
    recipe: Recipe, data_directory: Path | None, run_directory: Path
) -> Iterator[str]:
    """Yield the fingerprints that 0.1.0 could have stored for this recipe and data.

    It hashed the name and size of every file in `data_directory`. Files that training doesn't
    read may have been added since, so the candidates omit the newest of them, or all of them.
    """
    settings = recipe.get_resume_settings()
    if data_directory is None:
        yield hash_json([settings, []])
        return
    root, run_directory = data_directory.resolve(), run_directory.resolve()
    entries: list[tuple[str, int | str]] = []
    if is_dataset(root):
        entries.append(("", read_manifest(root).identity))
        data_paths = {root / "manifest.json", *root.glob("shard-*.safetensors")}
    else:
        data_paths = {root / "manifest.csv", *root.glob("*/*-metafile*")}
        data_paths.update(clip.path for clip in list_clips(root))
    other_entries: list[tuple[str, int | str]] = []
    paths = [path for path in root.rglob("*") if path.is_file()]
    for path in sorted(paths, key=lambda path: path.stat().st_mtime_ns):
        relative_path = path.relative_to(root)
        is_hidden = any(part.startswith(".") for part in relative_path.parts)
        if not is_hidden and run_directory not in path.parents:
            entry = (relative_path.as_posix(), path.stat().st_size)
            (entries if path in data_paths else other_entries).append(entry)
    other_count = len(other_entries)
    for count in (*range(other_count, max(other_count - _MAX_ADDED_FILE_COUNT, 0), -1), 0):
        yield hash_json([settings, sorted(entries + other_entries[:count])])


def find_modified_recording(data_directory: Path | None, checkpoint_path: Path) -> Path | None:
    """Return a recording that is newer than the checkpoint, or None.

    Its name and size, which are all that 0.1.0 stored, don't show that its content is the same.
    """
    if data_directory is None or is_dataset(data_directory) or not checkpoint_path.exists():
        return None
    limit_s = checkpoint_path.stat().st_mtime
    paths = (clip.path for clip in list_clips(data_directory))
    return next((path for path in paths if path.stat().st_mtime > limit_s), None)


def restore_released_recipe(recipe: Recipe, data_directory: Path | None) -> Recipe:
    """Return `recipe` with the parent's settings and the classes that 0.1.0 gave it."""
    network = recipe.network.model_dump(exclude_unset=True)
    updates: dict[str, Any] = {}
    if recipe.start_from == "stems":
        network, updates["start_from"] = _RELEASED_STEMS_SETTINGS | network, None
    if data_directory is not None and not is_dataset(data_directory):
        # Subdirectories with DeepShip's names were always merged into "ship".
        categories, merged_categories = (
            sorted({clip.category for clip in list_clips(data_directory, classes=classes)})
            for classes in ((), ["ship"])
        )
        data = getattr(recipe, "data", None)
        if categories != merged_categories and recipe.task == "stems":
            network.setdefault("stems", [name for name in merged_categories if name])
        elif categories != merged_categories and data is not None and not data.kinds:
            updates["data"] = data.model_copy(update={"kinds": tuple(merged_categories)})
    updates["network"] = type(recipe.network).model_validate(network)
    return recipe.model_copy(update=updates)


def is_released_log(content: bytes, checkpoint_content: bytes) -> bool:
    """Return whether `content` is the checkpoint's log, followed by any rows of later steps."""
    later_rows = content.removeprefix(checkpoint_content)
    return later_rows != content and bool(_NUMERIC_ROWS_PATTERN.fullmatch(later_rows))


def is_released_curves(content: bytes) -> bool:
    """Return whether `content` is a PNG with the size and the software of 0.1.0's curves."""
    return _CURVES_SIZE in content[:32] and b"Software\0Matplotlib" in content[:256]
