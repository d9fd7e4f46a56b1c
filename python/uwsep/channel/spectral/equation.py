"""The one-way equation's coefficients, and the weights of a step in range.

The pressure spectrum is split as Q = A + B·N. N is the spectrum of the bubble equation's
right-hand side, A is the forward wave, and B·N is the small backward wave that N generates:

    A_x = −i(k − ω/c_e) A + iμω² N / (2kc²D)        W = (N − Q) / D
"""

import math
from dataclasses import dataclass

import numpy as np

from uwsep.channel.spectral.arrays import Array, convert_like, get_array_module
from uwsep.channel.water import BubblyWater

# The length of the fade at each end of a frame, in samples.
_TAPER_LENGTH = 8
# Avoid division by zero: in bubble-free water, and at DC.
_MIN_RESONANCE_WIDTH = 1e-12
_MIN_FORCED_WEIGHT = 1e-9
# Below this |z|, the φ functions use a Taylor series, to avoid cancellation.
_TAYLOR_THRESHOLD = 0.02


@dataclass(frozen=True)
class Grid:
    """The discretisation of one signal in time and range.

    Attributes:
        frame_length: Samples at the caller's sample rate, padding included. It is even.
        n_fft: Samples after upsampling the frame, which adds bandwidth for harmonics.
        step_count: Steps in range.
        n_iter: Fixed-point iterations of W and N. 0 selects an approximation that holds at
            moderate levels far below the resonance, and needs a quarter of the FFTs.
    """

    frame_length: int
    n_fft: int
    step_count: int
    n_iter: int


@dataclass(frozen=True)
class SpectralMedium:
    """The water, the sample rate and the direction of propagation.

    Attributes:
        max_gain_nepers: Set for back-propagation, which stays within the recorded band and
            compensates at most this attenuation at any frequency.
    """

    water: BubblyWater
    sample_rate: float
    max_gain_nepers: float | None = None

    @property
    def is_backward(self) -> bool:
        """Whether propagation is from the receiver to the source."""
        return self.max_gain_nepers is not None

    def compute_exponent(self, frequency_hz: np.ndarray, distance_m: Array) -> Array:
        """Return the logarithm of the linear transfer function over `distance_m`."""
        exponent_per_m = -1j * self.water.excess_wavenumber(frequency_hz)
        exponent = convert_like(exponent_per_m, distance_m, keep_dtype=True) * distance_m
        if not self.is_backward:
            return exponent
        return exponent.real.clip(max=self.max_gain_nepers) + 1j * exponent.imag


def compute_propagating_weight(water: BubblyWater, frequency_hz: np.ndarray) -> np.ndarray:
    """Return 1 for propagating waves, falling to 0 near the resonance, where waves are evanescent.

    An evanescent wave drives the nearest bubbles strongly, but their distortion cancels against
    its image in the source. The one-way equation would propagate that distortion, so such a wave
    is treated as linear.
    """
    detuning = water.detuning(frequency_hz)
    decay = np.sqrt(1 + water.coupling / detuning).imag
    return 1 / (1 + (decay / 0.03) ** 2 * (0.15 / np.abs(detuning)) ** 8)


class OneWayEquation:
    """The equation's coefficients for one frame size, as NumPy arrays in double precision.

    `OneWayProblem` describes the attributes, and `Grid` the arguments.
    """

    def __init__(
        self, medium: SpectralMedium, frame_length: int, n_fft: int, is_iterated: bool
    ) -> None:
        water, self.medium = medium.water, medium
        frequency_hz = np.arange(n_fft // 2 + 1) * (medium.sample_rate / frame_length)
        self.frequency_hz = frequency_hz
        band_mask = np.arange(len(frequency_hz)) < n_fft // 2
        if medium.is_backward:
            band_mask[frame_length // 2 + 1 :] = False

        detuning, coupling = water.detuning(frequency_hz), water.coupling
        refractive_index, dc_index = np.sqrt(1 + coupling / detuning), math.sqrt(1 + coupling)
        strength = band_mask * coupling / (2 * refractive_index * detuning)
        # At the resonance no wave propagates, and A and B·N are large terms that cancel. There the
        # forced part of A is moved into B·N, which keeps the integration stable.
        resonance_width = max(min(0.04, coupling / 4), _MIN_RESONANCE_WIDTH)
        forced_weight = 1 / (1 + (np.abs(detuning) / resonance_width) ** 8)
        forced_weight[np.abs(detuning) > 0.2] = 0
        index_mismatch = np.where(
            forced_weight > _MIN_FORCED_WEIGHT, refractive_index - dc_index, np.inf
        )
        bound_gain = strength * (1 / (refractive_index + dc_index) + forced_weight / index_mismatch)
        forcing = 2j * np.pi * frequency_hz / water.sound_speed * strength * (1 - forced_weight)

        ratio = frequency_hz / water.resonance
        self.quadratic = (water.heat_ratio + 1) / 2
        self.feedback = self.quadratic * (1 - bound_gain[0].real)
        # Far below the resonance, the terms in w_t and w_tt equal this filter on w and on w².
        inertia = 1 if is_iterated else 1 - ratio**2 / (12 * self.quadratic)
        term_weight = 1 if is_iterated else self.quadratic * inertia

        pressure_to_volume = -1.0 * band_mask * inertia / detuning
        self.forcing = forcing * term_weight * pressure_to_volume
        filters = [
            1j * ratio / math.sqrt(6),
            -(ratio**2) / 3,
            band_mask * (1 - bound_gain) / detuning,
            pressure_to_volume * compute_propagating_weight(water, frequency_hz),
            pressure_to_volume * bound_gain * term_weight,
            -1.0 * band_mask * detuning / inertia,
            bound_gain * term_weight,
        ]
        self.filters = np.stack(filters)
        edge_distance = np.minimum(np.arange(n_fft), np.arange(n_fft)[::-1]) * frame_length / n_fft
        self.taper = np.sin(np.pi / 2 * np.minimum(edge_distance / _TAPER_LENGTH, 1)) ** 2

    def compute_step_weights(self, distance_m: Array, step_count: int) -> Array:
        """Return the step weights of Cox and Matthews' fourth-order exponential Runge–Kutta.

        The last row is the linear response over all the steps.
        """
        xp = get_array_module(distance_m)
        z = self.medium.compute_exponent(self.frequency_hz, distance_m) / step_count
        step_forcing = convert_like(self.forcing, z) * (distance_m / step_count)
        half_propagator = xp.exp(z / 2)
        propagator = half_propagator * half_propagator
        phi_1, phi_2, phi_3 = _compute_phi_functions(z, propagator)
        weights = [
            half_propagator,
            step_forcing * _compute_phi_functions(z / 2, half_propagator)[0] / 2,
            propagator,
            step_forcing * (phi_1 - 3 * phi_2 + 4 * phi_3),
            step_forcing * (2 * phi_2 - 4 * phi_3),
            step_forcing * (4 * phi_3 - phi_2),
            xp.exp(z * step_count),
        ]
        return xp.stack(weights)


def _compute_phi_functions(z: Array, exp_z: Array) -> tuple[Array, Array, Array]:
    """Return φ₁ to φ₃, where φₙ(z) = Σ zʲ / (j + n)!."""
    xp = get_array_module(z)
    is_small = abs(z) < _TAYLOR_THRESHOLD
    small_z, large_z = xp.where(is_small, z, 0), xp.where(is_small, 1, z)
    phi_3 = xp.where(
        is_small,
        1 / 6 + small_z * (1 / 24 + small_z * (1 / 120 + small_z / 720)),
        (exp_z - 1 - large_z - large_z * large_z / 2) / (large_z * large_z * large_z),
    )
    phi_2 = 0.5 + z * phi_3
    return 1 + z * phi_2, phi_2, phi_3
