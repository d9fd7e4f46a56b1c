"""Directories of recordings, listed as clips and partitioned into splits by recording."""

import hashlib
import io
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from uwsep.audio.finding import find_audio_files
from uwsep.audio.reading import open_recording, read_first_channel
from uwsep.datasets.splits import DEFAULT_SPLIT_WEIGHTS, SPLITS
from uwsep.support.csv_files import read_csv_rows
from uwsep.support.errors import InputError
from uwsep.support.text import read_text
from uwsep.support.toml_files import check_choice

SPLIT_ALIASES = {"training": "train", "val": "validation", "valid": "validation"}
DEEPSHIP_CLASSES = {"cargo", "passenger", "passengership", "tanker", "tug"}
DEEPSHIP_RECORDING_PATTERN = re.compile(r"\d{8}[a-z]?-\d+")
# ShipsEar (doi:10.1016/j.apacoust.2016.06.008) is one directory; each name starts with an ID.
SHIPSEAR_NAME_PATTERN = re.compile(r"(\d\d?)__(?:\d\d_\d\d_\d\d|[A-Z]_)_")
SHIPSEAR_CLASSES = {
    "ambient": range(81, 93),
    "dredger": (80, 93, 94, 95, 96),
    "fishboat": (73, 74, 75, 76),
    "motorboat": (21, 26, 27, 33, 39, 45, 50, 51, 52, 70, 72, 77, 79),
    "musselboat": (46, 47, 48, 49, 66),
    "oceanliner": (16, 22, 23, 24, 25, 69, 71),
    "passengers": (
        *range(6, 15),
        17,
        32,
        34,
        35,
        36,
        38,
        *range(40, 44),
        53,
        54,
        55,
        *range(59, 66),
        67,
    ),
    "pilotship": (29, 30),
    "roro": (18, 19, 20, 58, 78),
    "sailboat": (37, 56, 57, 68),
    "trawler": (28,),
    "tugboat": (15, 31),
}


@dataclass(frozen=True)
class Clip:
    """One audio file in a directory of recordings.

    Attributes:
        path: The path of the file.
        category: Its class, in lower case: "ship" for any vessel of ShipsEar or DeepShip. Empty
            for a file at the top level of the directory.
        recording: The identifier of the original recording. All its clips are in the same split.
        split: "train", "validation" or "test", or None if it has not been assigned.
        label: A subclass, such as "tanker", if the directory provides one.
        annotation: The manifest's `annotation`, such as "present" or "absent" for a call.
    """

    path: Path
    category: str
    recording: str
    split: str | None = None
    label: str = ""
    annotation: str = ""


def list_clips(
    directory: str | os.PathLike[str], split: str | None = None, *, classes: Collection[str] = ()
) -> list[Clip]:
    """Return the clips in a directory of recordings, sorted by path.

    The directory contains a `manifest.csv`, one subdirectory per class, ShipsEar or DeepShip.
    Splits specified by a manifest are retained; if it specifies no validation split, one eighth of
    each class's training recordings are reassigned to validation. Other recordings are split 7:1:2
    within each class, by a hash of their names.

    Args:
        directory: The root directory of the recordings.
        split: "train", "validation" or "test". By default, all.
        classes: The classes that the caller will use, if known. A subdirectory with a DeepShip
            name, such as `tug`, is its own class if it is among them. Otherwise it is "ship" if
            that is among them, or if the directory has DeepShip's metafiles or recording names.
    """
    if split is not None:
        check_choice(split, SPLITS, "split")
    root = Path(directory).expanduser()
    if not root.is_dir():
        raise InputError(f"there is no directory of recordings at {root}")
    manifest_path = root / "manifest.csv"
    if manifest_path.is_file():
        clips = _read_csv_manifest(manifest_path)
    else:
        clips = _scan_directories(root, {name.lower() for name in classes})
    if not clips:
        raise InputError(f"{root} holds no recordings")
    clips = _assign_splits(sorted(clips, key=lambda clip: clip.path.as_posix()))
    return [clip for clip in clips if split in (None, clip.split)]


def load_clip(clip: Clip, sample_rate: float) -> np.ndarray:
    """Return a clip's first channel as float32 at `sample_rate`, with its DC offset removed."""
    with open_recording(clip.path) as recording:
        return read_first_channel(recording, sample_rate, remove_dc=True)


def _read_csv_manifest(manifest_path: Path) -> list[Clip]:
    lines = io.StringIO(read_text(manifest_path)).readlines()
    # Spreadsheet exports may have title lines before the header.
    header_index = next((i for i, line in enumerate(lines) if "path" in line.lower()), len(lines))
    rows = read_csv_rows(
        lines[header_index:], manifest_path, strict=True, first_line_number=header_index + 1
    )
    columns = [name.lower() for name in rows[0].cells] if rows else []
    if "path" not in columns:
        raise InputError(f"{manifest_path} has no column named 'path'")
    clips: dict[Path, Clip] = {}
    for line_number, cells in rows[1:]:
        try:
            if any(cells[len(columns) :]):
                raise InputError(
                    "there are more cells than columns: quote cells that contain commas"
                )
            clip = _parse_manifest_row(
                manifest_path.parent, dict(zip(columns, cells, strict=False))
            )
            if clips.setdefault(clip.path, clip) != clip:
                raise InputError(f"{clip.path.name} is listed twice with conflicting values")
        except InputError as error:
            raise InputError(f"{manifest_path}, line {line_number}: {error}") from None
    return list(clips.values())


def _parse_manifest_row(root: Path, cells: dict[str, str]) -> Clip:
    name = cells.get("path", "").replace("\\", "/")
    # File names created on macOS use decomposed Unicode (NFD).
    candidates = [name, *(unicodedata.normalize(form, name) for form in ("NFC", "NFD"))]
    path = next(
        (root / candidate for candidate in candidates if (root / candidate).is_file()), None
    )
    if path is None:
        raise InputError(f"there is no file {name!r}")
    split = cells.get("split", "").lower()
    split = SPLIT_ALIASES.get(split, split)
    if split:
        check_choice(split, SPLITS, "split")
    label = cells.get("label", "")
    category = cells.get("class") or cells.get("stem") or label
    recording, annotation = cells.get("recording") or name, cells.get("annotation", "")
    return Clip(path, category.lower(), recording, split or None, label, annotation)


def _scan_directories(root: Path, classes: set[str]) -> list[Clip]:
    vessels, paths = _read_deepship_vessels(root), list(find_audio_files(root))
    is_deepship = bool(vessels) or any(
        DEEPSHIP_RECORDING_PATTERN.fullmatch(path.parent.name)
        and path.parent.parent.name.lower() in DEEPSHIP_CLASSES
        for path in paths
    )
    ship_directories = DEEPSHIP_CLASSES - classes if is_deepship or "ship" in classes else set()
    return [_classify_file(path, root, vessels, ship_directories) for path in paths]


def _classify_file(
    path: Path, root: Path, vessels: dict[tuple[str, str], str], ship_directories: set[str]
) -> Clip:
    *directories, _ = parts = path.relative_to(root).parts
    # A subdirectory of a class directory contains the segments of one recording.
    recording = "/".join(parts[:2])
    if match := SHIPSEAR_NAME_PATTERN.match(path.name):
        for label, ids in SHIPSEAR_CLASSES.items():
            if int(match[1]) in ids:
                category = "ambient" if label == "ambient" else "ship"
                return Clip(path, category, f"shipsear:{match[1]}", label=label)
    top_directory = directories[0].lower() if directories else ""
    if top_directory in DEEPSHIP_CLASSES:
        # Tanker/9.wav in the public sample, Tanker/20160602-9/203639.wav in the full dataset.
        recording_id = Path(parts[1]).stem.rpartition("-")[2]
        recording = vessels.get((top_directory, recording_id), recording)
        category = "ship" if top_directory in ship_directories else top_directory
        return Clip(path, category, recording, label=top_directory)
    return Clip(path, top_directory, recording)


def _read_deepship_vessels(root: Path) -> dict[tuple[str, str], str]:
    """Map (class, recording ID) to a vessel, since many vessels have several recordings."""
    vessels = {}
    for metafile in root.glob("*/*-metafile*"):
        lines = metafile.read_text(encoding="utf-8-sig", errors="replace").splitlines()
        for _, cells in read_csv_rows(lines, metafile, delimiter=","):
            if len(cells) > 2:
                vessels[metafile.parent.name.lower(), cells[0]] = f"deepship:{cells[2]}"
    return vessels


def _assign_splits(clips: list[Clip]) -> list[Clip]:
    assignments: dict[str, str] = {}
    for clip in clips:
        if clip.split and assignments.setdefault(clip.recording, clip.split) != clip.split:
            raise InputError(
                f"the manifest lists recording {clip.recording!r} in both "
                f"{assignments[clip.recording]} and {clip.split}: assign it to one split"
            )
    weights = DEFAULT_SPLIT_WEIGHTS
    test_fraction = weights["test"] / sum(weights.values())
    validation_fraction = weights["validation"] / (weights["train"] + weights["validation"])
    has_validation = "validation" in assignments.values()
    recordings_by_category = defaultdict(list)
    for recording, category in {clip.recording: clip.category for clip in clips}.items():
        recordings_by_category[category].append(recording)
    for recordings in recordings_by_category.values():
        recordings.sort(key=lambda name: hashlib.sha256(os.fsencode(name)).digest())
        unassigned = [name for name in recordings if name not in assignments]
        assignments |= dict.fromkeys(unassigned, "train")
        assignments |= dict.fromkeys(_select_held_out(unassigned, test_fraction), "test")
        eligible = unassigned if has_validation else recordings
        training = [name for name in eligible if assignments[name] == "train"]
        assignments |= dict.fromkeys(_select_held_out(training, validation_fraction), "validation")
    return [replace(clip, split=assignments[clip.recording]) for clip in clips]


def _select_held_out(recordings: list[str], fraction: float) -> list[str]:
    """Return the first `fraction` of `recordings`: at least one, but never all."""
    return recordings[: max(1, round(fraction * len(recordings)))] if len(recordings) > 1 else []
