"""The page's figures. Each level axis carries the unit, which says if it is uncalibrated."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps, dates
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from uwsep.reporting.bands import BROADBAND_LOW_HZ, SUM_METRICS
from uwsep.reporting.context import SeriesContext
from uwsep.reporting.day_job import HISTOGRAM_RANGE_DB, HISTOGRAM_STEP_DB
from uwsep.reporting.events import Presence
from uwsep.reporting.overview import Overview, Totals
from uwsep.reporting.panels import (
    add_colour_bar,
    add_legend,
    create_panels,
    draw_stack,
    format_frequency_axis,
)
from uwsep.reporting.quality import QualityFlag
from uwsep.reporting.series import MINUTES_PER_DAY, SECONDS_PER_DAY
from uwsep.reporting.statistics import convert_to_power, divide_where_positive

# The Okabe-Ito palette, which readers with a colour vision deficiency can distinguish.
_TRACK_COLOURS = {
    "ship": "#d55e00",
    "sonar": "#cc79a7",
    "impulsive": "#e69f00",
    "biological": "#009e73",
    "ambient": "#56b4e9",
    "residual": "#b4bbc2",
}
_OTHER_COLOURS = ("#0072b2", "#7b5ea7", "#8c613c", "#bfb52c", "#3d3d3d")
_INPUT_COLOUR, _NO_DATA_COLOUR = "#14293d", "#e9ecef"
_IMAGE_STYLE: dict[str, Any] = {"aspect": "auto", "interpolation": "none", "origin": "lower"}
_MAX_PLOTTED_PULSES = 20_000
_MAX_PRESENCE_ROWS = 7  # days; a longer deployment has a column for each day


def get_track_colours(track_names: Sequence[str]) -> list[str]:
    """Return the colour of each track."""
    other_names = [name for name in track_names if name not in _TRACK_COLOURS]
    return [
        _TRACK_COLOURS.get(name) or _OTHER_COLOURS[other_names.index(name) % len(_OTHER_COLOURS)]
        for name in track_names
    ]


class SeriesFigures:
    """Draws the figures of one series. Call its methods under `matplotlib.rc_context(STYLE)`."""

    def __init__(self, overview: Overview, totals: Totals, context: SeriesContext) -> None:
        self._overview, self._totals, self._context = overview, totals, context
        self._epoch = dates.date2num(np.datetime64(0, "D"))
        self._edges = self._epoch + overview.column_edges / MINUTES_PER_DAY
        self._colours = get_track_colours(context.track_names)
        is_calibrated = context.calibration.is_calibrated
        self._level_unit = "dB re 1 µPa" if is_calibrated else "dB re full scale\n(uncalibrated)"
        self._exposure_unit = "dB re 1 µPa²s" if is_calibrated else "dB re FS²s\n(uncalibrated)"
        self._density_unit = "dB re 1 µPa²/Hz" if is_calibrated else "dB re FS²/Hz (uncalibrated)"

    def plot_spectrograms(self, signal_indices: Sequence[int], panel_inches: float) -> Figure:
        """Draw long-term spectral averages, on the colour scale of the input's."""
        figure, axes = create_panels(len(signal_indices), panel_inches)
        spectrograms_db = self._overview.spectrograms_db
        min_db, max_db = np.percentile(
            spectrograms_db[0][np.isfinite(spectrograms_db[0])], [1, 99.9]
        )
        extent = (*self._edges[[0, -1]], *np.log10(self._context.bands.plot_edges_hz[[0, -1]]))
        for axis, index in zip(axes, signal_indices, strict=True):
            image = axis.imshow(
                np.maximum(spectrograms_db[index].T, min_db - 1),
                colormaps["viridis"].with_extremes(bad=_NO_DATA_COLOUR),
                vmin=min_db,
                vmax=max_db,
                extent=extent,
                **_IMAGE_STYLE,
            )
            axis.set(title=("", *self._context.track_names)[index], ylabel="Frequency")
            format_frequency_axis(axis.yaxis)
        self._format_time_axes(axes)
        add_colour_bar(axes, image, self._density_unit)
        return figure

    def plot_levels(self) -> Figure:
        """Draw the broadband, 63 Hz and 125 Hz levels of the input and of shipping."""
        figure, axes = create_panels(len(self._overview.levels_db), 1.15)
        for axis, (title, levels_db) in zip(axes, self._overview.levels_db.items(), strict=True):
            self._draw_steps(axis, levels_db[0], color=_INPUT_COLOUR, label="input", zorder=3)
            min_db, max_db = axis.get_ylim()
            if "ship" in self._context.track_names:
                ship_db = levels_db[1 + self._context.track_names.index("ship")]
                ship_db = np.maximum(ship_db, min_db - 100)
                self._draw_steps(axis, ship_db, color=_TRACK_COLOURS["ship"], label="ship")
            axis.set(title=title, ylabel=self._level_unit, ylim=(min_db - 8, max_db + 1))
            axis.grid(axis="y")
        add_legend(axes[0])
        self._format_time_axes(axes)
        return figure

    def plot_probability_density(self) -> Figure:
        """Draw the distribution of the input's spectra, with percentiles and the mean."""
        figure, [axis] = create_panels(1, 3.3)
        bands = self._context.bands
        is_shown = (bands.centres_hz > BROADBAND_LOW_HZ) & self._overview.histogram.any(axis=1)
        counts, positions = self._overview.histogram[is_shown], np.log10(bands.centres_hz[is_shown])
        used_bins = np.flatnonzero(counts.any(axis=0))
        counts = counts[:, used_bins[0] : used_bins[-1] + 1]
        edges_db = HISTOGRAM_RANGE_DB[0] + HISTOGRAM_STEP_DB * (
            used_bins[0] + np.arange(counts.shape[1] + 1)
        )
        probabilities = counts / counts.sum(axis=1, keepdims=True)
        pixel_positions = np.linspace(positions[0], positions[-1], 1000)
        nearest_bands = np.interp(pixel_positions, positions, range(len(positions))).round()
        densities = probabilities[nearest_bands.astype(int)].T / HISTOGRAM_STEP_DB
        image = axis.imshow(
            np.ma.masked_equal(densities, 0),
            "GnBu",
            vmin=0,
            vmax=np.percentile(densities[densities > 0], 98),
            extent=(positions[0], positions[-1], edges_db[0], edges_db[-1]),
            **_IMAGE_STYLE,
        )
        cumulative = np.cumsum(probabilities, axis=1)
        for percentile, colour in ((95, "#7b3294"), (50, _INPUT_COLOUR), (5, "#6b7785")):
            bins = (cumulative < percentile / 100).sum(axis=1)
            levels_db = edges_db[bins] + HISTOGRAM_STEP_DB / 2
            label = f"L{100 - percentile} ({percentile}th percentile)"
            axis.plot(positions, levels_db, color=colour, linewidth=0.8, label=label)
        plot_positions = np.log10(bands.plot_edges_hz)
        plot_positions = (plot_positions[1:] + plot_positions[:-1]) / 2
        mean_db = self._overview.mean_spectra_db[0]
        axis.plot(plot_positions, mean_db, color="#c1272d", linewidth=1.1, label="Mean")
        axis.set(xlabel="Frequency", ylabel=self._density_unit, xlim=positions[[0, -1]])
        # The lower limit ignores the stopband of the recorder's anti-aliasing filter.
        passband_counts = counts[positions <= positions[-1] + np.log10(0.8)].sum(axis=0)
        axis.set_ylim(edges_db[np.argmax(passband_counts > 0)] - 3, edges_db[-1] + 3)
        axis.legend(loc="lower left", bbox_to_anchor=(0, 0.99), ncols=4, borderaxespad=0)
        format_frequency_axis(axis.xaxis)
        add_colour_bar([axis], image, "Probability density (per dB)")
        return figure

    def plot_fractions_by_band(self) -> Figure:
        """Draw each track's fraction of the mean power in each decidecade band."""
        figure, [axis] = create_panels(1, 2.2)
        positions = np.log10(self._context.bands.decidecade_edges_hz)
        self._draw_fractions(axis, positions, self._totals.statistics_db[:, 0, len(SUM_METRICS) :])
        for position in positions[1:-1]:
            axis.axvline(position, color="white", linewidth=0.8)
        axis.set(xlabel="Frequency (decidecade bands)")
        format_frequency_axis(axis.xaxis)
        add_legend(axis)
        return figure

    def plot_fractions_over_time(self) -> Figure:
        """Draw each track's fraction of the broadband, 63 Hz and 125 Hz power."""
        figure, axes = create_panels(len(self._overview.levels_db), 1.0)
        for axis, (title, levels_db) in zip(axes, self._overview.levels_db.items(), strict=True):
            self._draw_fractions(axis, self._edges, levels_db)
            axis.set(title=title)
        add_legend(axes[0])
        self._format_time_axes(axes)
        return figure

    def plot_presence(self, presence: Presence) -> Figure:
        """Draw the percentage of minutes in which each stem is present, by hour and day."""
        first_day, last_day = min(presence.effort_s), max(presence.effort_s)
        start, day_count = self._epoch + first_day, last_day - first_day + 1
        percentages = np.full((len(presence.stems), 24, day_count), np.nan)
        for day, counts in presence.present_minutes.items():
            fractions = divide_where_positive(counts, presence.effort_minutes[day])
            percentages[..., day - first_day] = 100 * fractions
        has_day_rows = day_count <= _MAX_PRESENCE_ROWS
        figure, axes = create_panels(len(presence.stems), 0.2 * day_count if has_day_rows else 1)
        for axis, stem, values in zip(axes, presence.stems, percentages, strict=True):
            image = axis.imshow(
                values.T[::-1] if has_day_rows else values,
                colormaps["YlGnBu"].with_extremes(bad=_NO_DATA_COLOUR),
                extent=(0, 24, day_count, 0) if has_day_rows else (start, start + day_count, 0, 24),
                vmin=0,
                vmax=100,
                **_IMAGE_STYLE,
            )
            if has_day_rows:
                labels = [f"{day:%d %b}" for day in dates.num2date(start + np.arange(day_count))]
                axis.set_yticks(np.arange(day_count) + 0.5, labels)
                axis.set(title=stem, xticks=range(0, 25, 3))
                axis.tick_params(labelbottom=axis is axes[-1])
            else:
                axis.set(title=stem, ylabel="Hour", yticks=[0, 12, 24])
        if has_day_rows:
            axes[-1].set_xlabel(f"Hour ({self._context.clock_name})")
        else:
            self._format_time_axes(axes, (start, start + day_count))
        add_colour_bar(axes, image, "Minutes present (%)")
        return figure

    def plot_pulses(self) -> Figure:
        """Draw each pulse's peak level and SEL. Of very many, draw the loudest of each group."""
        figure, axes = create_panels(2, 1.15)
        pulses = self._totals.pulses
        group_starts = np.arange(0, len(pulses), -(-len(pulses) // _MAX_PLOTTED_PULSES))
        times = pulses["time_s"][group_starts] / SECONDS_PER_DAY + self._epoch
        panels = (
            ("Zero-to-peak level", "peak_db", self._level_unit),
            ("Single-pulse SEL", "sel_db", self._exposure_unit),
        )
        for axis, (title, field, unit) in zip(axes, panels, strict=True):
            levels_db = np.maximum.reduceat(pulses[field], group_starts)
            axis.plot(times, levels_db, ".", color="#b97a00", markersize=4, rasterized=True)
            axis.set(title=title, ylabel=unit, ylim=(levels_db.min() - 3, levels_db.max() + 3))
            axis.grid(axis="y")
        self._format_time_axes(axes)
        return figure

    def plot_effort(self) -> Figure:
        """Draw the percentage of each column that has usable audio, by quality flag."""
        figure, [axis] = create_panels(1, 1.15)
        totals, overview = self._totals, self._overview
        durations_s = np.where(totals.quality_flag == QualityFlag.UNUSABLE, 60, totals.effort_s)
        flags = {
            QualityFlag.GOOD: "#4a7fa5",
            QualityFlag.COMPROMISED: "#e69f00",
            QualityFlag.UNUSABLE: "#c1272d",
        }
        layers = [
            overview.sum_by_column(totals.minutes, durations_s * (totals.quality_flag == flag))
            for flag in flags
        ]
        percentages = 100 * np.array(layers) / (60 * overview.column_minutes)
        labels = [flag.name.lower() for flag in flags]
        draw_stack(axis, self._edges, percentages, labels, list(flags.values()))
        axis.set(ylabel="Time (%)", ylim=(0, None))
        add_legend(axis)
        self._format_time_axes([axis])
        return figure

    def _draw_steps(self, axis: Axes, values: np.ndarray, **style: Any) -> None:
        axis.plot(np.repeat(self._edges, 2)[1:-1], np.repeat(values, 2), linewidth=1, **style)

    def _draw_fractions(self, axis: Axes, edges: np.ndarray, levels_db: np.ndarray) -> None:
        power = convert_to_power(levels_db)
        percentages = np.nan_to_num(100 * divide_where_positive(power[1:], power[0]))
        draw_stack(axis, edges, percentages, self._context.track_names, self._colours)
        axis.set(ylabel="Power (%)", ylim=(0, 100), xlim=edges[[0, -1]])

    def _format_time_axes(self, axes: Sequence[Axes], limits: Any = None) -> None:
        for axis in axes:
            locator = dates.AutoDateLocator(minticks=4, maxticks=10)
            axis.xaxis.set_major_locator(locator)
            axis.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, show_offset=False))
            axis.set_xlim(*(self._edges[[0, -1]] if limits is None else limits))
            axis.tick_params(labelbottom=axis is axes[-1])
        start = dates.num2date(self._edges[0])
        axes[-1].set_xlabel(f"Time ({self._context.clock_name}), from {start:%d %b %Y}")
