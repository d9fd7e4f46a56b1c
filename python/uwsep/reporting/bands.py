"""Hybrid millidecade bands (Martin et al. 2021), and the levels that are sums over them."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy import sparse

from uwsep.analysis.levels import format_band_name
from uwsep.dsp.spectra import compute_overlap_fractions
from uwsep.reporting.weightings import HEARING_GROUPS, compute_weighting_gains

BROADBAND_LOW_HZ = 10**0.95
"""The lower edge of the 10 Hz decidecade band."""
SUM_METRICS = ("broadband", *(f"weighted_{name}" for name in HEARING_GROUPS))
"""The levels that span the whole band. They precede the decidecade bands in every table."""
MSFD_METRICS = {"63 Hz": "band_63.1_hz", "125 Hz": "band_126_hz"}
"""The bands of the EU's Marine Strategy Framework Directive, by nominal frequency."""

_LINEAR_BAND_COUNT = 435  # centred on 0 to 434 Hz
_FIRST_MILLIDECADE = 2638
_PLOT_BANDS_PER_DECADE = 50


@dataclass(frozen=True)
class Bands:
    """The hybrid millidecade bands that end at or below the Nyquist frequency of `sample_rate`.

    The bands of a lower sample rate are a prefix of these.
    """

    sample_rate: int

    @cached_property
    def edges_hz(self) -> np.ndarray:
        """The edges, from -0.5 Hz."""
        logarithmic_edges = 10 ** (np.arange(_FIRST_MILLIDECADE, 7000) / 1000)
        edges = np.concatenate([np.arange(_LINEAR_BAND_COUNT) - 0.5, logarithmic_edges])
        return edges[edges <= self.sample_rate / 2]

    @cached_property
    def centres_hz(self) -> np.ndarray:
        """Whole hertz up to 434 Hz, and then the geometric mean of each band's edges."""
        centres = self.edges_hz[:-1] * 10**0.0005
        centres[:_LINEAR_BAND_COUNT] = np.arange(min(_LINEAR_BAND_COUNT, len(centres)))
        return centres

    @cached_property
    def bin_weights(self) -> sparse.csr_array:
        """`(bins, bands)`: maps a one-sided density in 1 Hz bins to each band's mean density."""
        bin_edges_hz = np.arange(self.sample_rate // 2 + 2) - 0.5
        return _compute_mean_weights(bin_edges_hz, self.edges_hz)

    @cached_property
    def decidecade_edges_hz(self) -> np.ndarray:
        """The edges of the complete decidecade bands, from the 10 Hz band."""
        edges = 10 ** (np.arange(950, 7000, 100) / 1000)
        return edges[edges <= self.edges_hz[-1]]

    @cached_property
    def metric_names(self) -> list[str]:
        """`SUM_METRICS`, then a name for each decidecade band, as in a separation's levels."""
        centres_hz = self.decidecade_edges_hz[:-1] * 10**0.05
        return [*SUM_METRICS, *map(format_band_name, centres_hz)]

    @cached_property
    def metric_weights(self) -> sparse.csr_array:
        """`(bands, metrics)`: maps densities to the power of each of `metric_names`."""
        broadband_edges_hz = np.array([BROADBAND_LOW_HZ, self.edges_hz[-1]])
        broadband = compute_overlap_fractions(self.edges_hz, broadband_edges_hz).toarray()
        decidecades = compute_overlap_fractions(self.edges_hz, self.decidecade_edges_hz).toarray()
        weighted = broadband * compute_weighting_gains(self.centres_hz)
        fractions = np.hstack([broadband, weighted, decidecades])
        return sparse.csr_array((fractions * np.diff(self.edges_hz)[:, None]).astype(np.float32))

    @cached_property
    def plot_edges_hz(self) -> np.ndarray:
        """The edges of the coarser, logarithmic bands of the long-term spectrograms."""
        edges = 10 ** (np.arange(950, 7000, 1000 // _PLOT_BANDS_PER_DECADE) / 1000)
        return edges[edges <= self.edges_hz[-1]]

    @cached_property
    def plot_weights(self) -> sparse.csr_array:
        """`(bands, plot bands)`: maps densities to the mean density of each plot band."""
        return _compute_mean_weights(self.edges_hz, self.plot_edges_hz)


@lru_cache(maxsize=16)
def get_bands(sample_rate: int) -> Bands:
    """Return a shared `Bands`, whose matrices are computed once."""
    return Bands(sample_rate)


def _compute_mean_weights(bin_edges_hz: np.ndarray, band_edges_hz: np.ndarray) -> sparse.csr_array:
    return compute_overlap_fractions(band_edges_hz, bin_edges_hz).T.tocsr().astype(np.float32)
