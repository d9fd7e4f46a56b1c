"""Argument validation. Each error names the parameter and its value.

`validate_*` functions return the converted value, and `check_*` functions return nothing.
"""

import math
import sys
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from uwsep.support.errors import InputError


def validate_integer(
    value: object, name: str, *, minimum: int = 1, maximum: int | None = None
) -> int:
    """Return `value` as an int from `minimum` to `maximum`, inclusive."""
    if type(value) is int and minimum <= value and (maximum is None or value <= maximum):
        return value  # Fast path: the `Integral` check costs a tenth of a short transform.
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} must be an integer of at least {minimum}, not {value!r}")
    if maximum is not None and int(value) > maximum:
        raise InputError(f"{name} is {value}, above the limit of {maximum:,}")
    return int(value)


def validate_positive_number(value: object, name: str) -> float:
    """Return `value` as a finite float above zero."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise InputError(f"{name} must be a positive number, not {value!r}")
    return float(value)


def convert_to_array(values: Any) -> np.ndarray:
    """Return `np.asarray(values)`, also for tensors with gradients, in bfloat16 or on a GPU."""
    try:
        return np.asarray(values)
    except RuntimeError, TypeError:
        if isinstance(values, list | tuple):
            return np.asarray([convert_to_array(item) for item in values])
        torch = sys.modules.get("torch")
        if torch is None or not isinstance(values, torch.Tensor):
            raise
        if values.is_complex():
            values = values.to(torch.complex64) if values.itemsize < 8 else values
        elif values.is_floating_point() and values.itemsize < 4:
            values = values.float()
        return values.numpy(force=True)


def validate_array(values: ArrayLike, name: str) -> np.ndarray:
    """Return `values` as an aligned numeric array in native byte order."""
    try:
        array = convert_to_array(values)
    except ValueError as error:
        raise InputError(f"{name} must be an array whose rows have equal lengths") from error
    if array.dtype.kind not in "biufc":
        raise InputError(f"{name} must be an array of numbers, not of {array.dtype}")
    if array.dtype.isnative and array.flags.aligned:
        return array
    return array.astype(array.dtype.newbyteorder("="))


def validate_real_array(values: ArrayLike, name: str) -> np.ndarray:
    """Return `values` in float32 if they are float32 or float16, and otherwise in float64."""
    array = validate_array(values, name)
    if array.dtype.kind == "c":
        raise InputError(f"{name} must be real, not {array.dtype}")
    is_single_precision = array.dtype.kind == "f" and array.itemsize <= 4
    return array.astype(np.float32 if is_single_precision else np.float64, copy=False)


def validate_samples(audio: ArrayLike, name: str) -> np.ndarray:
    """Return `audio` in float32 or float64, with integer samples scaled to ±1."""
    array = validate_array(audio, name)
    if array.ndim == 0 or array.size == 0:
        raise InputError(f"{name} has no samples: its shape is {array.shape}")
    if array.dtype.kind not in "iu":
        return validate_real_array(array, name)
    full_scale = 2.0 ** (8 * array.itemsize - 1)
    samples = np.multiply(array, 1 / full_scale, dtype=np.float32 if array.itemsize <= 2 else float)
    if array.dtype.kind == "u":
        samples -= 1
    return samples


def validate_positions(
    positions: ArrayLike,
    name: str = "positions",
    *,
    channel_count: int | None = None,
    recording_name: str = "the recording",
) -> np.ndarray:
    """Return hydrophone positions in metres as `(channels, 3)`, in float64.

    Args:
        positions: `(channels, 3)` for x, y and z, or `(channels, 2)` for x and y with z = 0.
        name: The parameter or file name used in error messages.
        channel_count: The required number of rows, if known.
        recording_name: The recording that has `channel_count` channels, for error messages.
    """
    coordinates = validate_real_array(positions, name).astype(float)
    check_finite(coordinates, name)
    shape = coordinates.shape
    if channel_count is not None and shape not in ((channel_count, 2), (channel_count, 3)):
        is_transposed = shape in ((2, channel_count), (3, channel_count))
        raise InputError(
            f"{name} has shape {shape}, but {recording_name} has {channel_count} "
            "channels: give one row of x, y and z in metres for each channel, in their order"
            + (", so transpose it" if is_transposed else "")
        )
    if len(shape) != 2 or shape[1] not in (2, 3):
        raise InputError(f"{name} must have shape (channels, 2 or 3), not {shape}")
    return np.pad(coordinates, ((0, 0), (0, 3 - shape[1])))


def check_finite(array: np.ndarray, name: str) -> None:
    """Raise `InputError` with the index of the first NaN or infinity in `array`, if any."""
    is_finite = np.isfinite(array)
    if not is_finite.all():
        first_index = [int(index) for index in np.unravel_index(is_finite.argmin(), array.shape)]
        raise InputError(f"{name} contains NaN or infinity, first at index {first_index}")
