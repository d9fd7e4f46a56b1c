"""Network layers for inference. Feature maps are float32 `(rows, columns, channels)`."""

import ctypes
import math
from collections.abc import Sequence

import numpy as np

from uwsep._core import native

_MAX_WEIGHT = np.iinfo(np.int16).max
_MAX_WEIGHT_SUM = np.iinfo(np.int32).max // native.MAX_QUANTISED_INPUT
_WINOGRAD_LINE = np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]], np.float32) / 2
_CACHE_LINE_BYTES = 64


class Convolution:
    """A convolution in 16-bit integers, which has twice the throughput of float32.

    Each output has its own scale, and the inputs are scaled for each tile at run time, so nothing
    is calibrated and no input can overflow. The relative error is about 0.1%.
    """

    def __init__(
        self,
        weights: np.ndarray,
        bias: np.ndarray | None,
        stride: Sequence[int] = (1, 1),
        padding: Sequence[int] = (0, 0),
    ) -> None:
        """`weights` is `(outputs, inputs, rows, columns)`."""
        self.output_count, input_count, *self._kernel_shape = weights.shape
        self._stride, self._padding = stride, padding
        self._is_winograd = [*self._kernel_shape, *stride] == [3, 3, 1, 1]
        output_count = self.output_count + -self.output_count % native.OUTPUT_BLOCK_SIZE
        shape = output_count, *self._kernel_shape, input_count + input_count % 2
        kernels, self._bias = np.zeros(shape, np.float32), np.zeros(output_count, np.float32)
        kernels[: self.output_count, ..., :input_count] = np.moveaxis(weights, 1, -1)
        self._bias[: self.output_count] = 0 if bias is None else bias
        if self._is_winograd:
            kernels = _WINOGRAD_LINE @ (_WINOGRAD_LINE @ kernels).swapaxes(1, 2)
            kernels = kernels.swapaxes(1, 2)
        self._weights, self._scales = _quantise_kernels(kernels, self._is_winograd)

    def apply(
        self, feature_maps: np.ndarray, has_relu: bool = False, addends: Sequence[np.ndarray] = ()
    ) -> np.ndarray:
        """Return the convolution, after an optional ReLU, plus `addends`, which may have 1 row."""
        sizes = zip(
            feature_maps.shape, self._padding, self._kernel_shape, self._stride, strict=False
        )
        shape = [(size + 2 * margin - span) // step + 1 for size, margin, span, step in sizes]
        output = _allocate_aligned((*shape, self.output_count), np.dtype(np.float32))
        fused_count = 0 if self._is_winograd else native.MAX_ADDEND_COUNT
        native.convolve(
            feature_maps,
            self._weights,
            self._scales,
            self._bias,
            self._stride,
            self._padding,
            self._is_winograd,
            has_relu,
            addends[:fused_count],
            output,
        )
        for addend in addends[fused_count:]:
            output += addend
        return output


def _quantise_kernels(kernels: np.ndarray, is_winograd: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return `(outputs, rows, columns, inputs)` in the kernel's layout, and each output's scale."""
    rows = kernels.reshape(len(kernels), -1)
    magnitudes = np.abs(rows).reshape(len(rows), 16 if is_winograd else 1, -1)
    # Winograd's inputs are sums of four. Rounding adds less than 1 to each magnitude.
    max_sum = _MAX_WEIGHT_SUM // (4 if is_winograd else 1) - magnitudes.shape[-1]
    scales = np.maximum(
        magnitudes.sum(axis=2).max(axis=1) / max_sum,
        magnitudes.max(axis=(1, 2), initial=1e-30) / _MAX_WEIGHT,
    )
    with np.errstate(invalid="ignore"):  # A non-finite weight has a non-finite scale.
        pairs = np.rint(rows / scales[:, None]).astype(np.int16).view(np.int32)
    blocks = pairs.reshape(-1, native.OUTPUT_BLOCK_SIZE, pairs.shape[1]).mT
    packed = _allocate_aligned(blocks.shape, blocks.dtype)
    packed[:] = blocks
    shape = len(blocks), *kernels.shape[1:3], -1, 2 * native.OUTPUT_BLOCK_SIZE
    return packed.view(np.int16).reshape(shape), scales


def _allocate_aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """NumPy aligns to 16 bytes, so that half of all vectors would span two cache lines."""
    buffer = np.empty(math.prod(shape) * dtype.itemsize + _CACHE_LINE_BYTES, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(buffer))
    return np.ndarray(shape, dtype, buffer, -address % _CACHE_LINE_BYTES)


def convolve_depthwise(
    feature_maps: np.ndarray, weights: np.ndarray, bias: np.ndarray
) -> np.ndarray:
    """Convolve each channel with its kernel in `(rows, columns, channels)`, keeping the shape."""
    output = np.empty(feature_maps.shape, np.float32)
    native.convolve_depthwise(feature_maps, np.ascontiguousarray(weights), bias, output)
    return output


def normalise_channels(
    values: np.ndarray, weights: np.ndarray, bias: np.ndarray, epsilon: float
) -> np.ndarray:
    """Apply layer normalisation to the last axis, whose length must be a multiple of 16."""
    rows = np.ascontiguousarray(values).reshape(-1, values.shape[-1])
    output = np.empty_like(rows)
    native.normalise_rows(rows, weights, bias, epsilon, output)
    return output.reshape(values.shape)


def compute_attention(queries: np.ndarray, keys: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return scaled dot-product attention. Every array is `(heads, tokens, 32)`."""
    head_count, token_count, width = queries.shape
    output = np.empty((token_count, head_count, width), np.float32).swapaxes(0, 1)
    native.attention(queries, keys, values, output)
    return output
