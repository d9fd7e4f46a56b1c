"""Running one job per recording, so that a failure doesn't stop the others."""

import errno
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Executor, ThreadPoolExecutor
from dataclasses import Field, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Protocol

from uwsep.support.errors import InputError
from uwsep.support.parallel.executors import run_tasks
from uwsep.support.progress import show_progress_bar

type ProgressCallback = Callable[[float], None] | None

_logger = logging.getLogger("uwsep.separation.files")


class RecordingJob(Protocol):
    """A dataclass that describes the work on one recording."""

    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]

    @property
    def input_paths(self) -> tuple[Path, ...]:
        """The recording's files."""

    @property
    def output_directory(self) -> Path:
        """The directory that the job writes."""

    @property
    def sample_count(self) -> int:
        """The number of input samples over all channels, in which progress is measured."""

    @property
    def required_bytes(self) -> int:
        """The estimated size of the new outputs."""


def run_jobs[JobT: RecordingJob, ResultT](
    run_job: Callable[[JobT, ProgressCallback], ResultT],
    jobs: Sequence[JobT],
    progress_label: str,
    executor: Executor | None,
    show_progress: bool,
) -> list[tuple[JobT, ResultT | str]]:
    """Return each job with its result, or with an error message, in order of completion.

    A full disk or a cancellation is raised instead, and stops the batch.
    """
    shares_memory = executor is None or isinstance(executor, ThreadPoolExecutor)
    sample_count = sum(job.sample_count for job in jobs)
    show_bar = show_progress and bool(jobs)
    outcomes: list[tuple[JobT, ResultT | str]] = []
    with show_progress_bar(progress_label, sample_count, show=show_bar) as advance_progress:

        def record_outcome(job: JobT, outcome: ResultT | str) -> None:
            if not shares_memory:
                advance_progress(job.sample_count)
            outcomes.append((job, outcome))

        try_job = partial(
            _try_job, run_job, Path.cwd(), advance_progress if shares_memory else None
        )
        run_tasks(try_job, jobs, record_outcome, executor)
    return outcomes


def report_error(path: Path, error: Exception) -> str:
    """Return the message for `path`, and log the traceback if the type of `error` implies a bug."""
    if not isinstance(error, InputError | OSError):
        _logger.error("unexpected error while separating %r", str(path), exc_info=error)
    message = str(error) or type(error).__name__
    return message if path.name in message else f"{path}: {message}"


def _try_job[JobT: RecordingJob, ResultT](
    run_job: Callable[[JobT, ProgressCallback], ResultT],
    working_directory: Path,
    advance_progress: ProgressCallback,
    job: JobT,
) -> ResultT | str:
    path = job.input_paths[0]
    try:
        if working_directory != Path.cwd():  # This worker is in another process.
            job = replace(
                job,
                input_paths=tuple(working_directory / path for path in job.input_paths),
                output_directory=working_directory / job.output_directory,
            )
        return run_job(job, advance_progress)
    except Exception as error:
        is_disk_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
        if is_disk_full or isinstance(error, CancelledError):
            raise
        return report_error(path, error)
