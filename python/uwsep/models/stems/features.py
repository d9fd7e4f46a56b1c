"""The stem network's input features, which are invariant to the recording's gain.

`cpp/kernels/stem_network.cpp` computes the same planes for inference on the CPU.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from uwsep.models.stems.cells import RELATIVE_POWER_FLOOR

BASE_PLANE_COUNT = 4
"""The number of feature planes without the energy detectors."""
DETECTOR_SPANS = ((1, 1), (13, 1), (1, 9), (7, 5))
"""Each energy detector's `(frames, cells)`: for a single cell, a tone, a click and a broad call."""

_MIN_MEAN_POWER = 1e-30  # avoids division by zero for digital silence
_MIN_BACKGROUND_POWER = 1e-5  # relative to the mean cell power, for events without any noise
_FLOOR_QUANTILE = 0.3
_QUANTILE_FRAME_COUNT = 64  # the quantile is estimated from one to two times this many frames


def compute_features(
    power: Tensor, *, energy_detectors: bool, quantile_floor: bool
) -> list[Tensor]:
    """Return feature planes of `power`. All have the shape `(batch, frames, cells)`.

    The first plane is the prominence: each cell's compressed level above its own noise floor.
    """
    power = power / power.mean(dim=(1, 2), keepdim=True).clamp_min(_MIN_MEAN_POWER)
    level, floor_level = (_estimate_quantile_floor if quantile_floor else _estimate_mean_floor)(
        power
    )
    smoothed_floor = functional.avg_pool1d(floor_level, 9, 1, 4, count_include_pad=False)
    planes = [
        3 * _asinh((level - floor_level) / 4),
        level / math.log(100) + 1,
        torch.tanh((floor_level - smoothed_floor) / 2).expand_as(level) * 3,
        power.sqrt().sqrt(),
    ]
    if energy_detectors:
        planes += _compute_detector_planes(torch.exp(level - floor_level))
    return planes


def _estimate_mean_floor(power: Tensor) -> tuple[Tensor, Tensor]:
    """Return the log power and its mean over time, both relative to the mean power."""
    level = torch.log(power + RELATIVE_POWER_FLOOR)
    mean_level = level.mean(dim=1, keepdim=True)
    # Levels far above the mean are clipped, so that an event doesn't raise its own noise floor.
    return level, torch.minimum(level, mean_level + 1.5).mean(dim=1, keepdim=True)


def _estimate_quantile_floor(power: Tensor) -> tuple[Tensor, Tensor]:
    """Return the log power and its winsorised mean over time, relative to the background's power.

    Neither a loud event nor a short silence then changes the features of the other frames.
    """
    frames = power[:, :: max(power.shape[1] // _QUANTILE_FRAME_COUNT, 1)]
    rank = math.ceil(_FLOOR_QUANTILE * frames.shape[1])
    quantile = frames.kthvalue(rank, dim=1, keepdim=True).values
    # The constant divisor keeps the level independent of how many empty cells are cropped.
    background_power = quantile.sum(dim=2, keepdim=True) / 100 + _MIN_BACKGROUND_POWER
    level, quantile_level = (
        torch.log(values / background_power + RELATIVE_POWER_FLOOR) for values in (power, quantile)
    )
    return level, level.clamp(quantile_level - 2, quantile_level + 1.7).mean(dim=1, keepdim=True)


def _compute_detector_planes(whitened_power: Tensor) -> list[Tensor]:
    """Return the power above the noise floor in each of `DETECTOR_SPANS`, in standard deviations.

    The mean power is the best statistic for a faint signal. A convolution of the other planes can
    only form the mean log power, which the nulls in the noise dominate.
    """
    noise_floor = whitened_power.clamp_max(5).mean(dim=1, keepdim=True)
    excess = whitened_power / noise_floor - 1
    excess = excess / (excess.clamp_max(2).square().mean(dim=1, keepdim=True) + 0.01).sqrt()
    excess = 6 * _asinh(excess / 6)  # compression keeps a loud signal from masking a faint one
    statistics = (
        _compute_moving_sum(_compute_moving_sum(excess, frame_count, 1), cell_count, 2)
        * (frame_count * cell_count) ** -0.7
        for frame_count, cell_count in DETECTOR_SPANS
    )
    return [1.5 * _asinh(statistic / 2) for statistic in statistics]


# These replace PyTorch's pooling and `asinh`, which aren't vectorised on a CPU.


def _compute_moving_sum(plane: Tensor, window_length: int, dim: int) -> Tensor:
    padded = functional.pad(plane, (0, 0) * (2 - dim) + (window_length // 2, window_length // 2))
    first, *rest = (padded.narrow(dim, shift, plane.shape[dim]) for shift in range(window_length))
    return sum(rest, first)


def _asinh(values: Tensor) -> Tensor:
    return torch.log(values + torch.sqrt(values.square() + 1))
