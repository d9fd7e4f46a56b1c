"""The deployment's Raven table, and the hourly presence of each stem."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TextIO

import numpy as np

from uwsep.reporting.bands import MSFD_METRICS
from uwsep.reporting.context import SeriesContext
from uwsep.reporting.day_job import DayJob
from uwsep.reporting.file_job import FileJob
from uwsep.reporting.series import MINUTES_PER_DAY
from uwsep.reporting.tables import format_csv_rows
from uwsep.separation.batch.inputs import make_absolute
from uwsep.separation.separator import RESIDUAL
from uwsep.support.text import escape_table_cell

CONTINUOUS_STEMS = ("ship", "ambient")
"""These have no events. They are present in a minute in which they have half of the power."""
_HALF_POWER_DB = 10 * np.log10(2)
_ADDED_COLUMNS = ("Begin Path", "File Offset (s)")
_PRESENCE_COLUMNS = ("time", "stem", "effort_s", "effort_minutes", "present_minutes", "event_count")


@dataclass
class Presence:
    """Counts by day since 1970. Each value is `(24,)`, or `(stems, 24)` for the last two."""

    stems: list[str]
    effort_s: dict[int, np.ndarray] = field(default_factory=dict)
    effort_minutes: dict[int, np.ndarray] = field(default_factory=dict)
    present_minutes: dict[int, np.ndarray] = field(default_factory=dict)
    event_counts: dict[int, np.ndarray] = field(default_factory=dict)


def write_events_table(file: TextIO, jobs: Sequence[FileJob], context: SeriesContext) -> None:
    """Write every job's events. Begin and end times are cumulative over the files, as in Raven."""
    headers = (lines[0] for job in jobs if (lines := job.read_result()["events"]))
    print(*filter(None, [next(headers, "")]), *_ADDED_COLUMNS, sep="\t", file=file)
    selection_count, file_start_s = 0, 0.0
    for job in jobs:
        path_cell = escape_table_cell(str(make_absolute(job.source.path)))
        for row, begin_s, end_s, time_s in _iterate_events(job, context):
            row["Selection"] = str(selection_count := selection_count + 1)
            row["Begin Time (s)"] = f"{file_start_s + begin_s:.3f}"
            row["End Time (s)"] = f"{file_start_s + end_s:.3f}"
            row["Begin Clock Time"] = context.format_time(time_s, "milliseconds")
            print(*row.values(), path_cell, f"{begin_s:.3f}", sep="\t", file=file)
        file_start_s += job.source.frame_count / job.source.sample_rate


def compute_presence(
    file_jobs: Sequence[FileJob], day_jobs: Sequence[DayJob], context: SeriesContext
) -> Presence:
    """Count each hour's events, and the minutes with effort in which each stem is present.

    A stem with events is present in each minute that an event overlaps. A continuous stem is
    present if it has half of the broadband power, or of the 63 Hz or 125 Hz band.
    """
    presence = Presence([name for name in context.track_names if name != RESIDUAL])
    stem_of_label = {escape_table_cell(name): index for index, name in enumerate(presence.stems)}
    shape = len(presence.stems), MINUTES_PER_DAY
    has_event: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(shape, bool))
    event_counts: Counter[tuple[int, int]] = Counter()
    for file_job in file_jobs:
        for row, begin_s, end_s, time_s in _iterate_events(file_job, context):
            stem_index = stem_of_label[row["Annotation"]]
            event_counts[stem_index, int(time_s // 3600)] += 1
            for minute in range(int(time_s // 60), -int(-(time_s + end_s - begin_s) // 60)):
                has_event[minute // MINUTES_PER_DAY][stem_index, minute % MINUTES_PER_DAY] = True

    is_indicator = np.isin(context.bands.metric_names, ["broadband", *MSFD_METRICS.values()])
    for job in day_jobs:
        effort_s, minutes, input_db = job.load_arrays("effort_s", "minutes", "levels_db_0")
        is_present = has_event.pop(job.day, np.zeros(shape, bool)) & (effort_s > 0)
        for index, name in enumerate(presence.stems):
            if name in CONTINUOUS_STEMS:
                is_dominant = (
                    job.load_arrays(f"levels_db_{index + 1}")[0] > input_db - _HALF_POWER_DB
                )
                is_present[index, minutes] = is_dominant[:, is_indicator].any(axis=1)
        hours = range(24 * job.day, 24 * job.day + 24)
        presence.effort_s[job.day] = effort_s.reshape(24, 60).sum(axis=1)
        presence.effort_minutes[job.day] = (effort_s > 0).reshape(24, 60).sum(axis=1)
        presence.present_minutes[job.day] = is_present.reshape(-1, 24, 60).sum(axis=2)
        presence.event_counts[job.day] = np.array(
            [[event_counts[index, hour] for hour in hours] for index in range(len(presence.stems))]
        )
    return presence


def write_presence_table(file: TextIO, presence: Presence, context: SeriesContext) -> None:
    """Write a row for each stem and each hour that has effort."""
    file.write(format_csv_rows([_PRESENCE_COLUMNS]))
    for day, effort_s in presence.effort_s.items():
        rows = (
            (
                context.format_time(3600 * (24 * day + hour)),
                escape_table_cell(stem),
                f"{effort_s[hour]:.2f}",
                presence.effort_minutes[day][hour],
                presence.present_minutes[day][index, hour],
                "" if stem in CONTINUOUS_STEMS else presence.event_counts[day][index, hour],
            )
            for hour in np.flatnonzero(effort_s).tolist()
            for index, stem in enumerate(presence.stems)
        )
        file.write(format_csv_rows(rows))


def _iterate_events(
    job: FileJob, context: SeriesContext
) -> Iterator[tuple[dict[str, str], float, float, float]]:
    """Yield each event's cells, its begin and end in the file, and its begin on the clock."""
    header, *lines = job.read_result()["events"] or [""]
    columns = header.split("\t")
    rows = [dict(zip(columns, line.split("\t"), strict=True)) for line in lines]
    min_confidence = context.model.min_confidence if context.model else 0
    rows = [row for row in rows if float(row["Confidence"]) >= min_confidence]
    span_offsets_s = np.array([span.first_frame for span in job.spans]) / job.source.sample_rate
    for row in sorted(rows, key=lambda row: float(row["Begin Time (s)"])):
        begin_s, end_s = float(row["Begin Time (s)"]), float(row["End Time (s)"])
        # The table's times are rounded to milliseconds.
        index = max(int(np.searchsorted(span_offsets_s, begin_s + 0.001)) - 1, 0)
        yield (
            row,
            begin_s,
            end_s,
            job.spans[index].start_s + max(begin_s - span_offsets_s[index], 0),
        )
