"""Separating one recording into its output directory."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from uwsep.audio.recording import RecordingSelection
from uwsep.audio.timeline import format_start_time
from uwsep.separation.batch.commit import commit_outputs
from uwsep.separation.batch.directories import is_directory_unused
from uwsep.separation.batch.fingerprints import (
    Fingerprint,
    add_checksum,
    compare_content,
    fingerprint_file,
    fingerprint_output,
    is_same_input,
)
from uwsep.separation.batch.identity import Identity
from uwsep.separation.batch.metadata import (
    RESERVATION_FILE_NAME,
    Metadata,
    encode_metadata,
    is_from_this_release,
    is_same_recording,
    read_metadata,
)
from uwsep.separation.batch.outputs import OutputOptions
from uwsep.separation.batch.request import BatchRequest
from uwsep.separation.batch.reuse import (
    find_intact_outputs,
    find_missing_outputs,
    is_request_satisfied,
)
from uwsep.separation.batch.writers import write_outputs
from uwsep.separation.method_selection import prepare_method
from uwsep.separation.separator import Separator
from uwsep.support.atomic import make_partial_path, remove_partial_files, write_atomically
from uwsep.support.errors import InputError
from uwsep.support.locking import lock_directory
from uwsep.support.version import __version__

# A larger file is not read in full only to checksum it, if `start` or `end` selects an excerpt.
_MAX_EXCERPT_CHECKSUM_BYTES = 1 << 28


@dataclass(frozen=True)
class Job:
    """The separation of one recording."""

    input_paths: tuple[Path, ...]
    output_directory: Path
    request: BatchRequest
    identities: dict[str, Identity]
    """The model and options to store in the metadata, for each method that may run."""
    sample_count: int
    """The number of input samples over all channels."""
    required_bytes: int
    """The estimated size of the new outputs."""
    replaced_bytes: int
    """The estimated size of the previous outputs that they overwrite."""


def run_job(job: Job, advance_progress: Callable[[float], None] | None = None) -> bool:
    """Write the missing outputs. Return False if there are none, as after a concurrent run."""
    request, directory, outputs = job.request, job.output_directory, job.request.outputs
    inputs = _fingerprint_inputs(job)
    with ExitStack() as job_stack:
        recording = job_stack.enter_context(request.open_selection(job.input_paths))
        timeline = outputs.read_timeline(job.input_paths[0], recording.sample_rate)
        method, separator = prepare_method(recording, request.method, request.options)
        _check_residual(outputs, method, separator)
        requested_outputs = outputs.list_files(separator.track_names, separator.details, timeline)

        job_stack.enter_context(lock_directory(directory))
        previous_metadata = _reserve_directory(directory, inputs)
        intact_outputs: dict[str, Fingerprint] = {}
        if previous_metadata and _has_same_layout(previous_metadata, recording, separator):
            identities = {method: job.identities[method]}
            intact_outputs = find_intact_outputs(directory, previous_metadata, identities)
            if is_request_satisfied(previous_metadata, intact_outputs, outputs, timeline):
                return False
        missing_outputs = find_missing_outputs(requested_outputs, intact_outputs)
        partial_paths = {name: make_partial_path(directory / name) for name in missing_outputs}
        job_stack.callback(remove_partial_files, directory)
        details = separator.details
        if previous_metadata and not missing_outputs:  # Only the metadata is out of date.
            details = previous_metadata["details"]
        else:
            with ExitStack() as file_stack:
                write_outputs(
                    job.input_paths[0],
                    recording,
                    separator,
                    request,
                    directory,
                    partial_paths,
                    file_stack,
                    advance_progress,
                )
        _check_inputs_unchanged(job.input_paths, inputs)

        written_outputs = {
            name: fingerprint_output(partial_paths[name]) | file_options
            for name, file_options in missing_outputs.items()
        }
        if previous_metadata and not is_from_this_release(previous_metadata):
            release = {"version": previous_metadata.get("version")}
            intact_outputs = {name: release | output for name, output in intact_outputs.items()}
        metadata = {
            "inputs": inputs,
            **job.identities[method],
            "model_path": request.model_path,
            "method": method,
            "version": __version__,
            "start_time": format_start_time(timeline),
            "sample_rate": recording.sample_rate,
            "channels": recording.channel_count,
            "frames": recording.frame_count,
            "tracks": separator.track_names,
            "outputs": intact_outputs | written_outputs,
            "details": details,
        }
        commit_outputs(directory, partial_paths, metadata, previous_metadata)
    return bool(missing_outputs)


def _fingerprint_inputs(job: Job) -> list[Fingerprint]:
    is_excerpt = bool(job.request.start) or job.request.end is not None
    inputs = [fingerprint_file(path) for path in job.input_paths]
    for fingerprint in inputs:
        if not is_excerpt or fingerprint["bytes"] <= _MAX_EXCERPT_CHECKSUM_BYTES:
            add_checksum(fingerprint)
    return inputs


def _check_inputs_unchanged(paths: tuple[Path, ...], inputs: list[Fingerprint]) -> None:
    for path, fingerprint in zip(paths, inputs, strict=True):
        if not is_same_input(fingerprint_file(path), fingerprint):
            raise InputError(f"{path} changed while it was read: run again once it is complete")


def _check_residual(outputs: OutputOptions, method: str, separator: Separator) -> None:
    if not separator.has_residual and (outputs.levels or outputs.remove):
        option_name = "levels" if outputs.levels else "remove"
        raise InputError(
            f"{option_name}={getattr(outputs, option_name)!r} requires tracks that sum to the "
            f"input, but method={method!r} has no residual: omit {option_name}"
        )


def _reserve_directory(directory: Path, inputs: list[Fingerprint]) -> Metadata | None:
    """Return the metadata of a previous run on `inputs`, or reserve the locked `directory`."""
    remove_partial_files(directory)
    metadata = read_metadata(directory)
    if metadata and is_same_recording(inputs, metadata):
        # The checksums are known by now, and take precedence over equal timestamps.
        pairs = zip(inputs, metadata["inputs"], strict=True)
        if all(compare_content(current, stored) is not False for current, stored in pairs):
            return metadata
    if not is_directory_unused(directory):
        raise InputError(
            f"{directory} now contains files of another recording: "
            "run again, or choose another output directory"
        )
    with write_atomically(directory / RESERVATION_FILE_NAME) as partial_path:
        partial_path.write_bytes(encode_metadata({"inputs": inputs, "outputs": {}}))
    return None


def _has_same_layout(
    metadata: Metadata, recording: RecordingSelection, separator: Separator
) -> bool:
    """Return whether previous tracks have the length and the names of those of `separator`."""
    return (
        metadata.get("frames") == recording.frame_count
        and metadata.get("tracks") == separator.track_names
    )
