"""Writing the outputs that span a series, and the manifest, from the results of the days."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, TextIO

from uwsep.reporting.day_job import DayJob
from uwsep.reporting.events import (
    Presence,
    compute_presence,
    write_events_table,
    write_presence_table,
)
from uwsep.reporting.overview import Totals, compute_overview, compute_totals
from uwsep.reporting.planning import SeriesPlan
from uwsep.reporting.store import OutputStore, compute_signature
from uwsep.reporting.tables import (
    LEVELS_COLUMNS,
    PULSES_COLUMNS,
    SUMMARY_COLUMNS,
    format_csv_rows,
    format_summary_rows,
)
from uwsep.separation.batch.inputs import make_absolute
from uwsep.separation.batch.outputs import EVENTS_FILE_NAME, LEVELS_FILE_NAME
from uwsep.support.version import __version__
lazy from uwsep.reporting.page import render_index_page, render_series_page  # loads Matplotlib

PAGE_FILE_NAME = "index.html"
MANIFEST_FILE_NAME = "report.json"
FORMAT_VERSION = 1

type _Writer = Callable[[TextIO], object]


def write_report_outputs(
    store: OutputStore,
    days_by_plan: Sequence[tuple[SeriesPlan, list[DayJob]]],
    failures: Mapping[Path, str],
    model_path: str | None,
) -> None:
    """Write each output that is not current, and remove those of previous runs that are stale."""
    assemblers = [_SeriesAssembler(plan, jobs, failures) for plan, jobs in days_by_plan]
    outputs: dict[str, tuple[str, _Writer]] = {}
    for assembler in assemblers:
        outputs |= assembler.list_outputs()

    def write_index(file: TextIO) -> None:
        file.write(render_index_page([(x.plan.context, x.totals) for x in assemblers], failures))

    signature = compute_signature([signature for signature, _ in outputs.values()])
    outputs.setdefault(PAGE_FILE_NAME, (signature, write_index))
    manifest = _build_manifest([plan for plan, _ in days_by_plan], model_path)
    outputs[MANIFEST_FILE_NAME] = (
        compute_signature(manifest),
        lambda file: json.dump(manifest, file, indent=1),
    )
    for name, (signature, write_output) in outputs.items():
        if not store.is_current(name, signature):
            with store.write_text(name, signature) as file:
                write_output(file)
    day_names = [name for _, jobs in days_by_plan for job in jobs for name in job.output_names]
    store.remove_other_outputs({*outputs, *day_names})


class _SeriesAssembler:
    """Computes a series' totals only if an output needs them."""

    def __init__(
        self, plan: SeriesPlan, day_jobs: list[DayJob], failures: Mapping[Path, str]
    ) -> None:
        self.plan, self._context = plan, plan.context
        self._day_jobs, self._failures = day_jobs, failures

    @cached_property
    def totals(self) -> Totals:
        """The statistics of the whole series."""
        return compute_totals(self._day_jobs, self._context)

    @cached_property
    def _presence(self) -> Presence:
        return compute_presence(self.plan.file_jobs, self._day_jobs, self._context)

    def list_outputs(self) -> dict[str, tuple[str, _Writer]]:
        """Map each output's name to its signature and the function that writes it."""
        plan, context = self.plan, self._context
        signature = compute_signature([job.signature for job in self._day_jobs])
        level_columns = (*LEVELS_COLUMNS, *context.bands.metric_names)
        outputs: dict[str, tuple[str, _Writer]] = {
            LEVELS_FILE_NAME: (
                signature,
                lambda x: self._join_days(x, "levels.csv", level_columns),
            ),
            "summary.csv": (signature, self._write_summary),
            "pulses.csv": (signature, lambda x: self._join_days(x, "pulses.csv", PULSES_COLUMNS)),
        }
        if context.model:
            paths = [str(make_absolute(job.source.path)) for job in plan.file_jobs]
            outputs[EVENTS_FILE_NAME] = (
                compute_signature(signature, paths),
                lambda file: write_events_table(file, plan.file_jobs, context),
            )
            outputs["presence.csv"] = (
                signature,
                lambda file: write_presence_table(file, self._presence, context),
            )
        page_inputs = signature, plan.series.overlap_s, sorted(self._failures.values())
        outputs[PAGE_FILE_NAME] = compute_signature(*page_inputs), self._write_page
        return {plan.directory + name: output for name, output in outputs.items()}

    def _join_days(self, file: TextIO, name: str, columns: Sequence[str], prefix: str = "") -> None:
        file.write(format_csv_rows([columns]) + prefix)
        file.writelines(job.load_text(name) for job in self._day_jobs)

    def _write_summary(self, file: TextIO) -> None:
        totals, context = self.totals, self._context
        deployment_rows = format_summary_rows(
            "deployment",
            totals.time_range_s,
            totals.effort_s.sum(),
            totals.statistics_db,
            totals.pulses,
            context,
        )
        columns = (*SUMMARY_COLUMNS, *context.bands.metric_names)
        self._join_days(file, "summary.csv", columns, deployment_rows)

    def _write_page(self, file: TextIO) -> None:
        context = self._context
        overview = compute_overview(self._day_jobs, self.totals, context)
        presence = self._presence if context.model else None
        file.write(
            render_series_page(
                self.plan.series, context, self.totals, overview, presence, self._failures
            )
        )


def _build_manifest(plans: Sequence[SeriesPlan], model_path: str | None) -> dict[str, Any]:
    model = plans[0].context.model
    series_entries = [
        {
            "name": plan.series.name,
            "directory": plan.directory.rstrip("/") or ".",
            "channel": plan.series.channel_index,
            "tracks": plan.context.track_names,
            "calibration": plan.context.calibration.format_summary(),
            "files": [
                {
                    "path": str(make_absolute(file.path)),
                    "duration_s": file.frame_count / file.sample_rate,
                    "ends_sha256": file.fingerprint["ends_sha256"],
                }
                for file in plan.series.spans_by_file
            ],
        }
        for plan in plans
    ]
    return {
        "format_version": FORMAT_VERSION,
        "version": __version__,
        "model": model and {"path": model_path, "sha256": model.sha256},
        "series": series_entries,
    }
