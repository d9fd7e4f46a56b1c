"""RANN, the recurrent attention network of Song et al. (doi:10.3390/rs16040653), section 2.3."""

from torch import Tensor, nn


class RecurrentLayer(nn.Module):
    """An LSTM over `(batch, samples, features)` that returns only its outputs."""

    def __init__(
        self, input_size: int, hidden_size: int, layer_count: int = 1, *, bidirectional: bool
    ) -> None:
        super().__init__()
        self.cells = nn.LSTM(
            input_size, hidden_size, layer_count, batch_first=True, bidirectional=bidirectional
        )

    def forward(self, features: Tensor) -> Tensor:
        return self.cells(features)[0]


class RecurrentAttention(nn.Module):
    """One block: self-attention, a residual, LayerNorm, a two-layer Bi-LSTM, then dropout."""

    def __init__(self, width: int, head_count: int, dropout: float) -> None:
        super().__init__()
        self.attention = nn.MultiheadAttention(width, head_count, batch_first=True)
        self.norm = nn.LayerNorm(width)
        self.recurrence = RecurrentLayer(width, width // 2, 2, bidirectional=True)
        self.dropout = nn.Dropout(dropout)

    def forward(self, features: Tensor) -> Tensor:
        # Requesting the weights avoids PyTorch's fused attention, which is slow to train on a CPU.
        attended, _ = self.attention(features, features, features, average_attn_weights=False)
        return self.dropout(self.recurrence(self.norm(features + attended)))


def build_rann(
    channel_count: int,
    source_count: int,
    width: int,
    block_count: int,
    head_count: int,
    dropout: float,
) -> nn.Module:
    """Return a map from `(batch, samples, channels)` to `(batch, samples, sources)` in (−1, 1).

    Examples:
        >>> sum(weights.numel() for weights in build_rann(2, 2, 256, 2, 8, 0.5).parameters())
        2111264
    """
    return nn.Sequential(
        nn.Linear(channel_count, width),
        *(RecurrentAttention(width, head_count, dropout) for _ in range(block_count)),
        RecurrentLayer(width, source_count, bidirectional=False),
    )
