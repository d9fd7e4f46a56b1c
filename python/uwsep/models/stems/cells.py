"""The stem network's frequency axis: single STFT bins at low frequency, and wider cells above."""

import copy

import numpy as np

from uwsep.dsp.cell_filter import compute_cell_power
from uwsep.dsp.fft_sizes import find_nearest_fft_size, round_fft_size
from uwsep.dsp.spectra import pool_bins
from uwsep.dsp.transform import Transform

RELATIVE_POWER_FLOOR = 1e-8
"""Added to the power before the logarithm, relative to the mean cell power (−80 dB)."""


class FrequencyCells:
    """One cell per bin up to a corner frequency, then cells whose width grows with frequency.

    A frame has the same duration at every sample rate, so each bin keeps its frequency and no
    resampling is needed. Cells above a recording's Nyquist frequency are empty.

    Attributes:
        edges: `(cell_count + 1,)`, the first bin of each cell, followed by `bin_count`.
        cell_of_bin: `(bin_count,)`, the index of the cell that contains each bin.
        power_gains: `(cell_count,)`, which correct for bins that a moved edge adds or removes.
    """

    def __init__(self, cell_count: int, n_fft: int, sample_rate: float) -> None:
        self.cell_count, self.bin_count = cell_count, n_fft // 2 + 1
        self.frame_duration_s = n_fft / sample_rate
        # The corner bin c solves c + c ln(bin_count / c) = cell_count.
        candidates = np.arange(1, cell_count + 1)
        errors = np.abs(candidates * (1 + np.log(self.bin_count / candidates)) - cell_count)
        corner_bin = candidates[errors.argmin()]
        geometric_edges = np.geomspace(corner_bin, self.bin_count, cell_count - corner_bin + 1)
        self.edges = np.concatenate([np.arange(corner_bin), geometric_edges.round().astype(int)])
        self.cell_of_bin = np.repeat(np.arange(cell_count), np.diff(self.edges))
        self.power_gains = np.ones(cell_count, np.float32)

    def create_fast_transform(self, sample_rate: float) -> Transform:
        """Return the STFT with the fast FFT size nearest to `frame_duration_s` at `sample_rate`."""
        n_fft = round_fft_size(self.frame_duration_s * sample_rate)
        return Transform(n_fft, n_fft // 4)

    def adapt_to_sample_rate(self, sample_rate: float) -> tuple[FrequencyCells, Transform]:
        """Return these cells on the STFT that separates at `sample_rate`, and that STFT.

        The hop keeps its duration, so the frames have the same times at every rate. The FFT size is
        the nearest fast one, and the edges move to the bins nearest to their frequencies.
        """
        hop = max(round(self.frame_duration_s * sample_rate / 4), 1)
        transform = Transform(find_nearest_fft_size(4 * hop), hop)
        if transform.n_fft == 4 * hop:
            return self, transform
        cells = copy.copy(self)
        cells.frame_duration_s = transform.n_fft / sample_rate
        targets = (self.edges * cells.frame_duration_s / self.frame_duration_s).round().astype(int)
        edges, widths = [0], np.diff(self.edges)
        for target, width in zip(targets[1:].tolist(), widths.tolist(), strict=True):
            slack = min(width - 1, 1 + width // 8)  # A single bin stays a single bin.
            edges.append(min(max(target, edges[-1] + width - slack), edges[-1] + width + slack))
        cells.edges, cells.bin_count = np.array(edges), edges[-1]
        cells.cell_of_bin = np.repeat(np.arange(self.cell_count), np.diff(edges))
        cells.power_gains = (widths / np.diff(edges)).astype(np.float32)
        return cells, transform

    def compute_power(self, samples: np.ndarray, transform: Transform) -> np.ndarray:
        """Map `(channels, samples)` to `(channels, frames, cells)`."""
        power = compute_cell_power(samples, transform, self.edges)
        with np.errstate(over="ignore"):  # The caller checks the range.
            power *= self.power_gains
        return power

    def pool_bins(self, values: np.ndarray) -> np.ndarray:
        """Sum `(..., bins)` into `(..., cells)`. `values` may have fewer than `bin_count` bins."""
        return pool_bins(values, self.edges)
