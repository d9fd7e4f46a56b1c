"""Water with bubbles of one radius, and its linear acoustic properties."""

import math
from dataclasses import dataclass
from numbers import Real

import numpy as np

from uwsep.support.checks import convert_to_array
from uwsep.support.errors import InputError

ATMOSPHERIC_PRESSURE_PA = 101_325.0
GRAVITY_M_PER_S2 = 9.80665
# Above this, bubbles no longer pulsate independently of each other.
MAX_VOID_FRACTION = 0.01
# Non-zero damping keeps the resonance finite, and selects the decaying root of k.
_MIN_DAMPING = 1e-9

# Each parameter's minimum, maximum, and description for error messages.
_PARAMETER_LIMITS = {
    "radius": (1e-6, 0.1, "from 1e-6 to 0.1 (metres: 100 µm is 100e-6)"),
    "void_fraction": (0.0, MAX_VOID_FRACTION, f"from 0 to {MAX_VOID_FRACTION}"),
    "damping": (0.0, 10.0, "from 0 to 10, or None for the viscous damping"),
    "depth": (0.0, 11_000.0, "from 0 to 11,000 (metres below the surface)"),
    "sound_speed": (500.0, 3000.0, "from 500 to 3,000 (m/s)"),
    "density": (500.0, 3000.0, "from 500 to 3,000 (kg/m³)"),
    "heat_ratio": (1.0, 1.7, "from 1 to 1.7"),
    "viscosity": (0.0, 1e-3, "from 0 to 0.001 (m²/s)"),
}


@dataclass(frozen=True)
class BubblyWater:
    """Water with gas bubbles of one radius: equations 1–2 of Song et al. (doi:10.3390/rs16040653).

    With w the relative change of a bubble's volume and q the pressure over γP₀:

        w_tt/ω₀² + δ w_t/ω₀ + w + q = (γ+1) w²/2 + (2 w w_tt + w_t²) / 6ω₀²
        q_xx − q_tt/c² = −(μ/c²) w_tt

    Attributes:
        radius: A bubble's radius at rest, in metres.
        void_fraction: The fraction of the volume that is gas.
        damping: δ, the inverse of the resonance's Q factor. None gives the viscous 4ν / ω₀R².
        depth: Metres below the surface, which set the static pressure P₀.
        sound_speed: c, in the water without its bubbles, in m/s.
        density: ρ, in kg/m³.
        heat_ratio: γ, the gas's ratio of specific heats.
        viscosity: ν, kinematic, in m²/s.

    Examples:
        >>> import uwsep
        >>> water = uwsep.BubblyWater()
        >>> round(water.resonance), round(water.effective_speed)
        (32430, 1391)
    """

    radius: float = 100e-6
    void_fraction: float = 1e-5
    damping: float | None = None
    depth: float = 0.0
    sound_speed: float = 1500.0
    density: float = 1025.0
    heat_ratio: float = 1.4
    viscosity: float = 1.4e-6

    def __post_init__(self) -> None:
        for name, (minimum, maximum, description) in _PARAMETER_LIMITS.items():
            value = getattr(self, name)
            if name == "damping" and value is None:
                continue
            is_number = isinstance(value, Real) and not isinstance(value, bool)
            if not (is_number and minimum <= float(value) <= maximum):
                raise InputError(f"the water's {name} must be {description}, not {value!r}")
            object.__setattr__(self, name, float(value))

    @property
    def stiffness(self) -> float:
        """γP₀, the gas's bulk modulus in pascals, and the unit of q."""
        return self.heat_ratio * (
            ATMOSPHERIC_PRESSURE_PA + self.density * GRAVITY_M_PER_S2 * self.depth
        )

    @property
    def angular_resonance(self) -> float:
        """ω₀ = √(3γP₀/ρ) / R, in radians per second."""
        return math.sqrt(3 * self.stiffness / self.density) / self.radius

    @property
    def resonance(self) -> float:
        """The bubbles' resonance in hertz."""
        return self.angular_resonance / (2 * math.pi)

    @property
    def loss(self) -> float:
        """δ as the solvers use it: `damping`, or else the viscous value."""
        viscous_damping = 4 * self.viscosity / (self.angular_resonance * self.radius**2)
        return max(viscous_damping if self.damping is None else self.damping, _MIN_DAMPING)

    @property
    def coupling(self) -> float:
        """μ = ρc²φ / γP₀, the bubbles' compressibility over the water's."""
        return self.density * self.sound_speed**2 * self.void_fraction / self.stiffness

    @property
    def effective_speed(self) -> float:
        """c / √(1 + μ), the speed of sound far below the resonance, in m/s."""
        return self.sound_speed / math.sqrt(1 + self.coupling)

    @property
    def softening(self) -> float:
        """The relative increase in propagation speed over c_e, per unit of q."""
        return (self.heat_ratio + 1) / 2 * self.coupling / (1 + self.coupling)

    @property
    def pressure_range(self) -> tuple[float, float]:
        """The pressures in pascals beyond which a bubble has no equilibrium, or no volume."""
        quadratic = (self.heat_ratio + 1) / 2
        return -self.stiffness / (4 * quadratic), self.stiffness * (1 + quadratic)

    def detuning(self, frequency: np.ndarray | float) -> np.ndarray:
        """Return D = 1 − (ω/ω₀)² + iδω/ω₀ at `frequency` in hertz. A linear wave has w = −q/D."""
        ratio = convert_to_array(frequency) / self.resonance
        return 1 - ratio**2 + 1j * self.loss * ratio

    def wavenumber(self, frequency: np.ndarray) -> np.ndarray:
        """Return k = (ω/c) √(1 + μ/D) in radians per metre. A linear wave is exp(iωt − ikx)."""
        refractive_index = np.sqrt(1 + self.coupling / self.detuning(frequency))
        return 2 * np.pi * convert_to_array(frequency) / self.sound_speed * refractive_index

    def excess_wavenumber(self, frequency: np.ndarray) -> np.ndarray:
        """Return k − ω/c_e: the dispersion and loss that remain once travel time is removed."""
        return (
            self.wavenumber(frequency)
            - 2 * np.pi * convert_to_array(frequency) / self.effective_speed
        )


SURFACE_WATER = BubblyWater()
