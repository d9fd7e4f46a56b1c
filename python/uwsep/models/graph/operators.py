"""The PyTorch operators that the stem network uses, on NumPy arrays with a batch size of 1."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from uwsep.dsp import layers
from uwsep.dsp.layers import Convolution


def _convolve(
    maps: np.ndarray,
    layer: Convolution,
    has_relu: bool = False,
    addends: Sequence[np.ndarray] = (),
) -> np.ndarray:
    addends = list(map(_move_channels_last, addends))
    output = layer.apply(_move_channels_last(maps), has_relu, addends)
    return output.transpose(2, 0, 1)[None]


def _convolve_depthwise(maps: np.ndarray, weights: np.ndarray, bias: np.ndarray) -> np.ndarray:
    kernels = weights[:, 0].transpose(1, 2, 0)
    output = layers.convolve_depthwise(_move_channels_last(maps), kernels, bias)
    return output.transpose(2, 0, 1)[None]


def _apply_linear(
    values: np.ndarray,
    layer: Convolution,
    has_relu: bool = False,
    addends: Sequence[np.ndarray] = (),
) -> np.ndarray:
    grid_shape = values.shape[1], -1
    addends = [addend.reshape(*grid_shape, layer.output_count) for addend in addends]
    grid = values.reshape(*grid_shape, values.shape[-1])
    output = layer.apply(grid, has_relu, addends)
    return output.reshape(*values.shape[:-1], -1)


def _move_channels_last(maps: np.ndarray) -> np.ndarray:
    return maps.reshape(maps.shape[-3:]).transpose(1, 2, 0)


def _flatten(values: np.ndarray, first_axis: int, last_axis: int = -1) -> np.ndarray:
    stop = last_axis % values.ndim + 1
    return values.reshape(*values.shape[:first_axis], -1, *values.shape[stop:])


def _unflatten(values: np.ndarray, axis: int, sizes: Sequence[int]) -> np.ndarray:
    return values.reshape(*values.shape[:axis], *sizes, *values.shape[axis % values.ndim + 1 :])


def _narrow(values: np.ndarray, axis: int, start: int, length: int) -> np.ndarray:
    return values[*[slice(None)] * axis, start : start + length]


def _compute_log_sum_exp(values: np.ndarray, dim: int) -> np.ndarray:
    values = np.ascontiguousarray(np.moveaxis(values, dim, 0))
    peak = values.max(axis=0)
    return np.log(np.exp(values - peak).sum(axis=0)) + peak


OPERATORS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "conv2d": _convolve,
    "depthwise_conv2d": _convolve_depthwise,
    "flatten": _flatten,
    "float": np.asarray,
    "getattr": getattr,
    "getitem": operator.getitem,
    "layer_norm": lambda x, weight, bias, eps: layers.normalise_channels(x, weight, bias, eps),
    "linear": _apply_linear,
    "logsumexp": _compute_log_sum_exp,
    "mean": lambda values, dim, keepdim: values.mean(axis=dim, keepdims=keepdim),
    "narrow": _narrow,
    "output": lambda outputs: outputs,
    "permute": np.ndarray.transpose,
    "reshape": np.ndarray.reshape,
    "rshift": operator.rshift,
    "scaled_dot_product_attention": lambda *x: layers.compute_attention(*(y[0] for y in x))[None],
    "to": lambda values, dtype: values.astype(dtype, copy=False),
    "transpose": np.ndarray.swapaxes,
    "unflatten": _unflatten,
    "view": np.ndarray.reshape,
}
"""Each operator by its name in PyTorch. `conv2d` and `linear` take a `Convolution`."""
