"""Forward and backward propagation through bubbly water."""

import math
import sys
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from uwsep.channel.arguments import (
    accuracy_db_to_tolerance,
    is_tensor,
    validate_distance,
    validate_level_db,
    validate_propagation_inputs,
    validate_sample_rate,
)
from uwsep.channel.failures import check_pressure_range, translate_solver_errors
from uwsep.channel.fdtd.solver import DEFAULT_ACCURACY_DB as FDTD_ACCURACY_DB
from uwsep.channel.fdtd.solver import solve_fdtd
from uwsep.channel.profile import VoidFractionProfile
from uwsep.channel.spectral.equation import SpectralMedium
from uwsep.channel.spectral.grid import SolverOptions
from uwsep.channel.spectral.solver import solve_spectral
from uwsep.channel.spread import compute_context_length
from uwsep.channel.water import SURFACE_WATER, BubblyWater
from uwsep.support.checks import validate_integer
from uwsep.support.errors import InputError

SOLVERS = ("auto", "fdtd", "spectral")
SPECTRAL_ACCURACY_DB = 60.0
_CONTEXT_MARGIN_SAMPLES = 32


def propagate(
    pressure: Any,
    sample_rate: float,
    distance: Any,
    water: BubblyWater = SURFACE_WATER,
    solver: str = "auto",
    *,
    profile: ArrayLike | None = None,
    accuracy_db: float | None = None,
    device: str | None = None,
) -> Any:
    """Propagate a plane wave through bubbly water, by the nonlinear equations of `BubblyWater`.

    The travel time is removed, so the output is aligned with the input. The input is taken as
    zero outside its samples: extend it by `context_samples` on each side, and trim the output.
    Each signal has its own grid, so on one kind of CPU its result is bit-identical in any batch
    and for any thread count.

    Args:
        pressure: `(..., samples)` in pascals, as an array or a PyTorch tensor.
        sample_rate: In hertz. Harmonics above half of it are simulated, then filtered out.
        distance: In metres: a scalar, or an array that broadcasts to the leading axes.
        water: The properties of the bubbles and the water.
        solver: `"spectral"` integrates the one-way equation over range, and has gradients for
            `pressure` and `distance`. `"fdtd"` is the two-way scheme of Song et al., and accepts a
            `profile`. `"auto"` uses the spectral solver, and falls back to the FDTD for each
            signal on which it fails or on which the FDTD is estimated to be faster.
        profile: Pairs of (metres from the source, void fraction) that replace the water's void
            fraction. They are interpolated linearly, and a repeated range is a sharp interface:
            see `bubble_layer`. `pressure` is then the incident wave, and reflections exit the path.
        accuracy_db: The target ratio of signal to solver error, from 20 to 90. The default is 60
            for the spectral solver and 45 for the FDTD.
        device: The spectral solver's device, such as `"cuda"`. By default, that of `pressure`.

    Returns:
        Pascals, shaped as `pressure`: float32 for float32 and otherwise float64, and a tensor
        given a tensor.

    Raises:
        InputError: If `pressure` is outside the model's range, or an argument is invalid.

    Examples:
        A 1 kHz tone of 100 Pa gains a second harmonic over 50 m:

        >>> import numpy as np, uwsep
        >>> tone = 100 * np.sin(2 * np.pi * 1000 * np.arange(2400) / 8000)
        >>> received = uwsep.propagate(tone, 8000, 50, uwsep.BubblyWater(damping=0.05))
        >>> (abs(np.fft.rfft(received[800:1600]))[[100, 200]] / 400).round(2)
        array([97.58,  1.25])
    """
    if solver not in SOLVERS:
        raise InputError(f"solver must be one of {', '.join(SOLVERS)}, not {solver!r}")
    pressure, distance, signals, distances_m = validate_propagation_inputs(
        pressure, sample_rate, distance, water
    )
    needs_torch = device not in (None, "cpu") or any(
        is_tensor(values) and values.requires_grad for values in (pressure, distance)
    )
    if profile is not None and solver == "spectral":
        raise InputError(
            "solver='spectral' is one-way and does not support a profile; use solver='fdtd'"
        )
    if needs_torch and (profile is not None or solver == "fdtd"):
        raise InputError(
            "the FDTD has no gradients and runs on the CPU; use solver='spectral' without a profile"
        )
    path_profile = None if profile is None else VoidFractionProfile.parse(profile)
    if water.void_fraction if path_profile is None else path_profile.fractions.any():
        check_pressure_range(signals.min(), signals.max(), water)

    rows, row_distances_m = signals.reshape(distances_m.size, -1), distances_m.ravel()
    received, is_unsolved = np.empty_like(rows), np.ones(len(rows), bool)
    with translate_solver_errors(signals, distances_m):
        if path_profile is None and solver != "fdtd":
            has_fallback = solver == "auto" and not needs_torch
            options = SolverOptions(
                accuracy_db_to_tolerance(accuracy_db, SPECTRAL_ACCURACY_DB),
                fall_back_on_failure=has_fallback,
                fall_back_on_cost=has_fallback,
            )
            medium = SpectralMedium(water, float(sample_rate))
            result = solve_spectral(pressure, distance, medium, options, device)
            if not has_fallback:
                return result
            received = result.numpy(force=True) if is_tensor(result) else result
            received = received.reshape(rows.shape)
            is_unsolved = np.isnan(received).any(axis=1)
        received[is_unsolved] = solve_fdtd(
            rows[is_unsolved],
            float(sample_rate),
            row_distances_m[is_unsolved],
            water,
            path_profile,
            accuracy_db_to_tolerance(accuracy_db, FDTD_ACCURACY_DB),
        )
    received = received.reshape(signals.shape)
    if is_tensor(pressure):
        return pressure.new_tensor(received, device=device)
    return sys.modules["torch"].from_numpy(received) if is_tensor(distance) else received


def back_propagate(
    pressure: Any,
    sample_rate: float,
    distance: Any,
    water: BubblyWater = SURFACE_WATER,
    *,
    max_gain_db: float = 30.0,
    steps: int | None = None,
    accuracy_db: float | None = None,
    device: str | None = None,
) -> Any:
    """Invert `propagate`, by running the spectral solver backwards within the recorded band.

    Given tensors, it has gradients for `pressure` and `distance`, so a model can learn both the
    recorder's gain and the range.

    Args:
        pressure: The received signals, `(..., samples)` in pascals.
        sample_rate: In hertz.
        distance: The distance to the source in metres: a scalar, or an array or a tensor that
            broadcasts to the leading axes.
        water: The water that the signals propagated through.
        max_gain_db: The maximum attenuation compensated at any frequency, since noise is amplified
            equally.
        steps: A fixed step count instead of error control, which is faster in training.
        accuracy_db: As for `propagate`.
        device: As for `propagate`.

    Returns:
        Pascals at the source, shaped as `pressure`.

    Raises:
        InputError: If the solver diverges, as it may when `pressure` or `distance` is far too high.

    Examples:
        >>> import numpy as np, uwsep
        >>> from uwsep.channel.propagation import back_propagate
        >>> ping = 100 * np.hanning(800) * np.sin(2 * np.pi * 200 * np.arange(800) / 4000)
        >>> received = uwsep.propagate(ping, 4000, 3000)
        >>> restored = back_propagate(received, 4000, 3000)
        >>> bool(abs(received - ping).max() > 10 and abs(restored - ping).max() < 0.1)
        True
    """
    pressure, distance, signals, distances_m = validate_propagation_inputs(
        pressure, sample_rate, distance, water
    )
    if water.void_fraction:
        check_pressure_range(signals.min(), signals.max(), water)
    max_gain_nepers = validate_level_db(max_gain_db, "max_gain_db", 0, 120) * math.log(10) / 20
    tolerance = accuracy_db_to_tolerance(accuracy_db, SPECTRAL_ACCURACY_DB)
    steps = None if steps is None else validate_integer(steps, "steps", maximum=1 << 20)
    medium = SpectralMedium(water, float(sample_rate), max_gain_nepers)
    with translate_solver_errors(signals, distances_m):
        return solve_spectral(pressure, distance, medium, SolverOptions(tolerance, steps), device)


def context_samples(
    sample_rate: float,
    distance: float,
    water: BubblyWater = SURFACE_WATER,
    *,
    profile: ArrayLike | None = None,
    peak: float = 1000.0,
) -> int:
    """Return the number of input samples on each side of an excerpt that affect its output.

    Args:
        sample_rate: In hertz.
        distance: The longest path, in metres.
        water: As for `propagate`.
        profile: As for `propagate`.
        peak: The maximum expected pressure, in pascals. The delay spread grows with amplitude.

    Examples:
        >>> context_samples(4000, 12_000)
        140
    """
    sample_rate = validate_sample_rate(sample_rate)
    distance = float(validate_distance(distance).max())
    if profile is not None:
        interval = VoidFractionProfile.parse(profile).extract_bubbly_interval(distance)
        if interval is None:
            return 0
        water, distance = replace(water, void_fraction=interval.fractions.max()), interval.length
    context_length = compute_context_length(water, sample_rate, distance, peak, profile is not None)
    return context_length + _CONTEXT_MARGIN_SAMPLES
