"""The likelihood of each time-frequency point under an arrival, and its maximisation.

A point's direction in channel space has an angular central Gaussian density,
p(x) ∝ 1 / (det R (xᴴR⁻¹x)^M), whose heavy tails tolerate points at which two sources overlap.
An *arrival* is `(3, channels)`: delays in seconds, their rates of change, and log gains.
"""

import numpy as np

from uwsep.doa.correlation import cycles_to_phasors
from uwsep.doa.geometry import ArrayGeometry
from uwsep.doa.points import TimeFrequencyPoints
from uwsep.dsp.beamforming import compute_steering_misfit

_MISMATCH_FRACTION = 5e-4  # of a point's power, which fits no direction
_LEAKAGE_FRACTION = 0.12
_BANDS_PER_OCTAVE = 4
_RATE_PRIOR_WEIGHT = 3e-3  # of the zero-mean prior on delay rates, in squared segment lengths
_MIN_RATE_PRIOR_WEIGHT_S2 = 1e-9
_MAX_GAIN_NEPERS, _MAX_GAIN_STEP_NEPERS = 2.5, 0.6
_MAX_DEGREES_OF_FREEDOM = 5
_MIN_QUADRATIC_FORM = 1e-6
_RELATIVE_DAMPING, _ABSOLUTE_DAMPING = 1e-4, 1e-30


class PointModel:
    """The densities of one segment's points, each relative to the background density."""

    def __init__(self, points: TimeFrequencyPoints, geometry: ArrayGeometry) -> None:
        self.points, self.geometry = points, geometry
        channel_count = geometry.channel_count
        # The channels of a large array are not statistically independent.
        self.degrees_of_freedom = min(channel_count - 1, _MAX_DEGREES_OF_FREEDOM)
        point_bands = np.round(np.log2(points.frequencies_hz) * _BANDS_PER_OCTAVE)
        bands, self._band_indices = np.unique(point_bands, return_inverse=True)
        frequencies_hz = 2.0 ** (bands.astype(float) / _BANDS_PER_OCTAVE)
        identity = np.eye(channel_count)
        diffuse_coherence = geometry.compute_diffuse_coherence(frequencies_hz).T
        # Other sources leak into every point, and more so at short wavelengths.
        pair_count = identity.size - channel_count
        incoherence = (1 - diffuse_coherence).sum(axis=(1, 2), keepdims=True) / pair_count
        # Without equal diagonal loading, the background density would dominate wherever its
        # coherence has low rank, as on a line array.
        loading = (_MISMATCH_FRACTION + _LEAKAGE_FRACTION * incoherence) * identity
        source_coherence = geometry.compute_source_coherence(frequencies_hz, None).T + loading
        diffuse_coherence = diffuse_coherence + loading
        source_precision = np.linalg.inv(source_coherence)
        self._fisher_information = source_precision * source_coherence - identity
        self._precision = self._expand_to_points(source_precision)

        zero_arrival = np.zeros((1, 3, channel_count))
        diffuse_precision = self._expand_to_points(np.linalg.inv(diffuse_coherence))
        misfit = self._compute_misfit(diffuse_precision, zero_arrival)[0]
        diffuse_log_det = np.linalg.slogdet(diffuse_coherence)[1][self._band_indices]
        diffuse_log_density = -channel_count * misfit - diffuse_log_det
        # The background is an equal mixture of diffuse sea noise and uncorrelated sensor noise.
        background_log_density = np.logaddexp(diffuse_log_density, 0) - np.log(2)
        source_log_det = np.linalg.slogdet(source_coherence)[1][self._band_indices]
        self._log_normaliser = (source_log_det + background_log_density).astype(np.float32)

    def compute_densities(self, arrivals: np.ndarray) -> np.ndarray:
        """Return the relative densities, `(arrivals, points)`."""
        return self._misfit_to_density(self._compute_misfit(self._precision, arrivals))

    def compute_overlap_density(
        self, first_arrival: np.ndarray, second_arrival: np.ndarray
    ) -> np.ndarray:
        """Return `(points,)` for two simultaneous arrivals, by the Sherman-Morrison formula."""
        values, frequencies_hz, times_s = self.points[:3]
        arrivals = np.array([first_arrival, first_arrival - second_arrival], np.float32)
        alignment, relative_steering = (
            cycles_to_phasors(frequencies_hz * (delays_s + delay_rates * times_s))
            * np.exp(-log_gains)
            for delays_s, delay_rates, log_gains in arrivals[..., None]
        )
        aligned = values * alignment
        weighted_steering = _multiply_pointwise(self._precision, relative_steering).conj()
        determinant_ratio = 1 + (weighted_steering * relative_steering).real.sum(axis=0)
        weighted_values = _multiply_pointwise(self._precision, aligned)
        quadratic_form = (weighted_values * aligned.conj()).real.sum(axis=0)
        quadratic_form -= abs((weighted_steering * aligned).sum(axis=0)) ** 2 / determinant_ratio
        return self._misfit_to_density(
            np.log(np.maximum(quadratic_form, _MIN_QUADRATIC_FORM))
            + np.log(determinant_ratio) / self.geometry.channel_count
        )

    def refine_arrival(self, arrival: np.ndarray, responsibilities: np.ndarray) -> np.ndarray:
        """Take one Gauss-Newton step on the points' likelihood, weighted by `responsibilities`."""
        channel_count, points = self.geometry.channel_count, self.points
        (indices,) = np.nonzero(responsibilities > 0.2 * points.weights * responsibilities.sum())
        if len(indices) < 2:
            return arrival
        weights, frequencies_hz = responsibilities[indices], points.frequencies_hz[indices]
        mean_time_s = weights @ points.times_s[indices] / weights.sum()
        times_s = points.times_s[indices] - mean_time_s
        delays_s, delay_rates, log_gains = arrival.astype(np.float32)[..., None]
        aligned = points.values.take(indices, 1) * np.exp(-log_gains)
        aligned *= cycles_to_phasors(
            frequencies_hz * (delays_s + delay_rates * (times_s + mean_time_s))
        )
        form_terms = _multiply_pointwise(self._precision.take(indices, 2), aligned).conj() * aligned
        quadratic_form = np.maximum(form_terms.real.sum(axis=0), _MIN_QUADRATIC_FORM)
        scaled_weights = channel_count * weights / quadratic_form
        curvature = scaled_weights * (abs(aligned) ** 2).mean(axis=0)

        def sum_over_points(band_matrices: np.ndarray, factors: np.ndarray) -> np.ndarray:
            band_count = len(band_matrices)
            sums = np.bincount(self._band_indices[indices], curvature * factors, band_count)
            return (sums @ band_matrices.reshape(band_count, -1)).reshape(channel_count, -1)

        angular_frequencies = 2 * np.pi * frequencies_hz
        delay_block, cross_block, rate_block = (
            sum_over_points(self._fisher_information, angular_frequencies**2 * times_s**order)
            for order in range(3)
        )
        rate_prior = delay_block * (
            _RATE_PRIOR_WEIGHT * np.ptp(points.times_s) ** 2 + _MIN_RATE_PRIOR_WEIGHT_S2
        )
        point_gradients = form_terms.imag * (scaled_weights * angular_frequencies)
        gradient = np.concatenate(
            [point_gradients.sum(axis=1), point_gradients @ times_s - rate_prior @ arrival[1]]
        )
        hessian = np.vstack(
            [
                np.hstack([delay_block, cross_block]),
                np.hstack([cross_block, rate_block + rate_prior]),
            ]
        )
        step = np.empty((3, channel_count))
        step[:2] = _solve_with_damping(hessian, gradient).reshape(2, -1)
        step[0] -= step[1] * mean_time_s
        gain_information = self._fisher_information + 2 * np.eye(channel_count)
        gain_hessian = sum_over_points(gain_information, np.ones(1))
        gain_gradient = form_terms.real @ scaled_weights - weights.sum()
        step[2] = _solve_with_damping(gain_hessian, gain_gradient)
        step[2] /= max(1, np.ptp(step[2]) / _MAX_GAIN_STEP_NEPERS)
        refined = arrival + step
        refined[2] = np.clip(refined[2], -_MAX_GAIN_NEPERS, _MAX_GAIN_NEPERS)
        return refined - refined.mean(axis=1, keepdims=True)

    def _misfit_to_density(self, misfit: np.ndarray) -> np.ndarray:
        """Convert `misfit` to relative densities in place."""
        log_density = np.multiply(misfit, -self.geometry.channel_count, out=misfit)
        log_density -= self._log_normaliser
        log_density *= self.degrees_of_freedom / (self.geometry.channel_count - 1)
        return np.exp(np.clip(log_density, -30, 40, out=log_density), out=log_density)

    def _expand_to_points(self, band_matrices: np.ndarray) -> np.ndarray:
        """Convert `(bands, channels, channels)` to `(channels, channels, points)`."""
        return np.ascontiguousarray(band_matrices.T, np.float32).take(self._band_indices, 2)

    def _compute_misfit(self, precision: np.ndarray, arrivals: np.ndarray) -> np.ndarray:
        values, frequencies_hz, times_s = self.points[:3]
        return compute_steering_misfit(values, frequencies_hz, times_s, precision, arrivals)


def _multiply_pointwise(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Multiply each point's real matrix by its complex vector."""
    product = np.empty_like(vectors)
    product.real = np.einsum("mnp,np->mp", matrices, vectors.real.copy())
    product.imag = np.einsum("mnp,np->mp", matrices, vectors.imag.copy())
    return product


def _solve_with_damping(hessian: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """Return the Newton step. `hessian` is singular along a shift common to all channels."""
    damping = np.diag(_RELATIVE_DAMPING * hessian.diagonal() + _ABSOLUTE_DAMPING)
    return np.linalg.solve(hessian + damping, gradient)
