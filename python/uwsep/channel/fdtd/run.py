"""One signal's FDTD run: resampling to and from the grid's rate, and error control."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from uwsep.channel.failures import SolverError
from uwsep.channel.fdtd.error_model import POWER_EPSILON, ErrorModel, get_error_model
from uwsep.channel.fdtd.grid import Mesh, PropagationPath
from uwsep.channel.spread import compute_spread
from uwsep.dsp.bubble_fdtd import FdtdLine
from uwsep.dsp.fft_sizes import round_up_fft_size

# For one signal, MAX_UPDATES takes about half an hour, and MAX_STEPS about 3 GB.
MAX_UPDATES = 2e13
MAX_STEPS = 1 << 26
_MAX_DIVERGENCES = 2
# A coarse mesh is stable up to this pressure, in units of γP₀.
_MAX_COARSE_AMPLITUDE = 0.025
# The predicted distortion omits the harmonics above the band, and a rejected run is wasted.
_PREDICTION_SAFETY_FACTOR = 8
# Above this fraction of the energy, higher harmonics invalidate a first-order prediction.
_MAX_PREDICTED_DISTORTION = 0.05
# The length of the fade at each end of a run, in samples.
_TAPER_LENGTH = 8
# An error below this fraction of the transmitted energy is always accepted.
_RELATIVE_ERROR_FLOOR = 1e-10

get_mesh: Callable[[PropagationPath, int], Mesh] = lru_cache(maxsize=8)(Mesh)


@lru_cache(maxsize=2)
def _get_phase_ramp(cycles_per_bin: float, bin_count: int) -> np.ndarray:
    return np.exp(2j * np.pi * cycles_per_bin * np.arange(bin_count))


class FdtdRun:
    """Starts on the coarsest stable grid, and refines it until the error is within `tolerance`.

    The grid's linear error is known exactly, so a filter removes it from the received signal.
    What remains is its effect on the distortion, which is estimated from each result.

    Attributes:
        mesh: The grid to try next, or the one that was accepted.
        received_pressure: `(probes, samples)` in units of γP₀, once a grid has been accepted.
    """

    def __init__(
        self, q: np.ndarray, path: PropagationPath, tolerance: float, probe_count: int = 1
    ) -> None:
        self._q, self._path, self._tolerance, self._probe_count = q, path, tolerance, probe_count
        self._divergence_count = 0
        peak_pa = float(np.abs(q).max()) * path.water.stiffness
        max_advance, _ = compute_spread(path.densest_water, path.sample_rate, path.length, peak_pa)
        self._padding = -(-(max_advance + _TAPER_LENGTH + 4 + self._estimate_ringing()) // 8) * 8
        self._padded_length = len(q) + 2 * self._padding
        self._n_fft = round_up_fft_size(self._padded_length + min(3 * len(q), 4096), 2)
        self._spectrum = np.fft.rfft(np.pad(q, (self._padding, 0)), self._n_fft, norm="forward")
        self._spectrum[-1] /= 2
        self._power = np.abs(self._spectrum.astype(complex)) ** 2
        self.mesh = self._create_mesh(path.min_oversampling)
        if probe_count == 1 and path.coarse_mesh and self._is_likely_accurate(path.coarse_mesh):
            self.mesh = path.coarse_mesh
        self.received_pressure: np.ndarray | None = None

    def create_line(self) -> FdtdLine:
        """Return the kernel's input for `mesh`."""
        mesh, path, spectrum = self.mesh, self._path, self._spectrum
        if path.profile is not None:
            frequency_hz = np.fft.rfftfreq(self._n_fft, 1 / path.sample_rate)
            spectrum = spectrum * mesh.compute_injection_filter(frequency_hz).astype(spectrum.dtype)
        # NumPy computes an unscaled float32 transform in float64, which is five times slower.
        n_fft = self._n_fft * mesh.oversampling
        source = np.fft.irfft(spectrum * n_fft, n_fft)
        source = self._apply_taper(source[: self._padded_length * mesh.oversampling])
        probe_cells = self._probe_cells
        start_steps = mesh.compute_travel_steps(probe_cells).astype(np.int64)
        coupling = mesh.compute_coupling(source.dtype)
        is_transparent = path.profile is not None
        return FdtdLine(mesh.scheme, source, coupling, probe_cells, start_steps, is_transparent)

    def compute_probe_locations(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each probe's range in metres and its travel time in seconds."""
        mesh, probe_cells = self.mesh, self._probe_cells
        origin_steps = mesh.compute_travel_steps(np.array(mesh.first_cell))
        travel_steps = mesh.compute_travel_steps(probe_cells) - origin_steps
        return (probe_cells - mesh.first_cell) * mesh.spacing, travel_steps * mesh.time_step_s

    def process_records(self, records: np.ndarray | None) -> None:
        """Set `received_pressure` from the kernel's output, or else refine `mesh`."""
        oversampling = self.mesh.oversampling
        if records is None and self.mesh.is_coarse:
            self.mesh = self._create_mesh(self._path.min_oversampling)
            return
        if records is None:
            self._divergence_count += 1
            if self._divergence_count == _MAX_DIVERGENCES:
                raise SolverError("a bubble's volume leaves the model's range along the path")
            self.mesh = self._create_mesh(2 * oversampling)
            return
        fractional_delays = self.mesh.compute_travel_steps(self._probe_cells) % 1
        band_ratio = np.clip(2.4 * self._path.water.resonance / self._path.sample_rate, 2, 16)
        bin_count = int(self._n_fft // 2 * min(band_ratio, oversampling / 2))
        spectrum = self._compute_probe_spectrum(records[-1], fractional_delays[-1], bin_count)
        in_band_count = len(self._spectrum)
        spectrum[:in_band_count] *= self._get_error_model(self.mesh, bin_count).correction
        if (finer_mesh := self._select_mesh(spectrum)) is not self.mesh:
            self.mesh = self._create_mesh(finer_mesh.oversampling)
            return
        intermediate_spectra = [
            self._compute_probe_spectrum(record, delay_steps, in_band_count)
            for record, delay_steps in zip(records[:-1], fractional_delays[:-1], strict=True)
        ]
        spectra = np.stack([*intermediate_spectra, spectrum[:in_band_count]])
        spectra[:, -1] *= 2
        padded = np.fft.irfft(spectra, self._n_fft, norm="forward")
        trimmed = padded[:, self._padding : self._padding + len(self._q)]
        self.received_pressure = trimmed.astype(self._q.dtype)

    @property
    def _probe_cells(self) -> np.ndarray:
        positions = np.linspace(self.mesh.cell_count, 0, self._probe_count)[::-1]
        return np.rint(positions).astype(np.int64) + self.mesh.first_cell

    def _estimate_ringing(self) -> int:
        """Return the samples for which the interpolated signal rings beyond its ends.

        This is long when the signal has energy near the Nyquist frequency.
        """
        power = np.abs(np.fft.rfft(self._q.astype(float))) ** 2
        edge_ratio = power[-max(len(power) // 16, 1) :].mean() / max(power.mean(), POWER_EPSILON)
        return int(min(edge_ratio / self._tolerance**2 / len(self._q), 4 * len(self._q), 512))

    def _apply_taper(self, signal: np.ndarray) -> np.ndarray:
        step_count = _TAPER_LENGTH * self.mesh.oversampling
        fade_in = np.sin(np.pi / 2 * np.arange(step_count) / step_count) ** 2
        signal[:step_count] *= fade_in
        signal[-step_count:] *= fade_in[::-1]
        return signal

    def _compute_probe_spectrum(
        self, record: np.ndarray, delay_steps: float, bin_count: int
    ) -> np.ndarray:
        """Return the spectrum of `record`, with its fractional delay of `delay_steps` removed."""
        n_fft = self._n_fft * self.mesh.oversampling
        spectrum = np.fft.rfft(self._apply_taper(record), n_fft, norm="forward")[:bin_count]
        return spectrum * _get_phase_ramp(delay_steps / n_fft, bin_count)

    def _get_error_model(self, mesh: Mesh, bin_count: int) -> ErrorModel:
        # A field is not corrected, since each range would need its own filter.
        return get_error_model(mesh, self._n_fft, bin_count, self._probe_count == 1)

    def _is_likely_accurate(self, mesh: Mesh) -> bool:
        """Predict the error on `mesh`, from a first-order estimate of the distortion."""
        path, water = self._path, self._path.densest_water
        if np.abs(self._q).max() > _MAX_COARSE_AMPLITUDE:
            return False
        model = self._get_error_model(mesh, len(self._power))
        linear_power = self._power * np.abs(model.linear_response) ** 2
        radians_per_s = 2 * np.pi * np.fft.rfftfreq(self._n_fft, 1 / path.sample_rate)
        shift_s = water.softening * path.length / water.effective_speed * self._q.std(dtype=float)
        distortion_power = linear_power * np.minimum(shift_s * radians_per_s, 1) ** 2
        if distortion_power.sum() > _MAX_PREDICTED_DISTORTION * linear_power.sum():
            return False
        error = model.estimate_error(self._power, _PREDICTION_SAFETY_FACTOR * distortion_power)
        return error <= self._compute_max_error(linear_power)

    def _select_mesh(self, spectrum: np.ndarray) -> Mesh:
        """Return `mesh` if the received `spectrum` meets the tolerance, or else a finer mesh."""
        path, mesh, in_band = self._path, self.mesh, slice(len(self._power))
        model = self._get_error_model(mesh, len(spectrum))
        distortion_power = np.square(spectrum.real) + np.square(spectrum.imag)
        max_error = self._compute_max_error(distortion_power[in_band])
        linear_spectrum = self._spectrum * model.linear_response
        distortion_power[in_band] = np.abs(spectrum[in_band] - linear_spectrum) ** 2
        while not model.estimate_error(self._power, distortion_power) <= max_error:
            oversampling = round_up_fft_size(mesh.oversampling + 1)
            mesh = get_mesh(path, path.min_oversampling if mesh.is_coarse else oversampling)
            # Extrapolation to a much finer grid is unreliable, so estimate again at this one.
            if mesh.oversampling >= 3 * self.mesh.oversampling:
                break
            model = self._get_error_model(mesh, len(spectrum))
        return mesh

    def _compute_max_error(self, received_power: np.ndarray) -> float:
        error_floor = _RELATIVE_ERROR_FLOOR * self._power.sum()
        return float(self._tolerance**2 * received_power.sum() + error_floor)

    def _create_mesh(self, oversampling: int) -> Mesh:
        mesh = get_mesh(self._path, oversampling)
        step_count = self._padded_length * oversampling
        if step_count * self._probe_count > MAX_STEPS or step_count * mesh.cell_count > MAX_UPDATES:
            raise SolverError(
                f"the FDTD would need {step_count:,} steps on each of {mesh.cell_count:,} cells"
            )
        return mesh
