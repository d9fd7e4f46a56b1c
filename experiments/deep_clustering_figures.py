"""The figures of `deep_clustering.py`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import uwsep
from uwsep.evaluation.model_scores import ModelScores

MAGNITUDE_FLOOR = 1e-9


def plot_noise_curves(
    snrs_db: Sequence[float], curves: Mapping[str, Sequence[ModelScores]], path: Path
) -> None:
    """Figure 12: mean ξ against the signal-to-noise ratio, with 95% intervals."""
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, points in curves.items():
        (line,) = axes.plot(
            snrs_db, [scores.mean("similarity") for scores in points], "o-", label=name
        )
        lower, upper = np.transpose([scores.interval("similarity") for scores in points])
        axes.fill_between(snrs_db, lower, upper, color=line.get_color(), alpha=0.12, linewidth=0)
    axes.set(xlabel="Signal-to-noise ratio, dB", ylabel="Mean similarity ξ", xticks=snrs_db)
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper", fontsize="small")
    figure.savefig(path, dpi=90)


def plot_spectrograms(
    panels: Sequence[Sequence[tuple[str, np.ndarray]]], sample_rate: float, path: Path
) -> None:
    """Figure 13: rows of titled signals, on one scale."""
    n_fft = 4096
    signals = np.array([[audio for _, audio in row] for row in panels])
    levels_db = 20 * np.log10(
        np.abs(uwsep.stft(signals, n_fft, n_fft))[..., 1:, :] + MAGNITUDE_FLOOR
    )
    levels_db -= np.quantile(levels_db[0], 0.9998)
    frequencies_hz = np.arange(1, n_fft // 2 + 1) * sample_rate / n_fft
    times_s = np.arange(levels_db.shape[-1]) * n_fft / sample_rate
    figure = Figure(figsize=(9, 5.6), layout="constrained")
    grid = figure.subplots(*signals.shape[:2], sharex=True, sharey=True)
    for (row, column), axes in np.ndenumerate(grid):
        mesh = axes.pcolormesh(
            times_s, frequencies_hz, levels_db[row, column], vmin=-50, vmax=0, cmap="magma"
        )
        axes.set_yscale("log")
        axes.set_title(panels[row][column][0], fontsize="medium")
    figure.supxlabel("Seconds", fontsize="medium")
    figure.supylabel("Hz", fontsize="medium")
    figure.colorbar(mesh, ax=grid, label="dB", pad=0.01, aspect=35)
    figure.savefig(path, dpi=75)
