"""Multi-input, multi-output FIR filters, estimated by least squares."""

from typing import Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.fft import irfft, rfft

from uwsep.dsp.fft_sizes import round_up_fft_size
from uwsep.models.waveform.network import WaveformNetwork, WaveformSettings

# Diagonal loading: relative to the mean of the diagonal, and absolute for silent signals.
_RELATIVE_RIDGE = 1e-7
_MIN_RIDGE = 1e-100
_MAX_UNKNOWNS = 4096


class FilterSettings(WaveformSettings):
    """The `[network]` table of a `least-squares` recipe."""

    taps: int = Field(default=41, ge=1)
    """The filter's length, centred on the sample that it estimates. 1 gives a matrix."""

    @model_validator(mode="after")
    def _check_taps(self) -> Self:
        if self.taps % 2 == 0:
            raise ValueError(f"taps must be odd, so that the filter has a centre, not {self.taps}")
        if self.taps * self.channels > _MAX_UNKNOWNS:
            raise ValueError(
                f"{self.taps:,} taps on {self.channels} channels are above the limit of "
                f"{_MAX_UNKNOWNS:,} in total: lower taps"
            )
        return self


class FilterNetwork(WaveformNetwork):
    """A FIR filter from each channel to each source. The signal is zero outside its samples."""

    Settings = FilterSettings

    def __init__(self, settings: FilterSettings) -> None:
        super().__init__(settings)
        self.taps = nn.Parameter(torch.zeros(len(settings.names), settings.channels, settings.taps))

    @property
    def margin(self) -> int:
        return self.settings.taps

    def forward(self, mixture: Tensor) -> Tensor:
        return apply_filter(self._pad_mixture(mixture), self.taps)

    def fit(self, mixtures: Tensor, sources: Tensor) -> None:
        """Set the filter that minimises the squared error on these examples."""
        super().fit(mixtures, sources)
        self.taps.data = solve_filter(self._pad_mixture(mixtures), sources)

    def _pad_mixture(self, mixture: Tensor) -> Tensor:
        return nn.functional.pad(mixture, (self.settings.taps // 2,) * 2)


def apply_filter(signals: Tensor, taps: Tensor) -> Tensor:
    """Return y[o, t] = Σ taps[o, i, k] signals[i, t + k], wherever the filter fits in the signal.

    Args:
        signals: `(batch, inputs, samples)`.
        taps: `(outputs, inputs, length)`.
    """
    sample_count = signals.shape[-1]
    n_fft = round_up_fft_size(sample_count)
    spectra = torch.einsum("bif,oif->bof", rfft(signals, n_fft), rfft(taps, n_fft).conj())
    return irfft(spectra, n_fft)[..., : sample_count - taps.shape[-1] + 1]


def solve_filter(signals: Tensor, targets: Tensor) -> Tensor:
    """Return the taps that minimise the squared error between `apply_filter` and `targets`.

    The filter's length is 1 plus the difference in length between `signals` and `targets`.

    Examples:
        >>> signals = torch.randn(1, 1, 100)
        >>> solve_filter(signals, signals.diff() * 2).round()
        tensor([[[-2.,  2.]]])
    """
    length = signals.shape[-1] - targets.shape[-1] + 1
    gram = compute_window_gram(signals, length).flatten(0, 1).flatten(1)
    solution = solve_normal_equations(gram, _compute_correlations(targets, signals).flatten(1).T)
    return solution.T.unflatten(1, (-1, length)).contiguous()


def solve_normal_equations(gram: Tensor, cross_correlation: Tensor) -> Tensor:
    """Solve the normal equations, with ridge regularisation for linearly dependent signals."""
    regularised = gram.clone()
    regularised.diagonal().add_(_RELATIVE_RIDGE * gram.diagonal().mean() + _MIN_RIDGE)
    return torch.linalg.solve(regularised, cross_correlation).float()


def compute_window_gram(signals: Tensor, length: int) -> Tensor:
    """Return G[a, i, b, j] = Σ x[a, t + i] x[b, t + j], over each example's windows of `length`.

    Along a diagonal, each sum adds one term and drops one, so the windows are never materialised.
    """
    signals = signals.double()
    channel_count, window_count = signals.shape[1], signals.shape[2] - length + 1
    first_row = _compute_correlations(signals[..., :window_count], signals)
    added, dropped = signals[..., window_count:], signals[..., : length - 1]
    gram = signals.new_empty(channel_count, length, channel_count, length)
    gram[:, 0], gram[..., 0] = first_row, first_row.permute(1, 2, 0)
    gram[:, 1:, :, 1:] = torch.einsum("eai,ebj->aibj", added, added)
    gram[:, 1:, :, 1:] -= torch.einsum("eai,ebj->aibj", dropped, dropped)
    for lag in range(1, length):
        gram[:, lag, :, 1:] += gram[:, lag - 1, :, :-1]
    return gram


def _compute_correlations(shorter: Tensor, longer: Tensor) -> Tensor:
    """Return C[a, b, k] = Σ shorter[a, t] longer[b, t + k], summed over the examples."""
    n_fft = longer.shape[-1]
    spectra = rfft(shorter.double(), n_fft).conj(), rfft(longer.double())
    correlations = irfft(torch.einsum("eaf,ebf->abf", *spectra), n_fft)
    return correlations[..., : n_fft - shorter.shape[-1] + 1]
