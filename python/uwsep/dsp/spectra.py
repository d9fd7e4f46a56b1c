"""Power spectra: sums over channels and bands, and spectra of a stream."""

from functools import lru_cache

import numpy as np
lazy from scipy import sparse

from uwsep._core import native

_DC_BIN_COUNT = 16  # beyond which the spectrum of `StreamingSpectrum`'s window is below 1e-15


def sum_channel_power(spectrum: np.ndarray) -> np.ndarray:
    """Sum the squared magnitudes over the first axis. The last axis must be contiguous."""
    interleaved = spectrum.view(spectrum.real.dtype)
    squares = np.einsum("c...,c...->...", interleaved, interleaved)
    return squares[..., ::2] + squares[..., 1::2]


class StreamingSpectrum:
    """Computes one spectrum for each `hop` samples of a stream, centred on those samples.

    The squared windows sum to 1 and the ends are mirrored, so every sample has equal weight, and
    the squared magnitudes of a frame sum to its mean square, excluding its DC offset.
    """

    def __init__(self, hop: int, sample_rate: float) -> None:
        self.hop = hop
        self.frequencies = np.fft.rfftfreq(2 * hop, 1 / sample_rate)
        hann_window = np.sin(np.pi * (np.arange(2 * hop) + 0.5) / (2 * hop)) ** 2
        self._window = np.sin(np.pi / 2 * hann_window) / hop
        self._dc_spectrum = np.fft.rfft(self._window / self._window.sum())[:_DC_BIN_COUNT]
        self._buffer: np.ndarray | None = None
        self._has_started = False

    def push_samples(self, samples: np.ndarray, *, is_last: bool) -> np.ndarray:
        """Append `(..., samples)`, and return the newly complete frames, `(..., frames, bins)`."""
        hop = self.hop
        buffer = samples if self._buffer is None else np.concatenate([self._buffer, samples], -1)
        batch_shape, length = buffer.shape[:-1], buffer.shape[-1]
        left_padding = hop // 2 if not self._has_started and (is_last or length >= hop) else 0
        right_padding = (hop // 2 - left_padding - length) % hop + hop - hop // 2 if is_last else 0
        if left_padding or right_padding:
            padding = [(0, 0)] * len(batch_shape) + [(left_padding, right_padding)]
            buffer = np.pad(buffer, padding, "symmetric")
        self._has_started |= bool(left_padding) or hop == 1
        frame_count = max(buffer.shape[-1] // hop - 1, 0)
        self._buffer = buffer[..., frame_count * hop :]
        if frame_count == 0:
            return np.empty((*batch_shape, 0, hop + 1), np.result_type(buffer, 1j))
        rows = buffer.reshape(-1, buffer.shape[-1])
        spectra = np.empty((len(rows), 1 + frame_count, hop + 1), np.result_type(buffer, 1j))
        native.stft(rows, self._window.astype(buffer.dtype), hop, spectra)
        # The kernel centres its first frame on the first sample, so that frame is incomplete.
        spectra = spectra.reshape(*batch_shape, *spectra.shape[1:])[..., 1:, :]
        spectra[..., :_DC_BIN_COUNT] -= spectra[..., :1] * self._dc_spectrum
        spectra[..., -1] *= 0.5**0.5  # the Nyquist bin has no negative-frequency counterpart
        return spectra

    def compute_band_weights(self, edges: np.ndarray) -> sparse.csr_array:
        """Return `(bins, bands)`: the fraction of each bin between consecutive `edges`, in Hz."""
        lower_hz = np.maximum(self.frequencies - self.frequencies[1] / 2, 0)
        return compute_overlap_fractions(np.append(lower_hz, self.frequencies[-1]), edges)


def compute_overlap_fractions(bin_edges: np.ndarray, band_edges: np.ndarray) -> sparse.csr_array:
    """Return `(bins, bands)`: the fraction of each bin's width that lies in each band."""
    boundaries = np.union1d(bin_edges, band_edges)
    boundaries = boundaries[
        (boundaries >= max(band_edges[0], bin_edges[0]))
        & (boundaries <= min(band_edges[-1], bin_edges[-1]))
    ]
    bins, bands = (
        np.searchsorted(edges, boundaries[:-1], "right") - 1 for edges in (bin_edges, band_edges)
    )
    fractions = np.diff(boundaries) / np.diff(bin_edges)[bins]
    return sparse.csr_array((fractions, (bins, bands)), (len(bin_edges) - 1, len(band_edges) - 1))


def pool_bins(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Sum `(..., bins)` between consecutive bin indices `edges`. Bands past the last bin are 0."""
    bin_count = values.shape[-1]
    if len(edges) == edges[-1] + 1 == bin_count + 1:
        return values
    return sum_bands(values, _build_pooling_matrix(edges.astype(np.intp).tobytes(), bin_count))


@lru_cache(maxsize=32)
def _build_pooling_matrix(edges: bytes, bin_count: int) -> sparse.sparray:
    starts = np.minimum(np.frombuffer(edges, np.intp), bin_count)
    ones = np.ones(starts[-1], np.float32)
    return sparse.csr_array((ones, np.arange(len(ones)), starts), (len(starts) - 1, bin_count)).T


def sum_bands(values: np.ndarray, weights: sparse.sparray) -> np.ndarray:
    """Map `(..., bins)` to `(..., bands)` through `weights` of shape `(bins, bands)`."""
    return (values.reshape(-1, values.shape[-1]) @ weights).reshape(
        *values.shape[:-1], weights.shape[1]
    )
