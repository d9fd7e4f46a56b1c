"""Error control for the spectral solver: the sequence of grids for each signal."""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from uwsep.channel.failures import SolverError
from uwsep.channel.spectral.equation import Grid, SpectralMedium, compute_propagating_weight
from uwsep.channel.spectral.integrator import MAX_ALIASING_RATIO
from uwsep.channel.spread import compute_spread
from uwsep.channel.water import BubblyWater
from uwsep.dsp.fft_sizes import round_up_fft_size

# The limit on n_fft × step_count. One run at this limit takes some minutes.
MAX_SAMPLE_STEPS = 1 << 32
_MARGIN_SAMPLES = 32
# The compiled march needs a multiple of this.
_SIZE_ALIGNMENT = 64
_RELATIVE_ROUNDING_ERROR = 1e-5
_MAX_DIVERGENCES = 7
# Bins that are attenuated by more than this do not determine the initial step count.
_MAX_RESOLVED_LOSS_NEPERS = 8
# Keeps the logarithm finite for a silent signal.
_MIN_CONTRACTION = 1e-9
# FDTD cell updates that cost as much as one sample of a forward and an inverse FFT.
_FDTD_UPDATES_PER_SAMPLE = 5


@dataclass(frozen=True)
class SolverOptions:
    """The spectral solver's accuracy and fallback settings.

    Attributes:
        tolerance: The error allowed in each signal, relative to its RMS.
        step_count: A fixed number of steps instead of error control.
        fall_back_on_failure: Return NaN for an unsolvable signal, for the FDTD to take over.
        fall_back_on_cost: Also return NaN once the FDTD is estimated to be faster.
    """

    tolerance: float
    step_count: int | None = None
    fall_back_on_failure: bool = False
    fall_back_on_cost: bool = False


@lru_cache(maxsize=4)
def _get_bin_properties(medium: SpectralMedium, frame_length: int) -> tuple[np.ndarray, ...]:
    """Return each bin's frequency, |excess wavenumber|, nepers per metre, and evanescent w²/q²."""
    water = medium.water
    frequency_hz = np.fft.rfftfreq(frame_length, 1 / medium.sample_rate)
    excess_wavenumber = water.excess_wavenumber(frequency_hz)
    nepers_per_m = -excess_wavenumber.imag if medium.is_backward else excess_wavenumber.imag
    evanescent_weight = 1 - compute_propagating_weight(water, frequency_hz)
    evanescent_gain = evanescent_weight / np.abs(water.detuning(frequency_hz)) ** 2
    return frequency_hz, np.abs(excess_wavenumber), nepers_per_m, evanescent_gain


class SignalProperties(NamedTuple):
    """What determines one signal's first grid and its error limit. Amplitudes are in units of γP₀.

    Attributes:
        linear_energy: The energy that the linear channel delivers.
        error_floor: The energy of the rounding error.
        max_phase_rad: The largest phase over the path among the significant bins.
        is_resonant: Whether the level at the resonance invalidates the one-way equation.
    """

    sample_count: int
    distance_m: float
    peak: float
    max_advance: int
    frame_length: int
    linear_energy: float
    error_floor: float
    max_phase_rad: float
    is_resonant: bool


def analyse_signals(
    q: np.ndarray, distances_m: list[float], medium: SpectralMedium, tolerance: float
) -> list[SignalProperties]:
    """Return the properties of each row of `q`, which do not depend on the other rows."""
    water, sample_count = medium.water, q.shape[1]
    peaks = np.abs(q).max(axis=1).astype(float)
    max_advances, rows_by_key = [], defaultdict(list)
    for row, (distance_m, peak) in enumerate(zip(distances_m, peaks.tolist(), strict=True)):
        spread = compute_spread(water, medium.sample_rate, distance_m, peak * water.stiffness)
        padded_length = sample_count + sum(spread) + _MARGIN_SAMPLES
        max_advances.append(spread[0])
        rows_by_key[distance_m, round_up_fft_size(padded_length, _SIZE_ALIGNMENT)].append(row)
    properties = {}
    for (distance_m, frame_length), rows in rows_by_key.items():
        columns = _analyse_spectra(
            q[rows], peaks[rows], distance_m, frame_length, medium, tolerance
        )
        for row, *values in zip(rows, *(column.tolist() for column in columns), strict=True):
            properties[row] = SignalProperties(
                sample_count,
                distance_m,
                float(peaks[row]),
                max_advances[row],
                frame_length,
                *values,
            )
    return [properties[row] for row in range(len(q))]


def _analyse_spectra(
    q: np.ndarray,
    peaks: np.ndarray,
    distance_m: float,
    frame_length: int,
    medium: SpectralMedium,
    tolerance: float,
) -> tuple[np.ndarray, ...]:
    """Return the fields of `SignalProperties` from `linear_energy` on, for each row."""
    water, sample_count = medium.water, q.shape[1]
    frequency_hz, radians_per_m, nepers_per_m, evanescent_gain = _get_bin_properties(
        medium, frame_length
    )
    spectrum = np.fft.rfft(q.astype(float), frame_length)
    power = (np.square(spectrum.real) + np.square(spectrum.imag)) * (2 / frame_length)
    energy = power.sum(axis=1)
    rms = np.sqrt(energy / sample_count)
    # Up to this threshold, the one-way equation agrees with the FDTD to 45 dB, as measured.
    is_resonant = (power * evanescent_gain).sum(axis=1) / sample_count > 1.5 * rms
    log_gain = np.minimum(nepers_per_m * distance_m, medium.max_gain_nepers or 0.0)
    linear_energy = (power * np.exp(2 * log_gain)).sum(axis=1)
    error_floor = _RELATIVE_ROUNDING_ERROR**2 * energy

    # A step that spans many radians of a wave's phase misses its nonlinear terms, and two such
    # runs would agree. So the initial step count resolves every significant bin.
    phase_per_q = water.softening * distance_m / water.effective_speed * 2 * np.pi * frequency_hz
    nonlinear_power = (
        power
        * np.exp(log_gain + np.maximum(log_gain, 0))
        * np.minimum(phase_per_q * rms[:, None], 1) ** 2
    )
    max_error = tolerance**2 * linear_energy + error_floor
    is_significant = np.cumsum(nonlinear_power[:, ::-1], axis=1)[:, ::-1] > max_error[:, None]
    is_significant &= log_gain > -_MAX_RESOLVED_LOSS_NEPERS
    phase_rad = radians_per_m * distance_m + 2 * phase_per_q * peaks[:, None]
    max_phase_rad = phase_rad.max(axis=1, where=is_significant, initial=1)
    return linear_energy, error_floor, max_phase_rad, is_resonant


class RunSummary(NamedTuple):
    """One row's result on one grid.

    Attributes:
        peak: The distortion's maximum magnitude.
        energy: The distortion's energy.
        change_energy: The energy of its difference from the previous run's.
    """

    aliasing_ratio: float
    peak: float
    energy: float
    change_energy: float


@np.errstate(over="ignore", invalid="ignore")  # A run may have diverged.
def summarise_runs(
    distortion: np.ndarray, previous_distortion: np.ndarray, aliasing_ratios: list[float]
) -> list[RunSummary]:
    """Return the summary of each row of `distortion`."""
    values = distortion.astype(float)
    columns = (
        np.abs(distortion).max(axis=1),
        np.square(values).sum(axis=1),
        np.square(values - previous_distortion).sum(axis=1),
    )
    rows = zip(aliasing_ratios, *(column.tolist() for column in columns), strict=True)
    return [RunSummary(*row) for row in rows]


class GridRefinement:
    """Doubles one signal's step count until two runs agree, and widens the band against aliasing.

    Attributes:
        grid: The grid to try next, or the one that was accepted.

    Raises:
        SolverError: Here or in `accept_or_refine`, if no grid meets the tolerance.
    """

    def __init__(
        self, signal: SignalProperties, medium: SpectralMedium, options: SolverOptions
    ) -> None:
        water, frame_length = medium.water, signal.frame_length
        self._signal, self._medium, self._tolerance = signal, medium, options.tolerance
        self._has_previous_result = False
        self._divergence_count = 0
        if signal.is_resonant and not medium.is_backward:
            raise SolverError(
                f"the level at the bubbles' resonance of {water.resonance:,.0f} Hz is too high for"
                " the one-way spectral solver, though solver='fdtd' may succeed"
            )

        # Signals that are expensive here need about 128 steps per sample on the FDTD.
        cell_count = 128 * medium.sample_rate * signal.distance_m / water.sound_speed
        padded_length = signal.sample_count + 2 * (signal.max_advance + _MARGIN_SAMPLES)
        update_count = max(cell_count, 1e4) * 128 * padded_length
        self._fdtd_cost = (
            update_count / _FDTD_UPDATES_PER_SAMPLE if options.fall_back_on_cost else math.inf
        )
        doubling_count = max(math.ceil(math.log2(signal.max_phase_rad / 4)), 0)
        step_count = options.step_count or 1 << doubling_count
        min_n_fft = frame_length * 3 // 2 if medium.is_backward else frame_length * 2
        n_fft = round_up_fft_size(min_n_fft, _SIZE_ALIGNMENT)
        self.grid = self._create_grid(n_fft, step_count)

    def accept_or_refine(self, run: RunSummary) -> bool:
        """Return whether the result on `grid` meets the tolerance. If not, refine `grid`."""
        has_previous_result = self._has_previous_result
        self._has_previous_result = run.aliasing_ratio < MAX_ALIASING_RATIO and run.peak < 1
        if not self._has_previous_result:
            self._divergence_count += 1
            if self._divergence_count == _MAX_DIVERGENCES:
                raise SolverError("the spectral solver diverged")
            self._refine_grid(widen_band=True)
            return False
        # The error inside the recorded band is well below the amplitude at the top of the grid's.
        is_aliased = run.aliasing_ratio > 5 * self._tolerance
        if has_previous_result and not is_aliased:
            # The difference measures the coarser run's error. At fourth order, this run has 1/16.
            energy = self._signal.linear_energy + run.energy
            if run.change_energy <= (2 * self._tolerance) ** 2 * energy + self._signal.error_floor:
                return True
        self._refine_grid(widen_band=is_aliased)
        return False

    def _refine_grid(self, *, widen_band: bool) -> None:
        n_fft = self.grid.n_fft
        if widen_band and not self._medium.is_backward:
            n_fft = round_up_fft_size(n_fft * 1.5, _SIZE_ALIGNMENT)
        self.grid = self._create_grid(n_fft, 2 * self.grid.step_count)

    def _create_grid(self, n_fft: int, step_count: int) -> Grid:
        """Choose `n_iter` from the bandwidth and the signal's peak, and check the grid's cost."""
        water, signal = self._medium.water, self._signal
        contraction = min(max((water.heat_ratio + 1) * signal.peak, _MIN_CONTRACTION), 0.5)
        n_iter = max(math.ceil(math.log(self._tolerance) / math.log(contraction)) - 1, 1)
        nyquist_hz = self._medium.sample_rate / 2 * n_fft / signal.frame_length
        if n_iter == 1 and _is_far_below_resonance(water, nyquist_hz):
            n_iter = 0
        sample_steps = n_fft * step_count
        cost = 4 * sample_steps * (2 * n_iter + 2 if n_iter else 1)
        if sample_steps > MAX_SAMPLE_STEPS or cost > self._fdtd_cost:
            raise SolverError(f"the spectral solver would need {step_count:,} steps or more")
        return Grid(signal.frame_length, n_fft, step_count, n_iter)


@lru_cache(maxsize=64)
def _is_far_below_resonance(water: BubblyWater, frequency_hz: float) -> bool:
    return bool(abs(water.detuning(frequency_hz) - 1) < 0.3)
