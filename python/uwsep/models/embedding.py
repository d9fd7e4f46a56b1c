"""The embedding networks of Chen et al. 2022 (doi:10.3390/s22155598), section 3."""

import operator
from functools import partial
from typing import Literal, Protocol, Self, runtime_checkable

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from uwsep.dsp.decibels import power_to_db
from uwsep.dsp.spectra import pool_bins
from uwsep.dsp.transform import Transform
from uwsep.dsp.windows import get_window_samples
from uwsep.models.dual_path import PATCH_BANDS, DualPathLayers
from uwsep.models.network import Network, NetworkSettings

POWER_FLOOR = 1e-10
"""The floor added to the network's input power, relative to the mean power: −100 dB."""
LEARNED_WEIGHT_EXPONENT = 0.9
"""A band's learned weight is its power to this exponent, times its embedding's squared length."""
_BISECTION_STEPS = 60


@runtime_checkable
class Embedder(Protocol):
    """The interface that `method="deep-clustering"` requires of a network."""

    @property
    def sample_rate(self) -> float:
        """The sample rate of the network's input, in Hz."""

    @property
    def transform(self) -> Transform:
        """The STFT whose bins are embedded."""

    @property
    def context_frames(self) -> int:
        """The length of the training segments, in frames."""

    @property
    def band_edges(self) -> np.ndarray:
        """Each band's first bin, then the number of bins. A band's bins share one embedding."""

    @property
    def has_learned_weights(self) -> bool:
        """Whether the embeddings' lengths matter, as `compute_learned_weights` describes."""

    def embed(self, power: Tensor, frames: Tensor) -> Tensor:
        """Return `(batch, len(frames), bands, dimensions)`, whose directions identify the sources.

        Args:
            power: |STFT|², `(batch, all frames, bins)`, with a mean of 1 over the recording.
            frames: The indices of the frames to embed. The others are only context.
        """


class EmbeddingSettings(NetworkSettings):
    """The `[network]` table of a deep-clustering recipe. The defaults are the paper's."""

    sample_rate: float = Field(default=44_100, gt=0, le=10e6)
    n_fft: int = Field(default=1411, ge=16, le=16_384)
    hop: int = Field(default=353, ge=1)
    bands: int | None = Field(default=None, ge=2)
    """The number of bands, wider at high frequencies, to pool bins into. None disables pooling."""
    context_frames: int = Field(default=100, ge=4, le=10_000)
    cell: Literal["rnn", "lstm", "bi-lstm"] = "bi-lstm"
    layers: int = Field(default=2, ge=1, le=16)
    hidden: int = Field(default=600, ge=1, le=4096)
    dimensions: int = Field(default=100, ge=2, le=256)
    input_dropout: float = Field(default=0.2, ge=0, lt=1)
    hidden_dropout: float = Field(default=0.5, ge=0, lt=1)
    # These are stored only if set, so that the hash of a model without them stays the same.
    dual_path: bool = Field(default=False, exclude_if=operator.not_)
    """Whether each layer runs across frequency and then over time, instead of on whole spectra."""
    learned_weights: bool = Field(default=False, exclude_if=operator.not_)
    """Whether each embedding's length is trained to give its band's weight in K-means."""

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if 2 * self.hop > self.n_fft:
            raise ValueError(f"hop={self.hop} must be at most half of n_fft={self.n_fft}")
        if self.bands and self.bands > self.n_fft // 2 + 1:
            raise ValueError(f"bands={self.bands} exceeds the {self.n_fft // 2 + 1} bins of n_fft")
        if self.dual_path and (not self.bands or self.bands % PATCH_BANDS):
            raise ValueError(
                f"with dual_path, bands must be a multiple of {PATCH_BANDS}, not {self.bands}"
            )
        return self

    def create_transform(self) -> Transform:
        """Return the STFT, whose window is the square root of Hann's."""
        return Transform(self.n_fft, self.hop, "sqrt-hann")

    def compute_band_edges(self) -> np.ndarray:
        """Return the edges of bands whose widths grow geometrically from one bin."""
        bin_count = self.n_fft // 2 + 1
        band_indices = np.arange(self.bands or bin_count)
        # Bisect for the growth rate at which the widths sum to `bin_count`.
        lower, upper = 0.0, np.log(bin_count) / (len(band_indices) - 1)
        for _ in range(_BISECTION_STEPS):
            growth_rate = (lower + upper) / 2
            if np.exp(growth_rate * band_indices).sum() < bin_count:
                lower = growth_rate
            else:
                upper = growth_rate
        return np.rint(np.cumsum([0, *np.exp(lower * band_indices)])).astype(np.int64)


class EmbeddingNetwork(Network):
    """Recurrent layers over the log spectrum, then a dense layer with ReLU (equations 19, 29).

    With `dual_path`, `DualPathLayers` replaces both.
    """

    Settings = EmbeddingSettings
    method = "deep-clustering"
    settings: EmbeddingSettings
    mean_db: Tensor

    def __init__(self, settings: EmbeddingSettings) -> None:
        super().__init__(settings)
        self.transform = settings.create_transform()
        self.band_edges = settings.compute_band_edges()
        self.context_frames = settings.context_frames
        self.has_learned_weights = settings.learned_weights
        band_count = len(self.band_edges) - 1
        self.register_buffer("mean_db", torch.zeros(band_count))
        self.scaling = {"deviation_db": 1.0}
        is_bidirectional = settings.cell == "bi-lstm"
        self.input_dropout = nn.Dropout(settings.input_dropout)
        create_recurrent = partial(
            nn.RNN if settings.cell == "rnn" else nn.LSTM,
            hidden_size=settings.hidden,
            batch_first=True,
            bidirectional=is_bidirectional,
        )
        if settings.dual_path:
            self.dual_path = DualPathLayers(
                partial(create_recurrent, settings.hidden),
                settings.hidden,
                settings.layers,
                band_count,
                settings.dimensions,
            )
            return
        self.recurrent = create_recurrent(
            band_count,
            num_layers=settings.layers,
            dropout=settings.hidden_dropout if settings.layers > 1 else 0,
        )
        self.hidden_dropout = nn.Dropout(settings.hidden_dropout)
        self.dense = nn.Linear(
            settings.hidden * (1 + is_bidirectional), band_count * settings.dimensions
        )
        nn.init.constant_(self.dense.bias, 0.1)  # Keeps every ReLU active at initialisation.

    def fit_scaling(self, power: Tensor) -> None:
        """Estimate each band's mean level and one common deviation from `(..., bands)` examples."""
        level_db = power_to_db(power, POWER_FLOOR).flatten(0, -2)
        self.mean_db.copy_(level_db.mean(dim=0))
        self.scaling["deviation_db"] = max((level_db - self.mean_db).std().item(), 1.0)

    def forward(self, power: Tensor, frames: Tensor | slice = slice(None)) -> Tensor:
        """Map each band's power, `(batch, frames, bands)`, to unnormalised embeddings."""
        level_db = power_to_db(power, POWER_FLOOR) - self.mean_db
        scaled_level = self.input_dropout(level_db / self.scaling["deviation_db"])
        if self.settings.dual_path:
            return self.dual_path(scaled_level)[:, frames]
        states, _ = self.recurrent(scaled_level)
        embeddings = self.dense(self.hidden_dropout(states[:, frames])).relu_()
        return embeddings.unflatten(-1, (-1, self.settings.dimensions))

    def embed(self, power: Tensor, frames: Tensor) -> Tensor:
        """See `Embedder.embed`."""
        if self.settings.bands:
            band_power = pool_bins(power.numpy(force=True), self.band_edges)
            power = torch.from_numpy(band_power).to(power.device)
        return self(power, frames)


def compute_learned_weights(embeddings: Tensor, band_power: Tensor) -> Tensor:
    """Return each band's weight in K-means, for `embeddings` with one more axis than its power."""
    return embeddings.float().square().sum(dim=-1) * band_power**LEARNED_WEIGHT_EXPONENT


def compute_window_energy(transform: Transform) -> float:
    """Return the mean of |STFT|² for a signal whose variance is 1."""
    return float(np.square(get_window_samples(transform.window, transform.n_fft, np.float64)).sum())
