"""The array geometry, and the spatial coherence models that follow from it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

# Angular spread of a source's arrival, caused by multipath and position errors.
_VERTICAL_SPREAD_RAD, _RADIAL_SPREAD_RAD, _LATERAL_SPREAD_RAD = 0.18, 0.02, 0.007
_BLIND_SPREAD_RAD = 0.015
# Lateral spread for a horizontal array, which has no vertical term to absorb plane-wave misfit.
_HORIZONTAL_ARRAY_SPREAD_RAD = 0.02
# Levels reveal half of the echo variance, and its estimator down-weights outliers.
_ECHO_VARIANCE_SCALE = 3.0
_DIRECT_POWER_FRACTION = 0.4  # of a source's power, coherent at every frequency
_MIN_RELATIVE_EXTENT = 0.02  # an axis shorter than this fraction of the longest is dropped
_NORM_EPSILON = 1e-9
BEARING_STEP_DEG = 4
MAX_APERTURE_TIME_S = 1.0
MIN_APERTURE_TIMES_PER_FRAME = 4
"""In a shorter STFT frame, the two ends of an array share too few samples to give a delay."""


@dataclass(frozen=True)
class ArrayGeometry:
    """A hydrophone array, with lengths expressed as propagation times in seconds.

    Attributes:
        channel_count: The number of hydrophones.
        aperture_time_s: The propagation time across the array's largest dimension.
        offsets_s: `(channels, 3)` positions relative to the centroid, or None if unknown.
        echo_covariance: `(channels, channels)` covariance of echo delays in s², if measured.
    """

    channel_count: int
    aperture_time_s: float
    offsets_s: np.ndarray | None = None
    echo_covariance: np.ndarray | None = None

    @classmethod
    def from_positions(cls, positions_m: np.ndarray, sound_speed: float) -> Self:
        """Create the geometry of `(channels, 3)` positions, with `sound_speed` in m/s."""
        offsets_s = (positions_m - positions_m.mean(axis=0)) / sound_speed
        aperture_time_s = np.linalg.norm(offsets_s[:, None] - offsets_s, axis=-1).max()
        return cls(len(offsets_s), float(aperture_time_s), offsets_s)

    def select_channels(self, channels: np.ndarray) -> ArrayGeometry:
        """Return the subarray of the channel indices `channels`."""
        covariance = self.echo_covariance
        if covariance is not None:
            covariance = covariance[np.ix_(channels, channels)]
        if self.offsets_s is None:
            return ArrayGeometry(len(channels), self.aperture_time_s, None, covariance)
        subarray = ArrayGeometry.from_positions(self.offsets_s[channels], 1.0)
        return replace(subarray, echo_covariance=covariance)

    def choose_nonuniform_channels(self, max_count: int) -> np.ndarray:
        """Return up to `max_count` channel indices, including 0, with long and short spacings."""
        if self.channel_count <= max_count:
            return np.arange(self.channel_count)
        if self.offsets_s is None:
            distance_order = np.arange(self.channel_count)
        else:
            distance_order = np.argsort(self.distances_s[0], kind="stable")
        # Quadratically growing ranks leave no common spacing at which a line array would alias.
        steps, skipped_count = np.arange(max_count), self.channel_count - max_count
        ranks = steps + np.round((steps / (max_count - 1)) ** 2 * skipped_count).astype(int)
        return np.sort(distance_order[ranks])

    @cached_property
    def distances_s(self) -> np.ndarray:
        """`(channels, channels)` pair distances. Without positions, each equals the aperture."""
        if self.offsets_s is None:
            return self.aperture_time_s * (1 - np.eye(self.channel_count))
        return np.linalg.norm(self.offsets_s[:, None] - self.offsets_s, axis=-1)

    @cached_property
    def principal_axes(self) -> np.ndarray:
        """`(rank, 3)` orthonormal directions along which the array extends."""
        assert self.offsets_s is not None
        _, extents, axes = np.linalg.svd(self.offsets_s, full_matrices=False)
        return axes[extents > _MIN_RELATIVE_EXTENT * extents[0]]

    @property
    def has_vertical_extent(self) -> bool:
        """Whether the positions are known, and span over 20% of the aperture in z."""
        if self.offsets_s is None:
            return False
        return bool(np.ptp(self.offsets_s[:, 2]) > 0.2 * self.aperture_time_s)

    def fit_plane_wave(self, delays_s: np.ndarray) -> np.ndarray:
        """Return the least-squares far-field direction, projected onto `principal_axes`."""
        assert self.offsets_s is not None
        coordinates = self.offsets_s @ self.principal_axes.T
        return -(delays_s @ coordinates / (coordinates**2).sum(axis=0)) @ self.principal_axes

    def compute_diffuse_coherence(self, frequencies_hz: np.ndarray) -> np.ndarray:
        """Return `(channels, channels, frequencies)` for an isotropic field: sinc(ωd/c)."""
        return np.sinc(2 * self.distances_s[..., None] * frequencies_hz)

    def compute_source_coherence(
        self, frequencies_hz: np.ndarray, delays_s: np.ndarray | None
    ) -> np.ndarray:
        """Return `(channels, channels, frequencies)` for one source, after delay compensation.

        Surface and bottom echoes have the source's bearing, but not its elevation. If `delays_s`
        is None, the result holds for any bearing.
        """
        if self.offsets_s is None:
            max_delay_s = self.aperture_time_s
            if delays_s is not None:
                max_delay_s = max(max_delay_s, np.ptp(delays_s))
            variance = (_BLIND_SPREAD_RAD * max_delay_s) ** 2 * (1 - np.eye(self.channel_count))
        else:
            heights_s = self.offsets_s[:, 2]
            lateral_spread_rad = (
                _LATERAL_SPREAD_RAD if self.has_vertical_extent else _HORIZONTAL_ARRAY_SPREAD_RAD
            )
            radial_s = self.distances_s if delays_s is None else delays_s[:, None] - delays_s
            variance = (
                (_VERTICAL_SPREAD_RAD * (heights_s[:, None] - heights_s)) ** 2
                + (_RADIAL_SPREAD_RAD * radial_s) ** 2
                + (lateral_spread_rad * self.distances_s) ** 2
            )
        if self.echo_covariance is not None:
            echo_variances = self.echo_covariance.diagonal()
            pair_variances = echo_variances[:, None] + echo_variances - 2 * self.echo_covariance
            variance += _ECHO_VARIANCE_SCALE * pair_variances
        echo_fraction = 1 - _DIRECT_POWER_FRACTION
        exponent = -2 * np.pi**2 / echo_fraction * variance[..., None] * frequencies_hz**2
        return _DIRECT_POWER_FRACTION + echo_fraction * np.exp(np.maximum(exponent, -30))

    @cached_property
    def direction_grid(self) -> tuple[np.ndarray, np.ndarray]:
        """Bearings in degrees, and their plane-wave delays, with zero elevation first."""
        assert self.offsets_s is not None
        step_by_elevation = {
            0: BEARING_STEP_DEG,
            25: 12,
            -25: 12,
            55: 20,
            -55: 20,
            85: 180,
            -85: 180,
        }
        angles_deg = np.array(
            [
                (bearing, elevation)
                for elevation, step in step_by_elevation.items()
                for bearing in range(0, 360, step)
            ],
            float,
        )
        unit_vectors = _angles_to_unit_vectors(*np.radians(angles_deg.T))
        return angles_deg[:, 0], -unit_vectors @ self.offsets_s.T

    def compute_angular_distance(self, first_s: np.ndarray, second_s: np.ndarray) -> np.ndarray:
        """Return the approximate angle in radians between two delay arrays, `(..., channels)`.

        Elevation is down-weighted if the array extends horizontally, since echoes differ from the
        direct path only in elevation.
        """
        if self.offsets_s is None:
            difference_s = (first_s - second_s) @ self._echo_suppression_matrix
            return 2.8 * difference_s.std(axis=-1) / self.aperture_time_s
        difference = self.fit_plane_wave(first_s) - self.fit_plane_wave(second_s)
        has_horizontal_extent = np.linalg.norm(self.principal_axes[:, :2], axis=-1).max() > 0.5
        residual_s = first_s - second_s + difference @ self.offsets_s.T
        curvature = residual_s.std(axis=-1) / self.aperture_time_s
        axis_weights = np.array([1, 1, 0.25 if has_horizontal_extent else 1])
        return np.sqrt(((difference * axis_weights) ** 2).sum(axis=-1) + (2.8 * curvature) ** 2)

    def compute_prior_weight(self, delays_s: np.ndarray) -> np.ndarray:
        """Return a weight for `(..., channels)` delays: 1 for a horizontal plane wave, else less.

        A tone fits many delay vectors equally well, and this weight breaks the tie. Without
        positions no delays can be verified, so every weight is at most 0.7.
        """
        span_s = np.ptp(delays_s, axis=-1)
        if self.offsets_s is None:
            return 0.7 / (1 + (span_s / (8 * self.aperture_time_s)) ** 2) ** 0.5
        projection = self.fit_plane_wave(delays_s)
        norm = np.linalg.norm(projection, axis=-1, keepdims=True) + _NORM_EPSILON
        direction = projection / (norm if len(self.principal_axes) == 3 else np.maximum(norm, 1))
        misfit = (delays_s + direction @ self.offsets_s.T).std(axis=-1) / self.aperture_time_s
        penalty = -0.2 * np.expm1(-((misfit / 0.04) ** 2)) + 0.15 * abs(direction[..., 2])
        excess_ratio = np.maximum(np.maximum(norm[..., 0], span_s / self.aperture_time_s), 1.1)
        return (1 - penalty) * (1.1 / excess_ratio)

    @cached_property
    def _echo_suppression_matrix(self) -> np.ndarray:
        """The matrix that shrinks a delay difference along the echoes' principal axes."""
        if self.echo_covariance is None:
            return np.eye(self.channel_count)
        normalised = self.echo_covariance / (self.channel_count * self.aperture_time_s**2)
        variances, axes = np.linalg.eigh(normalised)
        excess_variances = np.maximum(variances - np.median(variances[1:]), 0)
        return axes / np.sqrt(1 + np.minimum(excess_variances / 1e-4, 99)) @ axes.T


def _angles_to_unit_vectors(bearing_rad: np.ndarray, elevation_rad: np.ndarray) -> np.ndarray:
    """Return `(..., 3)`. Bearing runs clockwise from +y, and elevation towards +z."""
    horizontal = np.cos(elevation_rad)
    x, y = horizontal * np.sin(bearing_rad), horizontal * np.cos(bearing_rad)
    return np.stack([x, y, np.sin(elevation_rad)], axis=-1)
