"""The three networks that Song et al. compare RANN with. The paper gives only their sizes.

Each maps `(batch, samples, channels)` to `(batch, samples, sources)`.
"""

import torch
from torch import Tensor, nn

from uwsep.models.waveform.rann import RecurrentLayer


def build_rnn(
    channel_count: int, source_count: int, width: int, layer_count: int, dropout: float
) -> nn.Module:
    """Return a Bi-LSTM of `layer_count` layers, then dropout, then an LSTM."""
    return nn.Sequential(
        RecurrentLayer(channel_count, width // 2, layer_count, bidirectional=True),
        nn.Dropout(dropout),
        RecurrentLayer(width, source_count, bidirectional=False),
    )


def build_transformer(
    channel_count: int,
    source_count: int,
    width: int,
    layer_count: int,
    head_count: int,
    dropout: float,
) -> nn.Module:
    """Return a Transformer encoder with one token per sample."""
    return nn.Sequential(
        nn.Linear(channel_count, width),
        PositionalEncoder(width, layer_count, head_count, dropout),
        nn.Linear(width, source_count),
    )


class PositionalEncoder(nn.Module):
    """Adds a sinusoidal positional encoding, then applies Transformer layers."""

    def __init__(self, width: int, layer_count: int, head_count: int, dropout: float) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *(
                nn.TransformerEncoderLayer(
                    width, head_count, 4 * width, dropout, batch_first=True, norm_first=True
                )
                for _ in range(layer_count)
            )
        )

    def forward(self, features: Tensor) -> Tensor:
        _, sample_count, width = features.shape
        # Segments are short, so the lowest frequency is higher than in a language model.
        frequencies = torch.logspace(0, -2, width // 2, device=features.device)
        angles = torch.arange(sample_count, device=features.device)[:, None] * frequencies
        return self.layers(features + torch.cat([angles.sin(), angles.cos()], 1))


class UNet(nn.Module):
    """A U-net with an attention bottleneck. Each level halves the rate and doubles the width."""

    def __init__(
        self,
        channel_count: int,
        source_count: int,
        width: int,
        level_count: int,
        head_count: int,
        dropout: float,
    ) -> None:
        super().__init__()
        widths = [width << level for level in range(level_count)]
        # These attribute names are tensor keys in model files.
        self.inlet = nn.Conv1d(channel_count, width, 3, padding=1)
        self.descents = nn.ModuleList(
            _build_convolution_block(nn.Conv1d(n, 2 * n, 4, 2, 1)) for n in widths
        )
        self.bottom = PositionalEncoder(width << level_count, 1, head_count, dropout)
        self.rises = nn.ModuleList(nn.ConvTranspose1d(2 * n, n, 2, 2) for n in widths[::-1])
        self.joins = nn.ModuleList(
            _build_convolution_block(nn.Conv1d(2 * n, n, 3, 1, 1)) for n in widths[::-1]
        )
        self.outlet = nn.Conv1d(width, source_count, 1)

    def forward(self, mixture: Tensor) -> Tensor:
        sample_count = mixture.shape[1]
        features = self.inlet(
            nn.functional.pad(mixture.mT, (0, -sample_count % 2 ** len(self.rises)))
        )
        skip_connections = []
        for downsample in self.descents:
            skip_connections.append(features)
            features = downsample(features)
        features = self.bottom(features.mT).mT
        for upsample, merge in zip(self.rises, self.joins, strict=True):
            features = merge(torch.cat([upsample(features), skip_connections.pop()], 1))
        return self.outlet(features)[..., :sample_count].mT


def _build_convolution_block(first_layer: nn.Conv1d) -> nn.Module:
    width = first_layer.out_channels
    return nn.Sequential(first_layer, nn.GELU(), nn.Conv1d(width, width, 3, padding=1), nn.GELU())
