"""The JSON metadata in an output directory, which describes the outputs and marks completion."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from zlib_ng.zlib_ng import crc32

from uwsep.separation.batch.fingerprints import Fingerprint, is_same_input
from uwsep.support.version import __version__

type Metadata = dict[str, Any]

METADATA_FILE_NAME = "separation.json"
RESERVATION_FILE_NAME = ".unfinished.json"
"""Identifies the recording that owns a directory while its outputs are being written."""
STREAM_METADATA_FILE_NAME = "stream.json"
"""Describes the outputs of a live stream, which have no input file."""
FORMAT_VERSION = 1
_INPUT_KEYS = {"path", "bytes", "modified_ns", "ends_sha256"}
_RESULT_KEYS = {
    "method",
    "sample_rate",
    "options",
    "start_time",
    "channels",
    "frames",
    "tracks",
    "details",
}


def read_metadata(directory: Path) -> Metadata | None:
    """Return the metadata in `directory`, or the reservation of an unfinished run, or None.

    A reservation has `"unfinished": True`.
    """
    if metadata := _read_valid_json(directory / METADATA_FILE_NAME):
        return metadata if metadata.keys() >= _RESULT_KEYS else None
    reservation = _read_valid_json(directory / RESERVATION_FILE_NAME)
    return reservation and reservation | {"unfinished": True}


def find_results(root: Path) -> Iterator[tuple[Path, Metadata]]:
    """Yield each directory under `root` that has a finished separation, with its metadata."""
    for path in sorted(root.rglob(METADATA_FILE_NAME)):
        if (metadata := read_metadata(path.parent)) and "unfinished" not in metadata:
            yield path.parent, metadata


def encode_metadata(metadata: Metadata) -> bytes:
    """Return `metadata` as JSON, with the checksum by which a later run detects an edit."""
    fields = {"format_version": FORMAT_VERSION} | metadata
    text = json.dumps(fields | {"crc32": _compute_checksum(fields)}, indent=1)
    return f"{text}\n".encode()


def has_full_checksums(metadata: Metadata) -> bool:
    """Return False for the metadata of release 0.1.0, which hashed only the ends of files."""
    return "crc32" in metadata


def is_from_this_release(metadata: Metadata) -> bool:
    """Return whether the running code wrote `metadata`, and so can recreate its outputs."""
    return has_full_checksums(metadata) and metadata.get("version") == __version__


def is_metadata_edited(metadata: Metadata) -> bool:
    """Return whether the fields of `metadata` differ from those that were written."""
    return has_full_checksums(metadata) and metadata["crc32"] != _compute_checksum(metadata)


def is_same_recording(inputs: list[Fingerprint], metadata: Metadata) -> bool:
    """Return whether `metadata` describes the content of `inputs`, which may have moved."""
    stored_inputs = metadata["inputs"]
    if len(inputs) != len(stored_inputs):
        return False
    for current, stored in zip(inputs, stored_inputs, strict=True):
        is_renamed = Path(current["path"]).name != Path(stored["path"]).name
        if (is_renamed and os.path.lexists(stored["path"])) or not is_same_input(current, stored):
            return False
    return True


def _compute_checksum(metadata: Metadata) -> int:
    fields = {key: value for key, value in metadata.items() if key not in ("crc32", "unfinished")}
    return crc32(json.dumps(json.loads(json.dumps(fields)), sort_keys=True).encode())


def _read_valid_json(path: Path) -> Metadata | None:
    try:
        metadata = json.loads(path.read_bytes())
        # Listed outputs may be moved, so each must be a file name with no directory part.
        is_valid = (
            len(metadata["inputs"]) > 0
            and all(fingerprint.keys() >= _INPUT_KEYS for fingerprint in metadata["inputs"])
            and all(
                Path(name).name == name and name.strip(".") and "bytes" in output
                for name, output in metadata["outputs"].items()
            )
        )
    except OSError, ValueError, KeyError, TypeError, AttributeError:
        return None
    return metadata if is_valid else None
