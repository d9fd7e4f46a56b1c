"""Validation of the channel's arguments. Tensors are recognised without loading PyTorch."""

import sys
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from uwsep.channel.water import BubblyWater
from uwsep.support.checks import check_finite, validate_positive_number, validate_real_array
from uwsep.support.errors import InputError

MAX_DISTANCE_M = 1e6
MAX_SAMPLE_RATE = 1e8


def is_tensor(values: object) -> bool:
    """Return whether `values` is a PyTorch tensor, without being the first to import PyTorch."""
    if "torch" not in sys.modules:
        return False
    import torch  # Blocks until another thread that is importing it has finished.

    return isinstance(values, torch.Tensor)


def validate_propagation_inputs(
    pressure: Any, sample_rate: float, distance: Any, water: BubblyWater
) -> tuple[Any, Any, np.ndarray, np.ndarray]:
    """Return `pressure` and `distance` in floating point, then both again as NumPy arrays.

    Tensors stay tensors in the first pair. The last array has one distance for each signal.
    """
    if not isinstance(water, BubblyWater):
        raise InputError(f"water must be a uwsep.BubblyWater, not {water!r}")
    validate_sample_rate(sample_rate)
    if is_tensor(pressure):
        if not pressure.is_complex() and not (
            pressure.is_floating_point() and pressure.itemsize > 2
        ):
            pressure = pressure.float() if pressure.is_floating_point() else pressure.double()
        signals = validate_real_array(pressure, "pressure")
    else:
        pressure = signals = validate_real_array(pressure, "pressure")
    if signals.ndim == 0 or signals.size == 0:
        raise InputError(f"pressure has no samples: its shape is {signals.shape}")
    check_finite(signals, "pressure")
    distance_m = validate_distance(distance)
    if is_tensor(distance) and distance.is_floating_point() and distance.itemsize <= 2:
        distance = distance.float()
    try:
        row_distances_m = np.broadcast_to(distance_m, signals.shape[:-1])
    except ValueError:
        raise InputError(
            f"distance has shape {distance_m.shape}, which does not broadcast to the leading axes"
            f" {signals.shape[:-1]} of pressure"
        ) from None
    return pressure, distance if is_tensor(distance) else distance_m, signals, row_distances_m


def validate_sample_rate(sample_rate: float) -> float:
    """Return `sample_rate` as a float from 1 to `MAX_SAMPLE_RATE`."""
    if not 1 <= validate_positive_number(sample_rate, "sample_rate") <= MAX_SAMPLE_RATE:
        raise InputError(
            f"sample_rate must be from 1 to {MAX_SAMPLE_RATE:,.0f} Hz, not {sample_rate}"
        )
    return float(sample_rate)


def validate_distance(distance: ArrayLike) -> np.ndarray:
    """Return `distance` as a float64 array of values from 0 to `MAX_DISTANCE_M`."""
    distance_m = validate_real_array(distance, "distance").astype(float)
    is_invalid = ~((distance_m >= 0) & (distance_m <= MAX_DISTANCE_M))
    if is_invalid.any():
        raise InputError(
            f"distance must be from 0 to {MAX_DISTANCE_M:,.0f} metres, not"
            f" {distance_m[is_invalid][0]:g}"
        )
    return distance_m


def validate_level_db(value: object, name: str, minimum: int, maximum: int) -> float:
    """Return the argument `name` as a float from `minimum` to `maximum`."""
    if not isinstance(value, Real) or not minimum <= float(value) <= maximum:
        raise InputError(f"{name} must be from {minimum} to {maximum}, not {value!r}")
    return float(value)


def accuracy_db_to_tolerance(accuracy_db: float | None, default_db: float) -> float:
    """Return the relative RMS error for `accuracy_db`, or for `default_db` if that is None."""
    if accuracy_db is None:
        return 10 ** (-default_db / 20)
    return 10 ** (-validate_level_db(accuracy_db, "accuracy_db", 20, 90) / 20)
