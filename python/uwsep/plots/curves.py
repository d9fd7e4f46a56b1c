"""The curves of a training run."""

from collections.abc import Mapping, Sequence
from pathlib import Path

lazy from matplotlib.figure import Figure

from uwsep.support.atomic import write_atomically

NON_CURVE_COLUMNS = ("step", "minutes", "learning_rate", "data_share")


def plot_curves(log: Sequence[Mapping[str, float | None]], path: Path) -> None:
    """Plot the losses and the validation scores in the rows of a training log, as a PNG."""
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    loss_axes, score_axes = figure.subplots(1, 2, sharex=True)
    for column in dict.fromkeys(column for row in log for column in row):
        if column in NON_CURVE_COLUMNS:
            continue
        points = [(row["step"], row[column]) for row in log if row.get(column) is not None]
        name = column.removeprefix("validation_")
        axes, style = (loss_axes, "-") if name == column else (score_axes, "o-")
        label = name.replace("$", r"\$")  # Disable mathtext in stem names.
        axes.plot(*zip(*points, strict=True), style, label=label, linewidth=1.2, markersize=3)
    for axes, title in ((loss_axes, "Training loss"), (score_axes, "Validation")):
        axes.set(title=title, xlabel="Step")
        axes.grid(alpha=0.3)
        if axes.lines:
            axes.legend(fontsize="small")
    with write_atomically(path) as partial_path:
        figure.savefig(partial_path, format="png", dpi=100)
