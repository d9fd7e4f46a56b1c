"""Recurrent layers that alternate between frequency and time (Luo et al., arXiv:1910.06379).

Every band uses the same weights, so a sound that is learned at one frequency generalises to others.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

PATCH_FRAMES, PATCH_BANDS = 2, 4
"""The size of the patch of the spectrogram that one state represents."""

_INPUT_PLANE_COUNT = 3
_FLUCTUATION_SCALE = 4  # gives the fluctuation of noise about the variance of the level


class RecurrentResidual(nn.Module):
    """A recurrent layer along the second-last axis, with normalisation and a skip connection."""

    def __init__(self, recurrent: nn.RNNBase) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(recurrent.input_size)
        self.recurrent = recurrent
        state_size = recurrent.hidden_size * (1 + recurrent.bidirectional)
        self.projection = nn.Linear(state_size, recurrent.input_size)

    def forward(self, states: Tensor) -> Tensor:
        outputs, _ = self.recurrent(self.norm(states).flatten(0, 1))
        return states + self.projection(outputs).view(states.shape)


class DualPathLayers(nn.Module):
    """Maps levels, `(batch, frames, bands)`, to embeddings, `(batch, frames, bands, dimensions)`.

    Args:
        create_recurrent: Returns a layer whose input size is `width`.
        width: The size of each patch's state.
        layer_count: The number of pairs of layers, across frequency and then over time.
        band_count: A multiple of `PATCH_BANDS`.
        dimensions: The size of each embedding.
    """

    def __init__(
        self,
        create_recurrent: Callable[[], nn.RNNBase],
        width: int,
        layer_count: int,
        band_count: int,
        dimensions: int,
    ) -> None:
        super().__init__()
        stride, padding = (PATCH_FRAMES, PATCH_BANDS), (PATCH_FRAMES // 2, PATCH_BANDS // 2)
        kernel_size = 2 * PATCH_FRAMES, 2 * PATCH_BANDS
        self.input_layer = nn.Conv2d(_INPUT_PLANE_COUNT, 2 * width, kernel_size, stride, padding)
        self.frequency_encoding = nn.Parameter(0.02 * torch.randn(band_count // PATCH_BANDS, width))
        self.layers = nn.ModuleList(
            RecurrentResidual(create_recurrent()) for _ in range(2 * layer_count)
        )
        self.output_norm = nn.LayerNorm(width)
        self.output_layer = nn.Linear(width, 2 * PATCH_BANDS * dimensions)

    def forward(self, level: Tensor) -> Tensor:
        batch_size, frame_count, band_count = level.shape
        level = functional.pad(level.mT, (0, -frame_count % PATCH_FRAMES), "replicate").mT
        median_level = level.sort(dim=1).values[:, level.shape[1] // 2, None]
        fluctuation = torch.asinh(_FLUCTUATION_SCALE * (level - median_level))
        smoothed_level = functional.avg_pool1d(median_level, 9, 1, 4, count_include_pad=False)
        contrast = torch.asinh(_FLUCTUATION_SCALE * (median_level - smoothed_level))
        planes = torch.stack([level, fluctuation, contrast.expand_as(level)], dim=-1)
        patches = self.input_layer(planes.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        states = functional.glu(patches) + self.frequency_encoding
        for layer in self.layers:
            states = layer(states).transpose(1, 2)
        # A patch's frames share an offset and a slope on their fluctuation, for each band.
        outputs = self.output_layer(self.output_norm(states))
        offsets, slopes = outputs.view(batch_size, states.shape[1], 1, band_count, 2, -1).unbind(4)
        fluctuation = fluctuation.unflatten(1, (-1, PATCH_FRAMES))[..., None]
        return torch.addcmul(offsets, slopes, fluctuation).flatten(1, 2)[:, :frame_count]
