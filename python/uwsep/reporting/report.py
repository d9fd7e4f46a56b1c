"""Turning a deployment into a noise report."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from uwsep.analysis.confidence import DEFAULT_MIN_CONFIDENCE, check_min_confidence
from uwsep.audio.reading import PathLike
from uwsep.audio.start_times import check_clock_options
from uwsep.reporting.assembly import MANIFEST_FILE_NAME, PAGE_FILE_NAME, write_report_outputs
from uwsep.reporting.calibration import resolve_calibrations
from uwsep.reporting.day_job import DayJob, run_day_job
from uwsep.reporting.file_job import run_file_job
from uwsep.reporting.planning import SeriesPlan, plan_days, plan_series
from uwsep.reporting.recorders import compile_recorder_pattern
from uwsep.reporting.series import SourceFile, group_into_series, inspect_file
from uwsep.reporting.store import OutputStore, read_json
from uwsep.separation.batch.inputs import find_inputs, make_absolute
from uwsep.separation.batch.planning import check_disk_space
from uwsep.separation.batch.running import report_error, run_jobs
from uwsep.separation.files import FailedFilesWarning
from uwsep.support.checks import validate_integer
from uwsep.support.errors import InputError
from uwsep.support.locking import lock_directory
from uwsep.support.memory import release_freed_memory
from uwsep.support.parallel.executors import run_tasks
from uwsep.support.progress import show_progress_bar
lazy from uwsep.reporting.model_info import resolve_stems_model  # loads PyTorch

MAX_SERIES = 256


@dataclass
class Report:
    """The outcome of `create_report`.

    Attributes:
        page: The path of `index.html`.
        series: The output directory of each series, which is one channel of one recorder.
        analysed: The files that this run analysed.
        skipped: The files that a previous run had analysed, or that other files overlap entirely.
        failed: The error message for each file that the report omits.
    """

    page: Path
    series: dict[str, Path] = field(default_factory=dict)
    analysed: list[Path] = field(default_factory=list)
    skipped: list[Path] = field(default_factory=list)
    failed: dict[Path, str] = field(default_factory=dict)


def create_report(
    paths: PathLike | Iterable[PathLike],
    output_directory: PathLike,
    *,
    full_scale_db: ArrayLike | Mapping[str, ArrayLike] | None = None,
    calibration: PathLike | Mapping[str, PathLike] | None = None,
    peak_volts: float | Mapping[str, float] | None = None,
    utc_offset: float | None = None,
    time_format: str | None = None,
    separation: bool = True,
    model: Any = None,
    device: str = "auto",
    min_confidence: float = DEFAULT_MIN_CONFIDENCE,
    channels: Sequence[int] | None = None,
    recorder_pattern: str | None = None,
    executor: Executor | None = None,
    show_progress: bool = True,
) -> Report:
    """Write a deployment's spectra, levels, pulses and events, and a page that presents them.

    Each channel of each recorder is reported separately. A file that fails is listed in the result
    and on the page, with a warning. Repeating the call analyses only new and changed files. The
    three calibration arguments may each be a mapping from recorder names to values.

    Args:
        paths: Files and directories. Directories are searched recursively.
        output_directory: The directory of the report.
        full_scale_db: The level in dB re 1 µPa of a sample value of 1, for all channels or for
            each selected channel. With no calibration, levels are in dB re full scale.
        calibration: A CSV file of frequency in Hz, and sensitivity, full scale or response in dB.
        peak_volts: For a curve of sensitivities: the converter's peak voltage divided by the gain.
        utc_offset: The UTC offset of the recorder's clock, in hours.
        time_format: The `strptime` format of the timestamps in the file names, if unconventional.
        separation: Whether to divide the sound among sources. Without it, PyTorch is not loaded.
        model: A stems model or its path. By default, the shipped one.
        device: The network's device: `"auto"`, `"cpu"` or `"cuda"`.
        min_confidence: The minimum `Confidence` of a listed event, from 0 to 1.
        channels: The zero-based indices of the channels to report. By default, all.
        recorder_pattern: A regular expression. Files are from one recorder if it matches the same
            text in their paths. By default, if their paths differ only in dates and times.
        executor: Runs one job per file, and then per day. Its workers must resolve the same paths.
            By default, a thread pool.
        show_progress: Whether to show a progress bar on stderr.

    Examples:
        >>> import numpy as np, soundfile, uwsep
        >>> noise = np.random.default_rng(0).normal(0, 0.01, 20 * 8000)
        >>> soundfile.write("sea_20230304T101500Z.wav", noise, 8000)
        >>> report = uwsep.create_report(
        ...     "sea_20230304T101500Z.wav", "report", full_scale_db=170, separation=False,
        ...     show_progress=False,
        ... )
        >>> report.page.name, list(report.series)
        ('index.html', ['sea'])
    """
    check_clock_options(utc_offset, time_format)
    check_min_confidence(min_confidence)
    pattern = compile_recorder_pattern(recorder_pattern)
    if channels is not None:
        indices = np.atleast_1d(channels).tolist() or [None]
        channels = [*{validate_integer(x, "each of channels", minimum=0): 0 for x in indices}]
    if model is not None and not separation:
        raise InputError("separation=False uses no model: omit model")
    path_arguments = [paths] if isinstance(paths, str | os.PathLike) else paths
    input_paths = [Path(os.path.expanduser(path)) for path in path_arguments]  # noqa: PTH111
    root = Path(output_directory).expanduser()
    report, store = Report(root / PAGE_FILE_NAME), OutputStore(make_absolute(root))

    files = []
    for (path,), relative_path in find_inputs(input_paths, is_array=False).items():
        try:
            files.append(inspect_file(path, relative_path, utc_offset, time_format, pattern))
        except Exception as error:
            report.failed[path] = report_error(path, error)
    _check_any_file_remains(files, report)
    _check_previous_inputs(store, input_paths, files)
    series_list = group_into_series(files, channels)
    if len(series_list) > MAX_SERIES:
        raise InputError(
            f"the files form {len(series_list):,} series, above the limit of {MAX_SERIES}: give "
            "recorder_pattern to match the part of each path that identifies its recorder"
        )
    calibrations = resolve_calibrations(
        series_list,
        {"full_scale_db": full_scale_db, "calibration": calibration, "peak_volts": peak_volts},
    )
    info, options = (
        resolve_stems_model(model, device, min_confidence) if separation else (None, None)
    )

    with lock_directory(root):
        # A file that fails may have overlapped others, so those are planned again without it.
        has_subdirectories = len(series_list) > 1
        while True:
            plans = plan_series(
                series_list,
                calibrations,
                info,
                options,
                store,
                has_subdirectories=has_subdirectories,
            )
            if _run_file_jobs(plans, report, executor, show_progress):
                break
            files = [file for file in files if file.path not in report.failed]
            _check_any_file_remains(files, report)
            series_list = group_into_series(files, channels)
        days_by_plan = [(plan, plan_days(plan, store)) for plan in plans]
        day_jobs = [job for _, jobs in days_by_plan for job in jobs if not job.is_finished()]
        _run_day_jobs(day_jobs, executor, show_progress)
        model_path = options["model"] if options and isinstance(options["model"], str) else None
        write_report_outputs(store, days_by_plan, report.failed, model_path)

    analysed_paths = set(report.analysed)
    report.analysed = [file.path for file in files if file.path in analysed_paths]
    report.skipped = [file.path for file in files if file.path not in analysed_paths]
    report.series = {plan.series.name: root / plan.directory for plan in plans}
    _warn_of_omissions(plans, report)
    return report


def _run_file_jobs(
    plans: Sequence[SeriesPlan], report: Report, executor: Executor | None, show_progress: bool
) -> bool:
    """Run the unfinished jobs, add their outcomes to `report`, and return whether all succeeded."""
    jobs = [job for plan in plans for job in plan.file_jobs if not job.is_finished()]
    check_disk_space(jobs, report.page.parent)
    outcomes = run_jobs(run_file_job, jobs, "Analysing", executor, show_progress)
    report.analysed += [job.source.path for job, error in outcomes if error is None]
    report.failed |= {job.source.path: error for job, error in outcomes if error is not None}
    return all(error is None for _, error in outcomes)


def _run_day_jobs(jobs: Sequence[DayJob], executor: Executor | None, show_progress: bool) -> None:
    """Run `jobs`, by default one at a time, since each holds a whole day's spectra in memory."""
    with show_progress_bar("Writing", len(jobs), show=show_progress and bool(jobs)) as advance:
        if executor:
            run_tasks(run_day_job, jobs, lambda *_: advance(1), executor)
            return
        for job in jobs:
            release_freed_memory()
            run_day_job(job)
            advance(1)


def _check_any_file_remains(files: Sequence[SourceFile], report: Report) -> None:
    if not files:
        message = next(iter(report.failed.values()))
        prefix = f"all {len(report.failed)} files failed; the first error: "
        raise InputError(prefix * (len(report.failed) > 1) + message)


def _check_previous_inputs(
    store: OutputStore, input_paths: Sequence[Path], files: Sequence[SourceFile]
) -> None:
    """Refuse to replace a report of recordings that are neither under `input_paths` nor moved."""
    roots = {make_absolute(path) for path in input_paths}
    hashes = {file.fingerprint["ends_sha256"] for file in files}
    for series in read_json(store.root / MANIFEST_FILE_NAME).get("series", ()):
        for entry in series["files"]:
            path = Path(entry["path"])
            if entry["ends_sha256"] not in hashes and roots.isdisjoint([path, *path.parents]):
                raise InputError(
                    f"the report in {store.root} includes {path}, which paths omits: give every "
                    f"recording, or another directory, or delete {MANIFEST_FILE_NAME} to drop it"
                )


def _warn_of_omissions(plans: Sequence[SeriesPlan], report: Report) -> None:
    for series in (plan.series for plan in plans if plan.series.overlap_s):
        warnings.warn(
            f"files of {series.name} overlap by {series.overlap_s:,.1f} s, and only the earlier "
            "file counts: if they are from several recorders, give recorder_pattern",
            stacklevel=3,
        )
    if report.failed:
        warnings.warn(
            f"the report omits {len(report.failed)} files that failed; "
            f"the first error: {next(iter(report.failed.values()))}",
            FailedFilesWarning,
            stacklevel=3,
        )
