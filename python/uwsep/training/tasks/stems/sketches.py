"""Compact sketches of spectra, and the statistics that score a mask on a mixture of them.

The network's input is only the power in each cell, and |MX − S|² = M²|X|² − 2M Re(SX*) + |S|² also
needs only sums over cells. Phase affects those sums only through the cross terms of different
sources, which in a wide cell are small and random. So a sketch retains four bins of each cell,
scaled to the cell's total power, and cross terms are shrunk to the variance of the full cell's.
"""

import numpy as np
import torch
from torch import Tensor

from uwsep.dsp.spectra import sum_channel_power
from uwsep.models.stems.cells import FrequencyCells
from uwsep.training.tasks.stems.planning import View

BINS_PER_CELL = 4
_POWER_EPSILON = 1e-30  # avoids division by zero in an empty cell


class Sketcher:
    """Computes and mixes sketches, `(2 * BINS_PER_CELL, frames, cells)`.

    A sketch is exact in cells of up to `BINS_PER_CELL` bins.
    """

    def __init__(self, cells: FrequencyCells) -> None:
        self.cells = cells
        widths, offsets = np.diff(cells.edges), np.arange(BINS_PER_CELL)[:, None]
        self._bin_indices = cells.edges[:-1] + np.maximum(widths - BINS_PER_CELL, 0) // 2 + offsets
        self._in_cell_mask = (offsets < widths).astype(np.float32)
        cell_variance = _compute_relative_variance(np.maximum(widths, BINS_PER_CELL))
        sketch_variance = _compute_relative_variance(np.array(BINS_PER_CELL))
        self._shrinkage = np.sqrt(cell_variance / sketch_variance)

    def compute_sketch(self, spectrum: np.ndarray) -> np.ndarray:
        """Return the sketch of `(frames, bins)`, which may have fewer bins than the cells span."""
        power = self.cells.pool_bins(sum_channel_power(spectrum[None]))
        retained_bins = spectrum.take(self._bin_indices, axis=1, mode="clip").transpose(1, 0, 2)
        planes = np.stack([retained_bins.real, retained_bins.imag]) * self._in_cell_mask[:, None]
        planes = planes.reshape(-1, *power.shape)
        retained_power = np.einsum("k...,k...", planes, planes)
        return planes * (np.sqrt(power) / np.sqrt(retained_power + _POWER_EPSILON))

    def compute_mixture_statistics(
        self,
        sketches: Tensor,
        sketch_power: Tensor,
        mixture_indices: np.ndarray,
        stem_indices: np.ndarray,
        stem_count: int,
        view: View,
    ) -> dict[str, Tensor]:
        """Mix `sketches`, each of which has an entry in `mixture_indices` and `stem_indices`.

        Returns:
            For each mixture, `"power"`, |X|² as `(frames, cells)`; `"cross_power"`, Re(SX*) as
            `(stems, frames, cells)`; and `"energy"`, each stem's Σ|S|².
        """
        mixture_count = int(mixture_indices.max()) + 1
        shrinkage = copy_to_device(self._shrinkage[view.cells], sketches.device)
        # A target is the sum of the sketches of one stem in one mixture. Its key is its flat index.
        keys, inverse = np.unique(mixture_indices * stem_count + stem_indices, return_inverse=True)
        target_keys, target_indices = (
            copy_to_device(indices, sketches.device) for indices in (keys, inverse)
        )
        target_count, mixture_of_target = len(target_keys), target_keys // stem_count
        incoherent_power = sum_groups(sketch_power, target_indices, target_count)
        targets = sum_groups(sketches, target_indices, target_count)
        mixtures = sum_groups(targets, mixture_of_target, mixture_count)[mixture_of_target]
        cross_power = incoherent_power.lerp(_compute_inner_product(mixtures, targets), shrinkage)
        energy = incoherent_power.lerp(compute_sketch_power(targets), shrinkage).sum(dim=(1, 2))
        cross_power, energy = (
            sum_groups(values, target_keys, mixture_count * stem_count).unflatten(
                0, (mixture_count, stem_count)
            )
            for values in (cross_power, energy)
        )
        power = cross_power.sum(dim=1).clamp_min(0)
        return {"power": power, "cross_power": cross_power, "energy": energy}


def compute_sketch_power(sketches: Tensor) -> Tensor:
    """Return the power in each cell of `(count, 2 * BINS_PER_CELL, frames, cells)`."""
    return _compute_inner_product(sketches, sketches)


def copy_to_device(values: np.ndarray, device: torch.device) -> Tensor:
    """Return `values` on `device`, as float32 if they are real, without waiting for the device."""
    tensor = torch.from_numpy(values)
    return (tensor.float() if tensor.is_floating_point() else tensor).to(device, non_blocking=True)


def sum_groups(rows: Tensor, group_indices: Tensor, group_count: int) -> Tensor:
    """Return the sum of the `rows` in each group."""
    return rows.new_zeros(group_count, *rows.shape[1:]).index_add_(0, group_indices, rows)


def _compute_inner_product(left: Tensor, right: Tensor) -> Tensor:
    # One plane at a time, since the full elementwise product would take eight times the memory.
    total = torch.zeros_like(left[:, 0])
    for planes in zip(left.unbind(1), right.unbind(1), strict=True):
        total.addcmul_(*planes)
    return total


def _compute_relative_variance(bin_count: np.ndarray) -> np.ndarray:
    """Return the relative variance of noise power summed over bins of a Hann-windowed STFT."""
    return (
        bin_count + 2 * (bin_count - 1) * (2 / 3) ** 2 + 2 * (bin_count - 2) * (1 / 6) ** 2
    ) / bin_count**2
