"""Conversion of power to decibels."""

from typing import Any

import numpy as np


def power_to_db[ArrayT](power: ArrayT, floor: float = 0.0) -> ArrayT:
    """Return `10 log₁₀(power + floor)` for a float, a NumPy array or a PyTorch tensor.

    Examples:
        >>> power_to_db(np.array([0.0, 99.0]), floor=1).tolist()
        [0.0, 20.0]
    """
    values: Any = power
    if floor:
        values = values + floor
    # Only tensors have the method, so this module does not need to import PyTorch.
    return 10 * (values.log10() if hasattr(values, "log10") else np.log10(values))
