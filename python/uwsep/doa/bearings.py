"""Conversion of a source's delays to its direction."""

from typing import NamedTuple

import numpy as np

from uwsep.doa.geometry import ArrayGeometry

_MAX_PLANE_WAVE_MISFIT = 0.05  # fraction of the aperture time; above it, a point source is tried
# RMS delay errors, as fractions of the aperture time. A field array's are about 0.02.
_MAX_MISFIT, _MAX_SHAPE_MISFIT, _MIN_CURVATURE = 0.1, 0.045, 0.01
_MIN_SPREADING_NEPERS = 0.08  # above the usual differences of sensitivity
_MIN_SLOWNESS_RATIO = 0.6
_INITIAL_RANGES = (0.3, 0.8, 3)  # in apertures
_GAUSS_NEWTON_ITERATIONS = 20
_DAMPING = 1e-3
_DISTANCE_EPSILON = 1e-12  # in apertures


class Direction(NamedTuple):
    """A source's direction from the centroid of the array."""

    bearing_deg: float | None
    """Clockwise from +y. None for a vertical line array, and if not `is_consistent`."""
    is_consistent: bool
    """Whether a source at some location would give the delays, and the levels if it is near."""
    slowness_ratio: float
    """The fitted plane wave's slowness along the array, over that of sound: at most about 1."""


def locate_source(
    geometry: ArrayGeometry, delays_s: np.ndarray, log_gains: np.ndarray
) -> Direction:
    """Fit a plane wave to `delays_s`, or a near-field point source if there is evidence of one."""
    assert geometry.offsets_s is not None
    aperture_time_s, axes = geometry.aperture_time_s, geometry.principal_axes
    offsets, delays = geometry.offsets_s / aperture_time_s, delays_s / aperture_time_s
    projection = geometry.fit_plane_wave(delays_s)
    slowness_ratio = float(np.linalg.norm(projection))
    direction = _extend_to_unit_vector(geometry, projection)
    misfit = float((delays + offsets @ direction).std())
    curvature = float((delays + offsets @ projection).std())
    # Echoes shorten all delays alike, which does not change the direction.
    is_shortened = _MIN_SLOWNESS_RATIO < slowness_ratio < 1
    is_consistent = curvature < _MAX_SHAPE_MISFIT and (misfit < _MAX_MISFIT or is_shortened)
    can_fit_range = geometry.channel_count > min(len(axes) + 1, 3)
    if can_fit_range and (misfit > _MAX_PLANE_WAVE_MISFIT or not is_consistent):
        fits = (_fit_point_source(offsets, delays, direction * r) for r in _INITIAL_RANGES)
        position, near_field_misfit = min(fits, key=lambda fit: fit[1])
        # Positions that are too large shorten every delay, as a source inside the array does.
        # Only a real one also curves the wavefront, or is louder at the nearer hydrophones.
        is_curved = curvature > max(1.5 * near_field_misfit, _MIN_CURVATURE)
        if near_field_misfit < min(misfit / 2, _MAX_SHAPE_MISFIT) and (
            is_curved or _matches_spherical_spreading(log_gains, position - offsets)
        ):
            projection = axes.T @ axes @ position / (np.linalg.norm(position) + _DISTANCE_EPSILON)
            direction, is_consistent = _extend_to_unit_vector(geometry, projection), True
        elif slowness_ratio > _MIN_SLOWNESS_RATIO:
            is_consistent |= near_field_misfit < _MAX_SHAPE_MISFIT
    is_vertical_line = len(axes) == 1 and np.hypot(*axes[0, :2]) < 0.1
    if is_vertical_line or not is_consistent:
        return Direction(None, is_consistent, slowness_ratio)
    bearing_deg = float(np.degrees(np.arctan2(direction[0], direction[1])) % 360)
    return Direction(bearing_deg, is_consistent, slowness_ratio)


def _matches_spherical_spreading(log_gains: np.ndarray, paths: np.ndarray) -> bool:
    """Return whether the levels fall as about 1 / range, along `(channels, 3)` `paths`."""
    expected = -np.log(np.linalg.norm(paths, axis=1) + _DISTANCE_EPSILON)
    if expected.std() < _MIN_SPREADING_NEPERS:
        return False
    slope = np.cov(expected, log_gains, bias=True)[0, 1] / expected.var()
    return bool(0.5 < slope < 1.6 and (log_gains - slope * expected).std() < 0.75 * log_gains.std())


def _extend_to_unit_vector(geometry: ArrayGeometry, projection: np.ndarray) -> np.ndarray:
    """Return a unit vector whose projection onto the array's principal axes is `projection`.

    A linear or planar array has a mirror ambiguity. It is resolved to the right of the line from
    the first hydrophone to the last.
    """
    assert geometry.offsets_s is not None
    axes, norm = geometry.principal_axes, float(np.linalg.norm(projection))
    if len(axes) == 3 or norm > 1:
        return projection / (norm or 1.0)
    normal = np.cross(axes[0], axes[1] if len(axes) == 2 else [0, 0, 1])
    normal = normal / np.linalg.norm(normal) if normal.any() else np.array([1.0, 0, 0])
    rightward = np.cross(geometry.offsets_s[-1] - geometry.offsets_s[0], [0, 0, 1])
    return projection + np.copysign(np.sqrt(1 - norm**2), normal @ rightward) * normal


def _fit_point_source(
    offsets: np.ndarray, delays: np.ndarray, position: np.ndarray
) -> tuple[np.ndarray, float]:
    """Refine `position` by damped Gauss-Newton steps, and return it with its RMS delay error.

    All arguments and results are in apertures.
    """
    for _ in range(_GAUSS_NEWTON_ITERATIONS):
        ranges = np.linalg.norm(position - offsets, axis=1) + _DISTANCE_EPSILON
        jacobian = (position - offsets) / ranges[:, None]
        jacobian -= jacobian.mean(axis=0)
        hessian = jacobian.T @ jacobian + _DAMPING * np.eye(3)
        step = np.linalg.solve(hessian, jacobian.T @ (delays - ranges))
        position = position + step / max(1, 2 * np.linalg.norm(step))
    return position, float((delays - np.linalg.norm(position - offsets, axis=1)).std())
