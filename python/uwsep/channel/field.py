"""The pressure field along the propagation path."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from uwsep.channel.arguments import accuracy_db_to_tolerance, validate_propagation_inputs
from uwsep.channel.failures import check_pressure_range, translate_solver_errors
from uwsep.channel.fdtd.grid import PropagationPath
from uwsep.channel.fdtd.run import FdtdRun
from uwsep.channel.fdtd.solver import DEFAULT_ACCURACY_DB, run_until_converged
from uwsep.channel.profile import VoidFractionProfile
from uwsep.channel.water import SURFACE_WATER, BubblyWater
from uwsep.support.checks import validate_integer, validate_positive_number
from uwsep.support.errors import InputError


@dataclass(frozen=True)
class PressureField:
    """The signals that hydrophones along the path would record.

    Attributes:
        pressure: `(points, samples)` in pascals, each row with its travel time removed.
        ranges: Each row's distance from the source, in metres.
        delays: Each row's travel time in seconds. Sample `j` arrives at `delay + j / sample_rate`.
    """

    pressure: np.ndarray
    ranges: np.ndarray
    delays: np.ndarray


def pressure_field(
    pressure: ArrayLike,
    sample_rate: float,
    distance: float,
    water: BubblyWater = SURFACE_WATER,
    *,
    profile: ArrayLike | None = None,
    points: int = 101,
    accuracy_db: float | None = None,
) -> PressureField:
    """Propagate one signal with the FDTD, and record it along the path, reflections included.

    Args:
        pressure: `(samples,)` in pascals.
        sample_rate: In hertz.
        distance: The range of the last point, in metres.
        water: As for `propagate`.
        profile: As for `propagate`.
        points: The number of ranges to record, evenly spaced from 0 to `distance` and rounded to
            the nearest cell.
        accuracy_db: As for `propagate`.

    Examples:
        >>> import numpy as np
        >>> field = pressure_field(100 * np.hanning(40), 8000, 20, points=5)
        >>> field.pressure.shape, field.ranges.round(1)
        ((5, 40), array([ 0.,  5., 10., 15., 20.]))
    """
    distance = validate_positive_number(distance, "distance")
    _, _, signal, distances_m = validate_propagation_inputs(pressure, sample_rate, distance, water)
    if signal.ndim != 1:
        raise InputError(f"pressure must be one signal of shape (samples,), not {signal.shape}")
    points = validate_integer(points, "points", minimum=2, maximum=100_000)
    path_profile = None
    if profile is not None:
        path_profile = VoidFractionProfile.parse(profile).extract_interval(0, distance)
    check_pressure_range(signal.min(), signal.max(), water)
    path = PropagationPath(water, float(sample_rate), distance, path_profile)
    with translate_solver_errors(signal, distances_m):
        tolerance = accuracy_db_to_tolerance(accuracy_db, DEFAULT_ACCURACY_DB)
        run = FdtdRun(signal / water.stiffness, path, tolerance, points)
        run_until_converged([run])
    assert run.received_pressure is not None
    return PressureField(run.received_pressure * water.stiffness, *run.compute_probe_locations())
