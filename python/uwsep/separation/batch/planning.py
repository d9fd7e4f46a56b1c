"""Planning a batch before any work: the remaining jobs, and the disk space that they need."""

import shutil
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from uwsep.audio.recording import Recording
from uwsep.models.devices import is_cpu_device
from uwsep.separation.batch.directories import DirectoryAllocator
from uwsep.separation.batch.fingerprints import Fingerprint, fingerprint_file
from uwsep.separation.batch.identity import IdentityBuilder, is_reproducible
from uwsep.separation.batch.job import Job
from uwsep.separation.batch.metadata import Metadata, has_full_checksums
from uwsep.separation.batch.outputs import LEVELS_FILE_NAME, SPECTROGRAMS_FILE_NAME
from uwsep.separation.batch.request import BatchRequest
from uwsep.separation.batch.reuse import (
    find_intact_outputs,
    find_missing_outputs,
    is_request_satisfied,
    refresh_metadata,
)
from uwsep.separation.batch.running import RecordingJob
from uwsep.separation.method_selection import MAX_SOURCES, load_method, resolve_method
from uwsep.separation.separator import RESIDUAL
from uwsep.support.errors import InputError

_FLAC_BYTES_PER_SAMPLE = 2.5  # for noise at 24 bits
_LEVELS_ROW_BYTES = 300
_SPECTROGRAMS_BYTES = 1 << 20


class JobPlanner:
    """Creates a job for each recording. The constructor raises `InputError` on invalid options."""

    def __init__(
        self, request: BatchRequest, output_root: Path, input_paths: Collection[Path]
    ) -> None:
        _validate_request(request)
        self._request = request
        self._allocator = DirectoryAllocator(output_root, request.directory_suffix, input_paths)
        self._identity_builder = IdentityBuilder(request)

    def plan_job(self, input_paths: tuple[Path, ...], relative_path: Path) -> Job | Path:
        """Return a recording's job, or its output directory if every requested output exists."""
        request = self._request
        inputs = [fingerprint_file(path) for path in input_paths]
        directory, metadata = self._allocator.reserve_directory(relative_path, inputs)
        intact_outputs: dict[str, Fingerprint] = {}
        # The stored channel count avoids opening a recording that is already finished.
        if metadata and "channels" in metadata:
            try:
                identities = self._identity_builder.build_identities(metadata["channels"])
            except InputError:
                identities = {}  # The error recurs below, if it applies to the recording.
            if self._has_same_frame_count(input_paths, metadata):
                intact_outputs = find_intact_outputs(directory, metadata, identities)
            timeline = request.outputs.read_timeline(input_paths[0], metadata["sample_rate"])
            if is_request_satisfied(metadata, intact_outputs, request.outputs, timeline):
                refresh_metadata(directory, metadata, inputs, intact_outputs)
                return directory

        with request.open_selection(input_paths) as recording:
            request.outputs.broadcast_full_scale_db(recording)  # validates the number of values
        request.outputs.read_timeline(input_paths[0], recording.sample_rate)  # fails early
        identities = self._identity_builder.build_identities(recording.channel_count)
        # The job deletes the partial files of an interrupted job before it writes.
        freed_bytes = sum(path.stat().st_size for path in directory.glob(".*.partial"))
        written_bytes = self._estimate_written_bytes(recording, intact_outputs)
        return Job(
            input_paths,
            directory,
            request,
            identities,
            sample_count=recording.channel_count * recording.frame_count,
            required_bytes=max(written_bytes - freed_bytes, 0),
            replaced_bytes=_estimate_replaced_bytes(metadata, identities, intact_outputs),
        )

    def _has_same_frame_count(self, input_paths: tuple[Path, ...], metadata: Metadata) -> bool:
        """Return False if release 0.1.0 misread the recording's length, as it did for some MP3s."""
        if has_full_checksums(metadata):
            return True
        with self._request.open_selection(input_paths) as recording:
            return recording.frame_count == metadata["frames"]

    def _estimate_written_bytes(self, recording: Recording, intact_outputs: dict[str, Any]) -> int:
        """Return the approximate total size of the requested outputs that are not intact."""
        request, outputs = self._request, self._request.outputs
        method, options = resolve_method(recording.channel_count, request.method, request.options)
        layout = load_method(method).get_track_layout(options, recording.channel_count)
        track_names = [*layout.names, RESIDUAL]
        if layout.is_estimate:
            track_names = list(
                dict.fromkeys([*track_names, *(outputs.stems or ()), *outputs.remove])
            )
        channel_count = recording.channel_count if layout.is_multichannel else 1
        sample_count = channel_count * recording.frame_count
        is_flac = outputs.format == "flac"
        bytes_per_sample = _FLAC_BYTES_PER_SAMPLE if is_flac else recording.dtype.itemsize
        row_count = (1 + len(track_names)) * sample_count / recording.sample_rate / outputs.interval
        sizes_bytes = {
            **dict.fromkeys(outputs.list_audio_files(track_names), sample_count * bytes_per_sample),
            LEVELS_FILE_NAME: row_count * _LEVELS_ROW_BYTES,
            SPECTROGRAMS_FILE_NAME: _SPECTROGRAMS_BYTES,
        }
        requested_outputs = outputs.list_files(track_names, {}, None)
        missing_outputs = find_missing_outputs(requested_outputs, intact_outputs)
        return int(sum(sizes_bytes.get(name, 0) for name in missing_outputs))


def _validate_request(request: BatchRequest) -> None:
    """Raise `InputError` if `request` is invalid for mono and for multichannel recordings."""
    errors = []
    for channel_count in (2, 1):
        try:
            method, options = resolve_method(channel_count, request.method, request.options)
            # This raises if `stems` or `remove` names a track that no recording can produce.
            layout = load_method(method).get_track_layout(options, MAX_SOURCES)
            if not layout.is_estimate:
                request.outputs.list_audio_files([*layout.names, RESIDUAL])
            if "device" in options:
                is_cpu_device(options["device"])  # raises if it is invalid
        except InputError as error:
            errors.append(error)
        else:
            return
    raise errors[0]


def _estimate_replaced_bytes(
    metadata: Metadata | None,
    identities: dict[str, dict[str, Any]],
    intact_outputs: dict[str, Fingerprint],
) -> int:
    """Return the size of the previous outputs that the job may overwrite."""
    identity = identities.get(metadata.get("method", "")) if metadata else None
    if metadata is None or not is_reproducible(metadata, identity):
        return 0
    outputs = metadata["outputs"]
    return sum(outputs[name]["bytes"] for name in outputs.keys() - intact_outputs.keys())


def check_disk_space(jobs: Sequence[RecordingJob], output_root: Path) -> None:
    """Raise `InputError` if the outputs of `jobs` exceed the free space at `output_root`."""
    absolute_root = output_root.absolute()
    existing_path = next(path for path in (absolute_root, *absolute_root.parents) if path.exists())
    if not existing_path.is_dir():
        raise InputError(f"{existing_path} is a file: out must be a directory")
    # A job frees the outputs that it replaces only after it has written the new ones.
    freed_sizes = [
        min(job.replaced_bytes, job.required_bytes) for job in jobs if isinstance(job, Job)
    ]
    required_bytes = sum(job.required_bytes for job in jobs) - sum(freed_sizes)
    required_bytes += max(freed_sizes, default=0)
    if required_bytes > (free_bytes := shutil.disk_usage(existing_path).free):
        raise InputError(
            f"the outputs need about {required_bytes / 1e9:.3g} GB, but {existing_path} has "
            f"{free_bytes / 1e9:.3g} GB free: choose fewer stems, FLAC, tables only, "
            "or another disk"
        )
