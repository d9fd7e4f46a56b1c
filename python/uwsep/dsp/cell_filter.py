"""STFT analysis and masking on cells, each a range of bins, without storing a spectrum."""

from dataclasses import dataclass

import numpy as np

from uwsep._core import native
from uwsep.dsp.transform import Transform
from uwsep.dsp.windows import get_window_samples


def compute_cell_power(samples: np.ndarray, transform: Transform, edges: np.ndarray) -> np.ndarray:
    """Return `(channels, frames, cells)` between the bin indices `edges`, and 0 above Nyquist."""
    shape = len(samples), transform.count_frames(samples.shape[-1]), len(edges) - 1
    power = np.empty(shape, samples.dtype)
    window = get_window_samples(transform.window, transform.n_fft, samples.dtype)
    edges = np.minimum(edges, transform.n_fft // 2 + 1, dtype=np.int64)
    native.cell_power(samples, window, transform.hop, edges, power)
    return power


@dataclass(frozen=True)
class CellMasks:
    """Masks with one value for each cell. The first and last cells extend to cover every bin."""

    transform: Transform
    values: np.ndarray
    """`(sources, frames, cells)` in float32, with every frame of the signal."""
    edges: np.ndarray
    """The first bin of each cell. Further entries are ignored."""
    gains: np.ndarray
    """`(bins,)`, which multiply every mask."""

    def filter_samples(self, samples: np.ndarray, start: int, stop: int) -> np.ndarray:
        """Return `(sources, channels, stop - start)` of the masked `(channels, samples)`."""
        n_fft, hop = self.transform.n_fft, self.transform.hop
        first_frame = max((start - n_fft // 2) // hop, 0)
        tracks = np.empty((len(self.values), len(samples), stop - first_frame * hop), samples.dtype)
        native.apply_cell_masks(
            samples,
            get_window_samples(self.transform.window, n_fft, samples.dtype),
            hop,
            self._compute_covering_edges(),
            self.gains.astype(samples.dtype, copy=False),
            np.ascontiguousarray(self.values),
            first_frame,
            tracks,
        )
        return tracks[..., start - first_frame * hop :]

    def expand_to_bins(self) -> np.ndarray:
        """Return `(sources, bins, frames)`."""
        return (self.values.repeat(np.diff(self._compute_covering_edges()), -1) * self.gains).mT

    def _compute_covering_edges(self) -> np.ndarray:
        inner_edges = np.minimum(self.edges[1 : self.values.shape[-1]], len(self.gains))
        return np.concatenate([[0], inner_edges, [len(self.gains)]], dtype=np.int64)
