"""RANN and its baselines as complete models, with scaling and segmentation."""

from typing import Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from uwsep.models.waveform.network import WaveformNetwork, WaveformSettings
from uwsep.models.waveform.rann import build_rann
from uwsep.models.waveform.rann_baselines import UNet, build_rnn, build_transformer

_MAX_WIDTH = 4096
_SAMPLES_PER_BATCH = 1 << 13


class EndToEndSettings(WaveformSettings):
    """The `[network]` table of an `end-to-end` recipe. The defaults are the paper's RANN."""

    kind: Literal["rann", "rnn", "transformer", "u-net"] = "rann"
    segment: int = Field(default=40, ge=2, le=4096, multiple_of=2)
    """The number of samples in each input segment."""
    width: int = Field(default=256, ge=2, le=_MAX_WIDTH, multiple_of=2)
    """Features for each sample. A Bi-LSTM has half of them in each direction."""
    blocks: int = Field(default=2, ge=1, le=16)
    """RANN's blocks, the RNN's or the Transformer's layers, or the U-net's levels."""
    heads: int = Field(default=8, ge=1)
    dropout: float = Field(default=0.5, ge=0, lt=1)

    @model_validator(mode="after")
    def _check_widths(self) -> Self:
        attention_width = self.width << self.blocks if self.kind == "u-net" else self.width
        if attention_width > _MAX_WIDTH:
            raise ValueError(
                f"the U-net's bottleneck width of {attention_width:,} is above the limit of "
                f"{_MAX_WIDTH:,}: lower width or blocks"
            )
        if self.kind != "rnn" and attention_width % self.heads:
            raise ValueError(
                f"heads must divide the width of {attention_width}, not be {self.heads}"
            )
        return self


class EndToEndNetwork(WaveformNetwork):
    """Separates each segment independently, with no model of the channel.

    Sources are normalised by their training peak, since the last LSTM's output is in (−1, 1).

    Examples:
        >>> network = EndToEndNetwork(EndToEndSettings(channels=3, width=16))
        >>> network(torch.zeros(1, 3, 500)).shape
        torch.Size([1, 2, 500])
    """

    Settings = EndToEndSettings

    def __init__(self, settings: EndToEndSettings) -> None:
        super().__init__(settings)
        sizes = settings.channels, len(settings.names), settings.width, settings.blocks
        if settings.kind == "rnn":
            self.body = build_rnn(*sizes, settings.dropout)
        else:
            builders = {"rann": build_rann, "transformer": build_transformer, "u-net": UNet}
            self.body = builders[settings.kind](*sizes, settings.heads, settings.dropout)

    @property
    def margin(self) -> int:
        return self.settings.segment

    def forward(self, mixture: Tensor) -> Tensor:
        """Separate non-overlapping segments, as the paper does."""
        batch_size, _, sample_count = mixture.shape
        segment_length = self.settings.segment
        padded = nn.functional.pad(mixture, (0, -sample_count % segment_length))
        segments = padded.unfold(2, segment_length, segment_length)
        sources = self._separate_segments(segments.transpose(1, 2).flatten(0, 1))
        return sources.unflatten(0, (batch_size, -1)).transpose(1, 2).flatten(2)[..., :sample_count]

    def estimate(self, mixture: Tensor) -> Tensor:
        """Separate segments that overlap by half, and crossfade between them."""
        batch_size, _, sample_count = mixture.shape
        segment_length = self.settings.segment
        if sample_count <= segment_length:
            return self(mixture)
        # The last segment ends with the signal, so that the network's input has no padding.
        last_start = sample_count - segment_length
        starts = torch.tensor([*range(0, last_start, segment_length // 2), last_start])
        indices = (starts[:, None] + torch.arange(segment_length)).to(mixture.device)
        segments = mixture[..., indices].transpose(1, 2).flatten(0, 1)
        batches = segments.split(_SAMPLES_PER_BATCH // segment_length)
        estimates = torch.cat([self._separate_segments(batch) for batch in batches])
        estimates = estimates.unflatten(0, (batch_size, -1)).transpose(1, 2)
        window = torch.sin(torch.pi * (indices[0] + 0.5) / segment_length).square()
        sources = estimates.new_zeros(*estimates.shape[:2], sample_count)
        sources.index_add_(2, indices.flatten(), (estimates * window).flatten(2))
        window_sum = window.new_zeros(sample_count)
        window_sum.index_add_(0, indices.flatten(), window.repeat(len(indices)))
        return sources / window_sum

    def _separate_segments(self, segments: Tensor) -> Tensor:
        normalised_sources = self.body(segments.mT / self.scaling["mixture_rms"])
        return normalised_sources.mT.float() * self.scaling["source_peak"]
