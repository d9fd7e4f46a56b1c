"""The bearing-time plot of an array recording."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from uwsep.plots.axes import select_time_unit


def plot_bearings(details: Mapping[str, Any], names: Sequence[str]) -> Figure:
    """Plot the level by bearing and time, overlaid with each source's trajectory.

    Args:
        details: `result.details` of `beamform` with positions.
        names: `result.names`.
    """
    bearing_track = details["bearing_track"]
    times, levels, bearing_step = (
        np.array(bearing_track["times"]),
        bearing_track["levels"],
        bearing_track["bearing_step"],
    )
    duration_s = times[-1] + times[0]
    unit, seconds_per_unit = select_time_unit(duration_s)
    figure = Figure(figsize=(9, 4.5), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(
        np.transpose(levels),
        cmap="Greys",
        vmin=-20,
        vmax=0,
        origin="lower",
        aspect="auto",
        interpolation="nearest",
        extent=(0, duration_s / seconds_per_unit, -bearing_step / 2, 360 - bearing_step / 2),
    )
    for name, bearings in zip(names, bearing_track["bearings"], strict=True):
        axes.plot(
            times / seconds_per_unit, np.array(bearings, float), "o", markersize=3, label=name
        )
    axes.set(xlabel=f"Time ({unit})", ylabel="Bearing (° clockwise from +y)")
    axes.set(ylim=(-bearing_step / 2, 360), yticks=range(0, 361, 45))
    figure.colorbar(image, ax=axes, label="Evidence for a far source (dB)")
    figure.legend(loc="outside upper center", ncols=min(len(names), 6), frameon=False)
    return figure
