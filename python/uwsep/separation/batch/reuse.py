"""Deciding which outputs of a previous run on the same recording can be reused."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from uwsep.analysis.confidence import DEFAULT_MIN_CONFIDENCE
from uwsep.audio.timeline import Timeline, format_start_time
from uwsep.audio.writing import is_audio_complete
from uwsep.separation.batch.fingerprints import Fingerprint, compare_content, fingerprint_file
from uwsep.separation.batch.identity import Identity, has_same_identity
from uwsep.separation.batch.metadata import (
    METADATA_FILE_NAME,
    Metadata,
    encode_metadata,
    has_full_checksums,
    is_metadata_edited,
    read_metadata,
)
from uwsep.separation.batch.outputs import EVENTS_FILE_NAME, LEVELS_FILE_NAME, OutputOptions
from uwsep.support.atomic import write_atomically
from uwsep.support.errors import InputError
from uwsep.support.locking import lock_directory


def find_intact_outputs(
    directory: Path, metadata: Metadata | None, identities: dict[str, Identity]
) -> dict[str, Fingerprint]:
    """Return the outputs in `metadata` that are unchanged, or none if its identity differs.

    An edited table is intact, since analysts save their corrections in it.
    """
    if metadata is None or not has_same_identity(metadata, identities):
        return {}
    intact_outputs = {}
    for name, stored in metadata["outputs"].items():
        path = directory / name
        if not path.is_file() or (status := path.stat()).st_size == 0:
            continue
        # Release 0.1.0 could mark a truncated FLAC as finished.
        is_unverified_flac = path.suffix == ".flac" and "crc32" not in stored
        if is_unverified_flac and not is_audio_complete(path, metadata["frames"]):
            continue
        # After an interrupted commit, a file may belong to either run.
        is_finished = "unfinished" not in metadata
        is_table = name in (LEVELS_FILE_NAME, EVENTS_FILE_NAME)
        has_same_status = status.st_size == stored["bytes"] and (
            status.st_mtime_ns == stored.get("modified_ns")
        )
        if is_finished and (is_table or has_same_status):
            intact_outputs[name] = stored
        elif compare_content(fingerprint_file(path), stored) is not False:
            intact_outputs[name] = stored | {"modified_ns": status.st_mtime_ns}
    if LEVELS_FILE_NAME in intact_outputs:  # Release 0.1.0 stored only the recording's time.
        default_fields = {"start_time": metadata["start_time"]}
        intact_outputs[LEVELS_FILE_NAME] = default_fields | intact_outputs[LEVELS_FILE_NAME]
    return intact_outputs


def find_missing_outputs(
    requested_outputs: dict[str, dict[str, Any]], intact_outputs: dict[str, Fingerprint]
) -> dict[str, dict[str, Any]]:
    """Return the requested outputs that are absent, or were written with different options."""

    def is_missing(name: str, file_options: dict[str, Any]) -> bool:
        if (stored := intact_outputs.get(name)) is None:
            return True
        # Release 0.1.0 stored none of these for its plots and events, which remain valid.
        defaults = {
            key: file_options.get(key)
            for key in ("remove", "start_time")
            if name != LEVELS_FILE_NAME
        }
        stored = defaults | {"min_confidence": DEFAULT_MIN_CONFIDENCE} | stored
        return not file_options.items() <= stored.items()

    return {
        name: options for name, options in requested_outputs.items() if is_missing(name, options)
    }


def is_request_satisfied(
    metadata: Metadata,
    intact_outputs: dict[str, Fingerprint],
    outputs: OutputOptions,
    timeline: Timeline | None,
) -> bool:
    """Return whether a finished run wrote everything that `outputs` requests."""
    if "unfinished" in metadata or not intact_outputs:
        return False
    requested_outputs = outputs.list_files(metadata["tracks"], metadata["details"], timeline)
    return not find_missing_outputs(requested_outputs, intact_outputs) and (
        metadata["start_time"] == format_start_time(timeline)
    )


def refresh_metadata(
    directory: Path,
    metadata: Metadata,
    inputs: list[Fingerprint],
    intact_outputs: dict[str, Fingerprint],
) -> None:
    """Store the status of files that were moved or copied, so that each is reread only once."""
    if not has_full_checksums(metadata) or is_metadata_edited(metadata):
        return
    refreshed_metadata = metadata | {
        "inputs": [old | new for old, new in zip(metadata["inputs"], inputs, strict=True)],
        "outputs": metadata["outputs"] | intact_outputs,
    }
    if refreshed_metadata == metadata:
        return
    # This only saves time, so a read-only or locked directory is not an error.
    with suppress(OSError, InputError), lock_directory(directory):
        if read_metadata(directory) == metadata:
            with write_atomically(directory / METADATA_FILE_NAME) as partial_path:
                partial_path.write_bytes(encode_metadata(refreshed_metadata))
