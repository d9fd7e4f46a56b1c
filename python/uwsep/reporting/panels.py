"""The style and layout that the page's figures share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.edgecolor": "#8a949e",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#e3e7eb",
    "legend.frameon": False,
    "axes.formatter.useoffset": False,
    "svg.fonttype": "none",
    "text.parse_math": False,
}
_WIDTH_INCHES = 10
# Fixed margins align the time axes of all figures, and are faster than a layout engine.
_LEFT_INCHES, _RIGHT_INCHES, _TOP_INCHES, _BOTTOM_INCHES, _GAP_INCHES = 0.95, 1.25, 0.28, 0.5, 0.34
_MAX_COLOUR_BAR_INCHES = 3.3


def create_panels(count: int, panel_inches: float) -> tuple[Figure, list[Axes]]:
    """Return a figure of `count` panels, one above another."""
    height = _TOP_INCHES + count * (panel_inches + _GAP_INCHES) - _GAP_INCHES + _BOTTOM_INCHES
    figure = Figure((_WIDTH_INCHES, height))
    margins = {
        "left": _LEFT_INCHES / _WIDTH_INCHES,
        "right": 1 - _RIGHT_INCHES / _WIDTH_INCHES,
        "top": 1 - _TOP_INCHES / height,
        "bottom": _BOTTOM_INCHES / height,
        "hspace": _GAP_INCHES / panel_inches,
    }
    return figure, list(figure.subplots(count, squeeze=False, gridspec_kw=margins)[:, 0])


def draw_stack(
    axis: Axes, edges: np.ndarray, layers: np.ndarray, labels: Sequence[str], colours: Sequence[str]
) -> None:
    """Stack `(layers, columns)`. Each area starts at 0 and covers the next, so no seams show."""
    for index, top in enumerate(np.cumsum(layers, axis=0)):
        area = axis.fill_between(edges, np.append(top, top[-1]), step="post", linewidth=0)
        area.set(color=colours[index], label=labels[index], zorder=1 - index / 100)


def add_legend(axis: Axes) -> None:
    """Put the legend in the right margin."""
    axis.legend(loc="upper left", bbox_to_anchor=(1.01, 1), borderaxespad=0, handlelength=1.1)


def add_colour_bar(axes: Sequence[Axes], image: Any, label: str) -> None:
    """Put one colour bar for all `axes` in the right margin."""
    top, figure = axes[0].get_position(), axes[0].figure
    height_inches = figure.bbox.height / figure.dpi
    bottom = max(axes[-1].get_position().y0, top.y1 - _MAX_COLOUR_BAR_INCHES / height_inches)
    bar_axis = figure.add_axes((top.x1 + 0.012, bottom, 0.014, top.y1 - bottom))
    figure.colorbar(image, bar_axis, label=label).outline.set_visible(False)


def format_frequency_axis(axis: Any) -> None:
    """Label an axis whose values are log₁₀ of the frequency in Hz."""
    format_hertz = ticker.EngFormatter("Hz")
    axis.set_major_locator(ticker.MultipleLocator(1))
    axis.set_major_formatter(lambda exponent, _: format_hertz(10**exponent))
