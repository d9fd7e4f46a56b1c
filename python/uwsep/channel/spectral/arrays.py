"""The operations that differ between NumPy arrays and PyTorch tensors.

The spectral solver accepts both. With NumPy arrays it never imports PyTorch.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from scipy import fft

from uwsep.support.checks import convert_to_array

type Array = Any  # A NumPy array or scalar, or a tensor.


def get_array_module(values: Array) -> Any:
    """Return `numpy` or `torch`, whichever `values` belongs to."""
    return np if isinstance(values, np.ndarray | np.generic) else sys.modules["torch"]


def get_fft_module(values: Array) -> Any:
    """Return `scipy.fft` or `torch.fft`. NumPy's computes some float32 transforms in float64."""
    return fft if (xp := get_array_module(values)) is np else xp.fft


def convert_like(values: Array, template: Array, *, keep_dtype: bool = False) -> Array:
    """Return `values` in the library, on the device and by default in the dtype of `template`."""
    dtype = None if keep_dtype else template.dtype
    if (xp := get_array_module(template)) is np:
        return np.asarray(values, dtype)
    return xp.as_tensor(values, dtype=dtype, device=template.device)


def pad_samples(signals: Array, left_count: int, right_count: int = 0) -> Array:
    """Return `signals` with zeros at the ends of its last axis."""
    left, right = (
        convert_like(np.zeros((*signals.shape[:-1], count)), signals)
        for count in (left_count, right_count)
    )
    return get_array_module(signals).concatenate([left, signals, right], -1)


@dataclass(frozen=True)
class RowDistances:
    """Each row's distance, `values_m[indices[row]]`, in float64. Negative means backwards."""

    values_m: Array
    indices: np.ndarray

    def __getitem__(self, rows: slice | list[int]) -> RowDistances:
        return RowDistances(self.values_m, self.indices[rows])

    def convert_to_numpy(self) -> RowDistances:
        return RowDistances(convert_to_array(self.values_m), self.indices)

    def get_magnitudes(self) -> list[float]:
        """Return each row's absolute distance, in metres."""
        return np.abs(convert_to_array(self.values_m))[self.indices].tolist()

    def tabulate_function(self, function: Callable[[Array], Array]) -> tuple[Array, np.ndarray]:
        """Return `function(distance)` stacked for the distinct distances, and each row's index.

        Each is computed separately, so that its rounding does not depend on the other rows.
        """
        unique_indices, inverse = np.unique(self.indices, return_inverse=True)
        tables = [function(self.values_m[index]) for index in unique_indices]
        return get_array_module(self.values_m).stack(tables), inverse
