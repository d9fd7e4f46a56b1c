"""Spectrograms of several tracks on one colour scale, in constant memory."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator

from uwsep.audio.calibration_curves import CalibrationCurve
from uwsep.dsp.decibels import power_to_db
from uwsep.dsp.fft_sizes import round_fft_size
from uwsep.dsp.spectra import StreamingSpectrum, sum_bands
from uwsep.plots.axes import select_time_unit

_MAX_COLUMN_COUNT, _ROW_COUNT = 900, 180
_MAX_RANGE_DB = 70
_DENSITY_FLOOR = 1e-30  # full scale² per hertz


class SpectrogramAccumulator:
    """Accumulates the mean power spectral density in each pixel, one chunk at a time."""

    def __init__(self, names: Sequence[str], frame_count: int, sample_rate: float) -> None:
        self._names, self._duration_s = names, frame_count / sample_rate
        hop = round_fft_size(
            np.clip(self._duration_s / 400, min(self._duration_s / 100, 0.032), 0.128) * sample_rate
        )
        self._spectrum = StreamingSpectrum(hop, sample_rate)
        self._hop_count, self._processed_hop_count = -(-frame_count // hop), 0
        min_frequency_hz = min(max(self._spectrum.frequencies[1], 10), sample_rate / 8)
        self._edges = np.geomspace(min_frequency_hz, sample_rate / 2, _ROW_COUNT + 1)
        self._weights = self._spectrum.compute_band_weights(self._edges).astype(np.float32)
        self._power_sums = np.zeros(
            (min(self._hop_count, _MAX_COLUMN_COUNT), len(names), _ROW_COUNT)
        )
        self._hops_per_column = np.zeros(len(self._power_sums))

    def add_samples(self, tracks: np.ndarray, *, is_last: bool) -> None:
        """Append the next `(tracks, samples)`."""
        spectra = self._spectrum.push_samples(tracks, is_last=is_last)
        power = sum_bands(np.abs(spectra) ** 2, self._weights)
        hop_indices = self._processed_hop_count + np.arange(power.shape[1])
        columns = hop_indices * len(self._power_sums) // self._hop_count
        np.add.at(self._power_sums, columns, power.transpose(1, 0, 2))
        np.add.at(self._hops_per_column, columns, 1)
        self._processed_hop_count += power.shape[1]

    def create_figure(
        self,
        title: str = "",
        start_s: float = 0.0,
        full_scale_db: float | None = None,
        curve: CalibrationCurve | None = None,
    ) -> Figure:
        """Plot a panel for each track. The first track sets the colour scale."""
        density = self._power_sums / self._hops_per_column[:, None, None] / np.diff(self._edges)
        levels_db = power_to_db(density, _DENSITY_FLOOR).transpose(1, 2, 0) + (full_scale_db or 0)
        if curve:
            levels_db += curve.get_offsets_db((self._edges[1:] + self._edges[:-1]) / 2)[:, None]
        max_db = float(np.quantile(levels_db[0], 0.9995))
        min_db = np.clip(np.quantile(levels_db[0], 0.03) - 10, max_db - _MAX_RANGE_DB, max_db - 30)
        unit, seconds_per_unit = select_time_unit(start_s + self._duration_s)
        times = (
            start_s + np.linspace(0, self._duration_s, len(self._power_sums) + 1)
        ) / seconds_per_unit

        figure = Figure((10, 0.9 + 1.35 * len(self._names)), layout="constrained")
        axes = figure.subplots(len(self._names), sharex=True, sharey=True, squeeze=False)[:, 0]
        for axis, name, level in zip(axes, self._names, levels_db, strict=True):
            mesh = axis.pcolormesh(
                times, self._edges, level, vmin=min_db, vmax=max_db, cmap="magma"
            )
            label_style = {"facecolor": "black", "alpha": 0.55, "linewidth": 0, "pad": 2}
            axis.text(
                0.008,
                0.93,
                name,
                color="white",
                va="top",
                bbox=label_style,
                parse_math=False,
                transform=axis.transAxes,
            )
        axes[-1].set(yscale="log", xlabel=f"Time ({unit})")
        axes[-1].yaxis.set_major_formatter(FuncFormatter(_format_frequency))
        axes[-1].minorticks_off()
        if self._edges[-1] < 100 * self._edges[0]:
            axes[-1].yaxis.set_major_locator(LogLocator(subs=(1, 3)))
        figure.supylabel("Frequency (Hz)", fontsize="medium")
        reference = "full scale" if full_scale_db is None and not curve else "1 µPa²"
        figure.colorbar(mesh, ax=axes, label=f"dB re {reference} / Hz", aspect=45, pad=0.01)
        if title:
            figure.suptitle(title, parse_math=False)
        return figure


def plot_tracks(tracks: Mapping[str, np.ndarray], sample_rate: float, title: str = "") -> Figure:
    """Plot the first channel of each of `tracks`."""
    signals = [np.atleast_2d(track)[0] for track in tracks.values()]
    length, chunk_length = len(signals[0]), 1 << 20
    accumulator = SpectrogramAccumulator(list(tracks), length, sample_rate)
    for start in range(0, length, chunk_length):
        accumulator.add_samples(
            np.stack([signal[start : start + chunk_length] for signal in signals]),
            is_last=start + chunk_length >= length,
        )
    return accumulator.create_figure(title)


def _format_frequency(frequency_hz: float, _position: int) -> str:
    return f"{frequency_hz / 1000:g}k" if frequency_hz >= 1000 else f"{frequency_hz:g}"
