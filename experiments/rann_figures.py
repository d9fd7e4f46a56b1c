"""The figures of `rann.py`."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from uwsep.datasets.dataset import Dataset

PLOTTED_SAMPLES = slice(200, 320)


def plot_spectra(dataset: Dataset, path: Path) -> None:
    """Figures 3 and 4: the mean spectrum of each source and each mixture."""
    window = np.hanning(dataset.samples)
    frequencies_hz = np.fft.rfftfreq(dataset.samples, 1 / dataset.sample_rate)
    figure = Figure(figsize=(8, 2.7), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, key, label in zip(panels, ("sources", "mixture"), ("Source", "Mixture"), strict=True):
        spectra = np.fft.rfft(np.stack([example[key] for example in dataset]) * window)
        density = np.square(np.abs(spectra)).mean(0) * 2 / (dataset.sample_rate * window @ window)
        for index, levels_db in enumerate(10 * np.log10(density) + 120, 1):
            axes.plot(frequencies_hz, levels_db, linewidth=0.9, label=f"{label} {index}")
        axes.set(xlabel="Hz", xlim=(0, frequencies_hz[-1]), ylim=(85, 155))
        axes.legend(fontsize="small")
    panels[0].set_ylabel("dB re 1 µPa²/Hz")
    figure.savefig(path, dpi=90)


def plot_waveforms(
    sources: np.ndarray, estimates: Mapping[str, np.ndarray], sample_rate: float, path: Path
) -> None:
    """Figures 5 and 6: a segment of each source, overlaid with the estimate of each model."""
    times_ms = 1000 * np.arange(sources.shape[1])[PLOTTED_SAMPLES] / sample_rate
    figure = Figure(figsize=(8, 3.8), layout="constrained")
    for index, axes in enumerate(figure.subplots(len(sources), sharex=True)):
        axes.plot(times_ms, sources[index, PLOTTED_SAMPLES], "0.75", linewidth=4, label="Original")
        for name, estimate in estimates.items():
            axes.plot(times_ms, estimate[index, PLOTTED_SAMPLES], linewidth=1, label=name)
        axes.set(ylabel=f"Source {index + 1}, Pa", xlim=times_ms[[0, -1]])
    axes.set_xlabel("Milliseconds")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper", fontsize="small")
    figure.savefig(path, dpi=90)
