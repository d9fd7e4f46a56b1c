"""Errors of the bubble model and its solvers."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from uwsep.channel.water import BubblyWater
from uwsep.support.errors import InputError


class SolverError(InputError):
    """A solver found no accurate solution. The other solver may still succeed."""


def check_pressure_range(
    min_pressure_pa: float, max_pressure_pa: float, water: BubblyWater
) -> None:
    """Raise `InputError` unless both pressures are strictly inside `water.pressure_range`."""
    lower_pa, upper_pa = water.pressure_range
    if min_pressure_pa <= lower_pa or max_pressure_pa >= upper_pa:
        invalid_pa = min_pressure_pa if min_pressure_pa <= lower_pa else max_pressure_pa
        raise InputError(
            f"pressure reaches {invalid_pa:,.0f} Pa, outside the bubble model's range of"
            f" {lower_pa:,.0f} to {upper_pa:,.0f} Pa at depth={water.depth:g} m; lower the level"
            " (pressure is in pascals)"
        )


@contextmanager
def translate_solver_errors(pressure_pa: np.ndarray, distances_m: np.ndarray) -> Iterator[None]:
    """Convert a `SolverError` to an `InputError` that states the peak pressure and the distance."""
    try:
        yield
    except SolverError as error:
        raise InputError(
            f"cannot propagate a pressure of up to {np.abs(pressure_pa).max():,.6g} Pa over"
            f" {distances_m.max():,.6g} m of this water: {error}; lower pressure, distance or"
            " sample_rate"
        ) from None
