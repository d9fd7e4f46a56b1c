"""Planning the jobs of each series: one for each file, and then one for each day."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from uwsep.reporting.calibration import Calibration
from uwsep.reporting.context import ModelInfo, SeriesContext
from uwsep.reporting.day_job import DayInput, DayJob
from uwsep.reporting.file_job import PULSES_FILE_NAME, FileJob
from uwsep.reporting.series import Series
from uwsep.reporting.store import OutputStore, compute_signature

_MAX_STORED_THRESHOLD = 0.1  # A higher `min_confidence` only filters the stored events.


@dataclass(frozen=True)
class SeriesPlan:
    """A series and its file jobs. `directory` is its prefix in the store: empty, or with a `/`."""

    series: Series
    context: SeriesContext
    directory: str
    file_jobs: list[FileJob]


def plan_series(
    series_list: Sequence[Series],
    calibrations: dict[str, Calibration],
    model: ModelInfo | None,
    method_options: dict[str, Any] | None,
    store: OutputStore,
    *,
    has_subdirectories: bool,
) -> list[SeriesPlan]:
    """Create the file jobs. Each cache directory is named by a hash of what its result depends on.

    That excludes the file's directory and `full_scale_db`, so those can change at no cost.
    """
    plans, used_keys = [], set()
    threshold = min(model.min_confidence if model else 0, _MAX_STORED_THRESHOLD)
    for series in series_list:
        channel_index, calibration = series.channel_index, calibrations[series.name]
        max_sample_rate = max(file.sample_rate for file in series.spans_by_file)
        context = SeriesContext(
            series.name, channel_index, series.is_utc, max_sample_rate, calibration, model
        )
        settings = compute_signature(
            channel_index, model and model.sha256, threshold, calibration.curve
        )
        jobs = []
        for file, spans in series.spans_by_file.items():
            key = compute_signature(
                settings, file.path.name, file.fingerprint["ends_sha256"], spans
            )
            while key in used_keys:  # another recorder has a file with the same name and ends
                key = compute_signature(key)
            used_keys.add(key)
            job = FileJob(
                input_paths=(file.path,),
                output_directory=store.cache_directory / "files" / key,
                source=file,
                channel_index=channel_index,
                spans=spans,
                track_names=context.track_names,
                method_options=method_options,
                min_stored_confidence=threshold,
                curve=calibration.curve,
            )
            jobs.append(job)
        plans.append(SeriesPlan(series, context, f"{series.name}/" * has_subdirectories, jobs))
    return plans


def plan_days(plan: SeriesPlan, store: OutputStore) -> list[DayJob]:
    """Return a job for each day that has audio, in time order. The file jobs must be finished."""
    inputs_by_day, versions_by_day = defaultdict(list), defaultdict(list)
    for job in plan.file_jobs:
        result = job.read_result()
        pulses_path = job.output_directory / PULSES_FILE_NAME if result["pulse_count"] else None
        for day in result["days"]:
            day_input = DayInput(job.source.path.name, job.get_spectra_path(day), pulses_path)
            inputs_by_day[day].append(day_input)
            versions_by_day[day].append((job.output_directory.name, result["input"]["crc32"]))
    settings = compute_signature(plan.context)
    return [
        DayJob(
            store,
            plan.directory,
            day,
            inputs_by_day[day],
            plan.context,
            signature=compute_signature(settings, versions_by_day[day]),
        )
        for day in sorted(inputs_by_day)
    ]
