"""A mesh's error in each frequency bin, and the filter that removes its linear part."""

from functools import lru_cache

import numpy as np

from uwsep.channel.fdtd.grid import Mesh

# Avoids division by zero for a silent signal.
POWER_EPSILON = 1e-300
# The correction filter's limits: its gain, and the attenuation beyond which it is not applied.
_MAX_CORRECTION_NEPERS = 0.5
_MAX_CORRECTED_LOSS_NEPERS = 7


class ErrorModel:
    """The error of `mesh` on the first `bin_count` bins of an FFT of `n_fft` input samples.

    Attributes:
        linear_response: The exact transfer function, on the bins of the input's band.
        correction: The filter that removes the mesh's linear error from those bins. It is 1 unless
            `is_corrected`.
    """

    def __init__(self, mesh: Mesh, n_fft: int, bin_count: int, is_corrected: bool) -> None:
        path, in_band = mesh.path, slice(n_fft // 2 + 1)
        bins = np.arange(bin_count)
        exact_exponent, exponent_error = mesh.compute_exponents(bins * (path.sample_rate / n_fft))
        log_gain = np.clip(exponent_error.real, -_MAX_CORRECTION_NEPERS, _MAX_CORRECTION_NEPERS)
        is_passband = is_corrected & (exact_exponent.real > -_MAX_CORRECTED_LOSS_NEPERS)
        log_correction = (log_gain + 1j * exponent_error.imag) * is_passband
        self.linear_response = np.exp(exact_exponent[in_band])
        self.correction = np.exp(log_correction[in_band])

        # A phase error accumulates only over the wave's attenuation length. A harmonic above the
        # band contributes only over its coherence length with the waves that generate it.
        path_fraction = 1 / np.maximum(np.abs(exact_exponent) / 4, 1)
        path_fraction[in_band] = 1 / np.maximum(-exact_exponent[in_band].real, 1)
        radians_per_step = 2 * np.pi * bins / n_fft / mesh.oversampling
        amplitude_error = radians_per_step**2 / 4
        linear_error = np.minimum(np.abs(exponent_error - log_correction), 2) ** 2
        if mesh.is_coarse:  # Its inertia changes the bubbles' response, and so the distortion.
            frequency_ratio = radians_per_step / mesh.scheme.time_step
            amplitude_error += abs(1 - mesh.scheme.inertia) * frequency_ratio**2
        if mesh.is_coarse and path.profile is not None:
            # An interface's reflection is in error by about the square of the phase per cell.
            refractive_index = np.sqrt(1 + path.densest_water.coupling)
            reflection = (refractive_index - 1) / (refractive_index + 1)
            radians_per_cell = radians_per_step * refractive_index / mesh.scheme.courant
            linear_error += (2 * reflection * radians_per_cell**2) ** 2
        phase_error = np.minimum(np.abs(exponent_error) * path_fraction, 2)
        self._wave_error = phase_error**2 + amplitude_error**2
        self._linear_error = linear_error[in_band] * np.abs(self.linear_response) ** 2

    def estimate_error(self, transmitted_power: np.ndarray, distortion_power: np.ndarray) -> float:
        """Return the error's energy, from the power in the input's band and in all the bins."""
        in_band_error = np.sum(transmitted_power * self._wave_error[: len(transmitted_power)])
        primary_wave_error = in_band_error / max(transmitted_power.sum(), POWER_EPSILON)
        distortion_error = 4 * np.minimum(self._wave_error + primary_wave_error, 1)
        return float(
            np.sum(distortion_power * distortion_error)
            + np.sum(transmitted_power * self._linear_error)
        )


get_error_model = lru_cache(maxsize=32)(ErrorModel)
