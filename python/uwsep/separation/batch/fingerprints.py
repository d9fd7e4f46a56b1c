"""File fingerprints, which show whether an input or an output has changed."""

import hashlib
import os
import stat
from pathlib import Path
from typing import Any

from zlib_ng.zlib_ng import crc32

from uwsep.support.errors import InputError
from uwsep.support.parallel.cancellation import raise_if_cancelled

type Fingerprint = dict[str, Any]

_HASHED_BYTES_PER_END = 1 << 16
_READ_BYTES = 1 << 20


def fingerprint_file(path: Path) -> Fingerprint:
    """Return a file's resolved path, size, timestamps and the hash of its two ends."""
    try:
        status = path.stat()
    except FileNotFoundError:
        raise InputError(f"{path} is missing") from None
    if stat.S_ISDIR(status.st_mode):
        os.scandir(path).close()  # raises the reason that the directory could not be searched
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"{path} is not a regular file")
    with path.open("rb") as file:
        digest = hashlib.sha256(file.read(_HASHED_BYTES_PER_END))
        file.seek(max(status.st_size - _HASHED_BYTES_PER_END, 0))
        digest.update(file.read(_HASHED_BYTES_PER_END))
    return {
        "path": str(path.resolve()),
        "bytes": status.st_size,
        "modified_ns": status.st_mtime_ns,
        "changed_ns": status.st_ctime_ns,
        "ends_sha256": digest.hexdigest(),
    }


def fingerprint_output(path: Path) -> Fingerprint:
    """Return the fields by which a later run detects that an output was modified."""
    fingerprint = fingerprint_file(path)
    add_checksum(fingerprint)
    return {key: fingerprint[key] for key in ("bytes", "modified_ns", "ends_sha256", "crc32")}


def add_checksum(fingerprint: Fingerprint) -> None:
    """Add `crc32`, the checksum of the entire file, to `fingerprint` if it is absent."""
    if "crc32" in fingerprint:
        return
    checksum = 0
    with Path(fingerprint["path"]).open("rb", buffering=0) as file:
        while block := file.read(_READ_BYTES):
            raise_if_cancelled()
            checksum = crc32(block, checksum)
    fingerprint["crc32"] = checksum


def compare_content(current: Fingerprint, stored: Fingerprint) -> bool | None:
    """Return whether the contents are equal, or None if `stored` covers only equal ends.

    This may read the entire file, and add its checksum to `current`.
    """
    if any(current[key] != stored.get(key) for key in ("bytes", "ends_sha256")):
        return False
    if current["bytes"] <= 2 * _HASHED_BYTES_PER_END:
        return True
    if "crc32" not in stored:
        return None
    add_checksum(current)
    return current["crc32"] == stored["crc32"]


def is_same_file(path: Path, stored: Fingerprint) -> bool:
    """Return whether `path` has the content of the input that `stored` describes."""
    return is_same_input(fingerprint_file(path), stored)


def is_same_input(current: Fingerprint, stored: Fingerprint) -> bool:
    """Return whether the contents are equal, without reading a file whose status is unchanged.

    The status includes `changed_ns`, since a copy may preserve the modification time, and a
    recorder with no clock gives every file the same one.
    """
    status_keys = ("bytes", "ends_sha256", "modified_ns", "changed_ns")
    if all(current[key] == stored.get(key) for key in status_keys):
        return True
    is_equal = compare_content(current, stored)
    return current["modified_ns"] == stored["modified_ns"] if is_equal is None else is_equal
