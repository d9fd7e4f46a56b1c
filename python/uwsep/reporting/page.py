"""The self-contained HTML pages: one for each series, and an index if there are several."""

import io
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.figure import Figure

from uwsep.reporting.bands import MSFD_METRICS, SUM_METRICS
from uwsep.reporting.context import SeriesContext
from uwsep.reporting.events import CONTINUOUS_STEMS, Presence
from uwsep.reporting.figures import SeriesFigures, get_track_colours
from uwsep.reporting.overview import Overview, Totals
from uwsep.reporting.panels import STYLE
from uwsep.reporting.quality import Defect, QualityFlag
from uwsep.reporting.series import SECONDS_PER_DAY, Series, convert_to_datetime
from uwsep.reporting.statistics import STATISTICS, convert_to_power, divide_where_positive
from uwsep.reporting.tables import compute_cumulative_sel
from uwsep.reporting.weightings import HEARING_GROUPS
from uwsep.support.text import escape_control_characters
from uwsep.support.version import __version__

_MAX_LISTED_FILES = 200
_METRIC_TITLES = {
    "broadband": "Broadband",
    **{name: f"{title} band" for title, name in MSFD_METRICS.items()},
    **{f"weighted_{name}": group.title for name, group in HEARING_GROUPS.items()},
}


def render_series_page(
    series: Series,
    context: SeriesContext,
    totals: Totals,
    overview: Overview,
    presence: Presence | None,
    failures: Mapping[Path, str],
) -> str:
    """Return the page of one series. It names files without their directories."""
    start_s, end_s = totals.time_range_s
    files = list(series.spans_by_file)
    return _render_template(
        "series.html",
        failures,
        context=context,
        start=convert_to_datetime(start_s),
        end=convert_to_datetime(end_s),
        effort_s=totals.effort_s.sum(),
        coverage=totals.effort_s.sum() / (end_s - start_s),
        column_s=60 * overview.column_minutes,
        metrics=_describe_metrics(totals, context),
        tracks=_describe_tracks(context, presence),
        pulses=_describe_pulses(totals.pulses, context),
        flag_counts={x.name.lower(): int((totals.quality_flag == x).sum()) for x in QualityFlag},
        defect_counts={str(x.name).lower(): totals.count_minutes(x) for x in Defect},
        overlap_s=series.overlap_s,
        file_count=len(files),
        file_names=[file.path.name for file in files[:_MAX_LISTED_FILES]],
        sample_rates=sorted(Counter(file.sample_rate for file in files).items()),
        figures=_render_figures(totals, overview, presence, context),
    )


def render_index_page(
    entries: Sequence[tuple[SeriesContext, Totals]], failures: Mapping[Path, str]
) -> str:
    """Return the page that links to each series."""
    rows = [
        {
            "context": context,
            "start": convert_to_datetime(totals.time_range_s[0]),
            "end": convert_to_datetime(totals.time_range_s[1]),
            "effort_s": totals.effort_s.sum(),
            "broadband": _describe_metrics(totals, context)[0],
        }
        for context, totals in entries
    ]
    return _render_template("index.html", failures, rows=rows)


def _describe_metrics(totals: Totals, context: SeriesContext) -> list[dict[str, Any]]:
    """Return the input's statistics, and each track's mean and fraction, for the main metrics."""
    metrics = []
    for name, title in _METRIC_TITLES.items():
        if name in context.bands.metric_names:
            statistics_db = totals.statistics_db[..., context.bands.metric_names.index(name)]
            power = convert_to_power(statistics_db[:, 0])
            fractions = divide_where_positive(power[1:], power[0])
            metrics.append(
                dict(zip(STATISTICS, statistics_db[0], strict=True))
                | {
                    "title": title,
                    "is_weighted": name in SUM_METRICS[1:],
                    "means": dict(zip(context.track_names, statistics_db[1:, 0], strict=True)),
                    "fractions": dict(zip(context.track_names, fractions, strict=True)),
                }
            )
    return metrics


def _describe_tracks(context: SeriesContext, presence: Presence | None) -> list[dict[str, Any]]:
    tracks: list[dict[str, Any]] = [
        {"name": name, "colour": colour, "presence": np.nan, "event_count": None}
        for name, colour in zip(
            context.track_names, get_track_colours(context.track_names), strict=True
        )
    ]
    if presence:
        present_minutes = np.sum(list(presence.present_minutes.values()), axis=(0, 2))
        event_counts = np.sum(list(presence.event_counts.values()), axis=(0, 2))
        effort_minutes = np.sum(list(presence.effort_minutes.values()))
        for index, stem in enumerate(presence.stems):
            tracks[index]["presence"] = divide_where_positive(
                present_minutes[index], effort_minutes
            )
            tracks[index]["event_count"] = None if stem in CONTINUOUS_STEMS else event_counts[index]
    return tracks


def _describe_pulses(pulses: np.ndarray, context: SeriesContext) -> dict[str, Any] | None:
    if len(pulses) == 0:
        return None
    days = np.unique(pulses["time_s"] // SECONDS_PER_DAY, return_index=True)[1]
    daily_sel_db = [compute_cumulative_sel(part) for part in np.split(pulses, days[1:])]
    titles = ["Unweighted", *(group.title for group in HEARING_GROUPS.values())]
    exposures = zip(titles, compute_cumulative_sel(pulses), np.max(daily_sel_db, 0), strict=True)
    return {
        "count": len(pulses),
        "track_counts": [
            (context.track_names[index], count)
            for index, count in Counter(pulses["track_index"].tolist()).most_common()
            if index >= 0
        ],
        "clipped_count": int(pulses["is_clipped"].sum()),
        "max_peak_db": pulses["peak_db"].max(),
        "max_sel_db": pulses["sel_db"].max(),
        "median_duration_s": np.median(pulses["duration_90_s"]),
        "exposures": list(exposures),
    }


def _render_figures(
    totals: Totals, overview: Overview, presence: Presence | None, context: SeriesContext
) -> dict[str, Markup]:
    with matplotlib.rc_context(STYLE):
        plots = SeriesFigures(overview, totals, context)
        figures = {"effort": plots.plot_effort()}
        if np.isfinite(overview.spectrograms_db[0]).any():
            figures["spectrogram"] = plots.plot_spectrograms([0], 2.7)
            figures["levels"] = plots.plot_levels()
            figures["density"] = plots.plot_probability_density()
            if presence:
                figures["stems"] = plots.plot_spectrograms(range(1, 1 + len(presence.stems)), 1.25)
                figures["fractions_by_band"] = plots.plot_fractions_by_band()
                figures["fractions_over_time"] = plots.plot_fractions_over_time()
                figures["presence"] = plots.plot_presence(presence)
        if len(totals.pulses):
            figures["pulses"] = plots.plot_pulses()
        return {name: _convert_to_svg(figure) for name, figure in figures.items()}


def _convert_to_svg(figure: Figure) -> Markup:
    """Return an inline `<svg>` element. Matplotlib escapes the text in it."""
    file = io.StringIO()
    metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(file, format="svg", dpi=150, metadata=metadata)
    return Markup(file.getvalue()[file.getvalue().index("<svg") :])


def _render_template(name: str, failures: Mapping[Path, str], **values: Any) -> str:
    messages = [
        message.replace(str(path), path.name)
        for path, message in list(failures.items())[:_MAX_LISTED_FILES]
    ]
    template = _create_environment().get_template(name)
    return template.render(values, version=__version__, failed_count=len(failures), errors=messages)


@cache
def _create_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("uwsep.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: escape_control_characters(value) if type(value) is str else value,
    )
    environment.filters.update(
        level=lambda level_db: (
            f"{level_db:.1f}".replace("-", "−") if np.isfinite(level_db) else "–"
        ),
        percentage=_format_percentage,
        duration=_format_duration,
        number=lambda value: f"{value:,.10g}",
        date=lambda time: f"{time.day} {time:%B %Y, %H:%M}",
    )
    return environment


def _format_percentage(fraction: float) -> str:
    if not np.isfinite(fraction):
        return "–"
    return "<0.1%" if 0 < fraction < 0.001 else f"{fraction:.{int(0 < fraction < 0.0995)}%}"


def _format_duration(duration_s: float) -> str:
    for unit, unit_s in (("days", 86_400), ("h", 3600), ("min", 60)):
        if duration_s >= (3 if unit == "days" else 1) * unit_s:
            return f"{round(duration_s / unit_s, 1):,g} {unit}"
    return f"{duration_s:.3g} s"
