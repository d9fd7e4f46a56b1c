"""Separating files, directories and entire deployments in constant memory."""

import os
import warnings
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from uwsep.analysis.confidence import DEFAULT_MIN_CONFIDENCE
from uwsep.audio.calibration_curves import load_calibration_curve
from uwsep.audio.reading import PathLike
from uwsep.separation.batch.inputs import find_inputs
from uwsep.separation.batch.job import Job, run_job
from uwsep.separation.batch.outputs import OutputOptions, parse_track_names
from uwsep.separation.batch.planning import JobPlanner, check_disk_space
from uwsep.separation.batch.request import BatchRequest
from uwsep.separation.batch.running import report_error, run_jobs
from uwsep.separation.method_selection import Method
from uwsep.separation.table import SHIPPED_MODEL
from uwsep.support.checks import convert_to_array, validate_real_array


class FailedFilesWarning(UserWarning):
    """Some recordings of a batch could not be separated."""


@dataclass
class Batch:
    """The outcome for each recording. An array's files are keyed by the first file's path.

    Attributes:
        separated: The output directory of each recording that this run separated.
        skipped: The output directory of each recording that a previous run had finished.
        failed: The error message for each recording that could not be separated.
    """

    separated: dict[Path, Path] = field(default_factory=dict)
    skipped: dict[Path, Path] = field(default_factory=dict)
    failed: dict[Path, str] = field(default_factory=dict)


def separate_files(
    paths: PathLike | Iterable[PathLike],
    out: PathLike,
    *,
    executor: Executor | None = None,
    method: Method = "auto",
    n_sources: int | None = None,
    model: Any = None,
    positions: ArrayLike | PathLike | None = None,
    device: str = "auto",
    seed: int = 0,
    array: bool = False,
    channels: Sequence[int] | None = None,
    start: float = 0.0,
    end: float | None = None,
    stems: str | Sequence[str] | None = None,
    remove: str | Sequence[str] = (),
    format: str = "wav",
    tables_only: bool = False,
    levels: bool = False,
    interval: float = 1.0,
    events: bool = False,
    min_confidence: float = DEFAULT_MIN_CONFIDENCE,
    plot: bool = False,
    full_scale_db: ArrayLike | None = None,
    calibration: PathLike | None = None,
    peak_volts: float | None = None,
    utc_offset: float | None = None,
    time_format: str | None = None,
    show_progress: bool = True,
    **method_options: Any,
) -> Batch:
    """Separate each recording into its own directory under `out`, mirroring the input tree.

    A file that fails doesn't stop the batch: it is listed in the result, with a warning. Repeating
    the call skips finished recordings. It never deletes or overwrites a file that was edited, or
    that it can't reproduce from the present input. `method`, `n_sources`, `model`, `positions`,
    `device`, `seed` and the method-specific options are those of `separate`.

    Args:
        paths: Files and directories. Directories are searched recursively.
        out: The root output directory.
        executor: Runs one job per recording. Its workers must resolve the same paths. By default,
            a thread pool.
        array: Treat all the files as one recording, with one hydrophone per file.
        channels: The zero-based indices of the channels to use.
        start: The start time within each recording, in seconds.
        end: The end time within each recording, in seconds.
        stems: The tracks to write. By default, all.
        remove: Write one track that is the input minus these tracks.
        format: `"wav"`, in floating point, or `"flac"`, at 24 bits. A recording whose FLAC would
            clip fails.
        tables_only: Write no audio.
        levels: Write `levels.csv`: the level of the input and each track, in decidecade bands.
        interval: The averaging interval of the levels, in seconds.
        events: Write `events.txt`, a Raven selection table.
        min_confidence: The minimum `Confidence` of a listed event, from 0 (every candidate) to 1.
        plot: Write `spectrograms.png`, and `bearings.png` if the method estimates bearings.
        full_scale_db: The level in dB re 1 µPa of a sample value of 1, for all channels or for
            each selected channel. Without it, levels are in dB re full scale.
        calibration: A CSV file of frequency in Hz, and sensitivity, full scale or response in dB.
            It applies to the levels and the plot, and not to the tracks.
        peak_volts: For a curve of sensitivities: the converter's peak voltage divided by the gain.
        utc_offset: The recorder clock's offset from UTC in hours, for times that state no zone. A
            recording with no time in its name or metadata then fails.
        time_format: The `strptime` format of the time in the file names, such as `"%d%m%y_%H%M"`,
            if it follows no recorder's convention. A name that does not match then fails.
        show_progress: Whether to show a progress bar on stderr.

    Examples:
        >>> import tempfile, numpy as np, soundfile, uwsep
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     soundfile.write(f"{directory}/sea.wav", np.sin(np.arange(8000)) / 2, 8000)
        ...     batch = uwsep.separate_files(directory, f"{directory}/out", show_progress=False)
        >>> [directory.name for directory in batch.separated.values()]
        ['sea']
    """
    calibration_db = None
    if full_scale_db is not None:
        calibration_db = tuple(validate_real_array(full_scale_db, "full_scale_db").ravel().tolist())
    outputs = OutputOptions(
        stems=parse_track_names(stems) or None,
        remove=parse_track_names(remove),
        format=format,
        tables_only=tables_only,
        levels=levels,
        interval=interval,
        events=events,
        min_confidence=min_confidence,
        plot=plot,
        full_scale_db=calibration_db,
        calibration=load_calibration_curve(
            calibration, peak_volts, has_full_scale_db=full_scale_db is not None
        ),
        utc_offset=utc_offset,
        time_format=time_format,
    )
    options: dict[str, Any] = {
        "n_sources": n_sources,
        "model": model,
        "positions": positions,
        "device": device,
        "seed": seed,
        "full_scale_db": full_scale_db,
        **method_options,
    }
    for name in ("model", "positions"):  # A worker may have a different working directory.
        if isinstance(options[name], str | os.PathLike) and _is_existing_path(options[name]):
            options[name] = Path(options[name]).absolute()
    channel_indices = (
        None if channels is None else tuple(np.atleast_1d(convert_to_array(channels)).tolist())
    )
    request = BatchRequest(method, options, channel_indices, start, end, outputs)
    path_arguments = [paths] if isinstance(paths, str | os.PathLike) else paths
    recordings = find_inputs([_expand_user(path) for path in path_arguments], is_array=array)

    batch, jobs, output_root = Batch(), [], _expand_user(out)
    planner = JobPlanner(request, output_root, [path for key in recordings for path in key])
    for input_paths, relative_path in recordings.items():
        try:
            job_or_directory = planner.plan_job(input_paths, relative_path)
        except Exception as error:
            batch.failed[input_paths[0]] = report_error(input_paths[0], error)
            continue
        if isinstance(job_or_directory, Job):
            jobs.append(job_or_directory)
        else:
            batch.skipped[input_paths[0]] = job_or_directory
    check_disk_space(jobs, output_root)
    for job, outcome in run_jobs(run_job, jobs, "Separating", executor, show_progress):
        if isinstance(outcome, str):
            batch.failed[job.input_paths[0]] = outcome
        else:
            directories = batch.separated if outcome else batch.skipped
            directories[job.input_paths[0]] = job.output_directory
    if batch.failed:
        warnings.warn(
            f"{len(batch.failed)} of {len(recordings)} recordings failed; "
            f"the first error: {next(iter(batch.failed.values()))}",
            FailedFilesWarning,
            stacklevel=2,
        )
    return batch


def _expand_user(path: PathLike) -> Path:
    """Expand `~`. Unlike `Path.expanduser`, accept a file name such as `~copy.wav`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def _is_existing_path(name: PathLike) -> bool:
    """Return whether `name` is an existing path.

    `SHIPPED_MODEL` takes precedence over a directory of that name.
    """
    return name != SHIPPED_MODEL and Path(name).exists()
