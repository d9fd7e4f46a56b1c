"""Discretisation of a propagation path, and the grid's numerical dispersion."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from uwsep.channel.failures import SolverError
from uwsep.channel.profile import VoidFractionProfile
from uwsep.channel.water import BubblyWater
from uwsep.dsp.bubble_fdtd import FdtdScheme
from uwsep.dsp.fft_sizes import round_up_fft_size

# A profile stores one void fraction for each cell. Uniform water stores none.
MAX_PROFILE_CELLS = 1 << 25
# Stability margins for the nonlinear terms and for float32 rounding.
_NONLINEAR_SAFETY_FACTOR = 1.1
_ROUNDING_MARGIN = 1e-6
# Avoid division by zero in bubble-free water and at DC.
_COUPLING_EPSILON = 1e-30
_MIN_PHASE_STEP_RAD = 1e-9
# μ is proportional to the void fraction, so any valid value gives the slope.
_REFERENCE_VOID_FRACTION = 1e-3
# A coarse mesh's limits: the range of its Courant number, its time step relative to the standard
# mesh's, the stiffening of the bubbles for which it stays stable, and its size.
_COARSE_COURANT_NUMBERS = np.linspace(0.6, 0.95, 36)
_MAX_COARSE_STEP_RATIO = 1.4
_COARSE_SAFETY_FACTOR = 1.15
_MIN_COARSE_OVERSAMPLING = 12
_MIN_COARSE_CELLS = 64


@dataclass(frozen=True, eq=False)
class PropagationPath:
    """The `length` metres of water from the source to the receiver, at one sample rate."""

    water: BubblyWater
    sample_rate: float
    length: float
    profile: VoidFractionProfile | None = None

    @cached_property
    def densest_water(self) -> BubblyWater:
        """The water at the maximum void fraction, which bounds the time step."""
        if self.profile is None:
            return self.water
        return replace(self.water, void_fraction=self.profile.fractions.max())

    @cached_property
    def uniform_segments(self) -> list[tuple[BubblyWater, float]]:
        """Pairs of uniform water and length in metres, whose total dispersion is the path's."""
        if self.profile is None:
            return [(self.water, self.length)]
        fractions, lengths_m = self.profile.compute_histogram()
        return [
            (replace(self.water, void_fraction=fraction), float(length_m))
            for fraction, length_m in zip(fractions, lengths_m, strict=True)
        ]

    @property
    def min_oversampling(self) -> int:
        """The minimum number of time steps per sample at which the scheme is safely stable."""
        water = self.densest_water
        max_step_rad = 1 / max(1 / 0.8, math.sqrt(water.coupling), 2 * water.loss)
        stable_rate_hz = water.angular_resonance / max_step_rad
        single_cell_rate_hz = 2 * water.sound_speed / self.length
        return round_up_fft_size(
            max(stable_rate_hz / self.sample_rate, single_cell_rate_hz / self.sample_rate, 4)
        )

    @cached_property
    def coarse_mesh(self) -> Mesh | None:
        """The stable mesh with the fewest cell updates whose dispersion still cancels, if any.

        Longer cells and steps need much less inertia, which raises the bubbles' resonance. So this
        mesh is accurate only far below the resonance.
        """
        water, candidates = self.densest_water, []
        oversampling = max(self.min_oversampling / _MAX_COARSE_STEP_RATIO, _MIN_COARSE_OVERSAMPLING)
        while (oversampling := round_up_fft_size(oversampling)) <= self.min_oversampling:
            x = water.angular_resonance / (self.sample_rate * oversampling)
            courant = _COARSE_COURANT_NUMBERS
            stiffness = _COARSE_SAFETY_FACTOR * x**2 * (1 + water.coupling / (1 - courant**2))
            is_stable = 4 * _compute_inertia(water, x, courant) >= stiffness + 2 * water.loss * x
            cells_per_courant = self.length * self.sample_rate * oversampling / water.sound_speed
            is_valid = is_stable & (courant * cells_per_courant >= _MIN_COARSE_CELLS)
            candidates += [
                (value * oversampling**2, oversampling, math.ceil(value * cells_per_courant))
                for value in courant[is_valid].tolist()
            ]
            oversampling += 1
        return Mesh(self, *min(candidates)[1:]) if candidates else None


def _compute_inertia[T: (float, np.ndarray)](water: BubblyWater, x: float, courant: T) -> T:
    """Return the inertia that cancels the numerical dispersion, at a time step of x = ω₀τ.

    That dispersion grows as ω³, as the bubbles' own does.
    """
    grid_dispersion = ((1 + water.coupling) / courant**2 - 1) * (1 + water.coupling)
    excess_dispersion = grid_dispersion / max(12 * water.coupling, _COUPLING_EPSILON)
    return 1 - excess_dispersion * x**2 + water.loss * x / 2


class Mesh:
    """The cells and the time step for `path`, at `oversampling` time steps per sample.

    Unless `coarse_cell_count` is given, the cells are as short as stability allows.
    """

    def __init__(
        self, path: PropagationPath, oversampling: int, coarse_cell_count: int | None = None
    ) -> None:
        self.path, self.oversampling = path, oversampling
        self.is_coarse = coarse_cell_count is not None
        water = path.densest_water
        coupling, damping = water.coupling, water.loss
        self.time_step_s = 1 / (path.sample_rate * oversampling)
        x = water.angular_resonance * self.time_step_s  # ω₀τ

        min_inertia = 1 - x**2 * (1 / 4 + coupling / 6)
        denominator = 4 * min_inertia - x**2 - 2 * damping * x
        max_courant_squared = (
            1 - _NONLINEAR_SAFETY_FACTOR * coupling * x**2 / denominator - _ROUNDING_MARGIN
        )
        distance_per_step_m = water.sound_speed * self.time_step_s
        self.cell_count = coarse_cell_count or math.floor(
            path.length * math.sqrt(max_courant_squared) / distance_per_step_m
        )
        self.spacing = path.length / self.cell_count
        courant = distance_per_step_m / self.spacing
        inertia = _compute_inertia(water, x, courant)
        inertia = inertia if self.is_coarse else max(inertia, min_inertia)
        self.scheme = FdtdScheme(courant, x, damping, water.heat_ratio, inertia)

    @cached_property
    def first_cell(self) -> int:
        """The index of the cell at range 0. With an interface there, the source precedes it."""
        profile = self.path.profile
        return int(profile is not None and profile.ranges[1] == 0)

    def compute_coupling(self, dtype: np.dtype) -> np.ndarray:
        """Return μ for each cell, from the source's to the one after the receiver's."""
        if self.path.profile is None:
            return np.broadcast_to(np.array(self.path.water.coupling, dtype), self.cell_count + 2)
        return self._profile_coupling.astype(dtype)

    def compute_travel_steps(self, cell_indices: np.ndarray) -> np.ndarray:
        """Return the low-frequency travel time from the source to `cell_indices`, in time steps."""
        if self.path.profile is None:
            return cell_indices * math.sqrt(1 + self.path.water.coupling) / self.scheme.courant
        steps_per_cell = np.sqrt(1 + self._profile_coupling) / self.scheme.courant
        travel_steps = np.cumsum(steps_per_cell) - steps_per_cell / 2 - steps_per_cell[0] / 2
        return travel_steps[cell_indices]

    def compute_injection_filter(self, frequency_hz: np.ndarray) -> np.ndarray:
        """Return the increment per step with which a transparent source emits a unit wave."""
        phase_step = np.maximum(2 * np.pi * frequency_hz * self.time_step_s, _MIN_PHASE_STEP_RAD)
        wavenumber = self.scheme.compute_wavenumber(phase_step, self._profile_coupling[0])
        return 2j * self.scheme.courant**2 * np.sin(wavenumber) / np.expm1(1j * phase_step)

    def compute_exponents(self, frequency_hz: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the log of the exact linear transfer function, and that minus the grid's."""
        phase_step = 2 * np.pi * frequency_hz * self.time_step_s
        exact_exponent, exponent_error = np.zeros((2, len(frequency_hz)), complex)
        for water, length_m in self.path.uniform_segments:
            grid_wavenumber = (
                self.scheme.compute_wavenumber(phase_step, water.coupling) / self.spacing
            )
            exact_exponent -= 1j * water.excess_wavenumber(frequency_hz) * length_m
            exponent_error -= 1j * (water.wavenumber(frequency_hz) - grid_wavenumber) * length_m
        return exact_exponent, exponent_error

    @cached_property
    def _profile_coupling(self) -> np.ndarray:
        assert self.path.profile is not None
        if self.cell_count > MAX_PROFILE_CELLS:
            raise SolverError(
                f"the profile would need {self.cell_count:,} cells, above the limit of"
                f" {MAX_PROFILE_CELLS:,}"
            )
        edges_m = (np.arange(-self.first_cell, self.cell_count + 3) - 0.5) * self.spacing
        reference_water = replace(self.path.densest_water, void_fraction=_REFERENCE_VOID_FRACTION)
        coupling_slope = reference_water.coupling / _REFERENCE_VOID_FRACTION
        return self.path.profile.compute_cell_means(edges_m) * coupling_slope
