"""An estimate of a signal's nonlinear distortion that needs no solver run."""

import numpy as np

from uwsep.channel.water import BubblyWater
from uwsep.support.errors import InputError

_MAX_STEEPNESS_RAD = 24
_WINDOW_LENGTH = 512


def compute_steepness(
    pressure_pa: np.ndarray, sample_rate: float, distance_m: np.ndarray | float, water: BubblyWater
) -> np.ndarray:
    """Return the phase advance in radians at RMS amplitude, for each row of `(..., samples)`.

    Without dispersion, a shock would form at about 1.
    """
    seconds_per_pascal = distance_m / water.effective_speed * water.softening / water.stiffness
    differences = np.diff(pressure_pa).astype(float)
    rms_difference = np.sqrt(np.vecdot(differences, differences) / max(differences.shape[-1], 1))
    return rms_difference * sample_rate * seconds_per_pascal


def check_reversibility(
    pressure_pa: np.ndarray, sample_rate: float, distance_m: np.ndarray | float, water: BubblyWater
) -> None:
    """Raise `InputError` if the steepness is so high that back-propagation would diverge.

    The solver would take minutes to detect the divergence itself.
    """
    windows = np.array_split(pressure_pa, max(pressure_pa.shape[-1] // _WINDOW_LENGTH, 1), axis=-1)
    max_steepness = max(
        compute_steepness(window, sample_rate, distance_m, water).max() for window in windows
    )
    if max_steepness > _MAX_STEEPNESS_RAD:
        raise InputError(
            f"a pressure of up to {np.abs(pressure_pa).max():,.0f} Pa is too high to have crossed "
            f"{np.max(distance_m):,.0f} m of this water, and back-propagation would diverge"
        )
