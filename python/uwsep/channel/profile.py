"""A void fraction that varies with range."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from uwsep.channel.water import MAX_VOID_FRACTION
from uwsep.support.checks import validate_real_array
from uwsep.support.errors import InputError

_HISTOGRAM_BIN_COUNT = 16
_POINTS_PER_SEGMENT = 16


def bubble_layer(start: float, thickness: float, void_fraction: float) -> list[tuple[float, float]]:
    """Return the `profile` of one layer of bubbles in bubble-free water, with sharp interfaces.

    Args:
        start: The distance from the source to the layer, in metres.
        thickness: The layer's extent along the path, in metres.
        void_fraction: The fraction of the layer's volume that is gas.

    Examples:
        >>> bubble_layer(100, 30, 1e-5)
        [(100, 0.0), (100, 1e-05), (130, 1e-05), (130, 0.0)]
    """
    end = start + thickness
    return [(start, 0.0), (start, void_fraction), (end, void_fraction), (end, 0.0)]


@dataclass(frozen=True, eq=False)
class VoidFractionProfile:
    """Void `fractions` at `ranges` in metres: piecewise linear, and constant beyond the ends."""

    ranges: np.ndarray
    fractions: np.ndarray

    @classmethod
    def parse(cls, points: ArrayLike) -> Self:
        """Validate `(range, void fraction)` pairs, and return their profile."""
        table = validate_real_array(points, "profile").astype(float)
        if table.ndim != 2 or table.shape[1] != 2 or len(table) == 0:
            raise InputError(
                "profile must be pairs of (metres, void fraction), not an array of shape"
                f" {table.shape}"
            )
        ranges, fractions = table.T
        if not np.isfinite(ranges).all() or (np.diff(ranges) < 0).any():
            raise InputError("the ranges in profile must be finite and in ascending order")
        is_invalid = ~((fractions >= 0) & (fractions <= MAX_VOID_FRACTION))
        if is_invalid.any():
            raise InputError(
                f"the void fractions in profile must be from 0 to {MAX_VOID_FRACTION}, not"
                f" {fractions[is_invalid][0]:g}; each pair is (metres, void fraction)"
            )
        return cls(ranges, fractions)

    @property
    def length(self) -> float:
        """The distance from the first range to the last, in metres."""
        return float(self.ranges[-1] - self.ranges[0])

    def extract_interval(self, start_m: float, end_m: float) -> VoidFractionProfile:
        """Return the profile from `start_m` to `end_m`, with ranges relative to `start_m`.

        An interface at either end is retained, so a layer that touches the end still has both.
        """
        is_inside = (self.ranges >= start_m) & (self.ranges <= end_m)
        ranges, fractions = list(self.ranges[is_inside]), list(self.fractions[is_inside])
        if start_m not in ranges:
            ranges, fractions = [start_m, *ranges], [self._interpolate_at(start_m), *fractions]
        if end_m not in ranges:
            ranges, fractions = [*ranges, end_m], [*fractions, self._interpolate_at(end_m)]
        return VoidFractionProfile(np.array(ranges) - start_m, np.array(fractions))

    def extract_bubbly_interval(self, distance_m: float) -> VoidFractionProfile | None:
        """Return the profile up to `distance_m`, or None if that contains no bubbles.

        Bubble-free water at either end is trimmed, since it only delays the signal.
        """
        full_path = self.extract_interval(0, distance_m)
        ranges, fractions = full_path.ranges, full_path.fractions
        bubbly_indices = np.flatnonzero((fractions[1:] + fractions[:-1]) * np.diff(ranges))
        if not len(bubbly_indices):
            return None
        return full_path.extract_interval(ranges[bubbly_indices[0]], ranges[bubbly_indices[-1] + 1])

    def compute_histogram(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean void fraction and the path length in metres of each non-empty bin."""
        offsets = (np.arange(_POINTS_PER_SEGMENT) + 0.5) / _POINTS_PER_SEGMENT
        fractions = (self.fractions[:-1, None] + np.diff(self.fractions)[:, None] * offsets).ravel()
        weights_m = np.repeat(np.diff(self.ranges) / _POINTS_PER_SEGMENT, _POINTS_PER_SEGMENT)
        limits = 0, self.fractions.max()
        lengths_m, gas_lengths_m = (
            np.histogram(fractions, _HISTOGRAM_BIN_COUNT, limits, weights=weights)[0]
            for weights in (weights_m, weights_m * fractions)
        )
        is_occupied = lengths_m > 0
        mean_fractions = gas_lengths_m[is_occupied] / lengths_m[is_occupied]
        return np.minimum(mean_fractions, limits[1]), lengths_m[is_occupied]

    def compute_cell_means(self, edges_m: np.ndarray) -> np.ndarray:
        """Return the mean void fraction between each pair of consecutive `edges_m`."""
        ranges, fractions = self.ranges, self.fractions
        areas = np.diff(ranges) * (fractions[1:] + fractions[:-1]) / 2
        knot_indices = np.maximum(np.searchsorted(ranges, edges_m, side="right") - 1, 0)
        edge_fractions = np.where(edges_m < ranges[0], fractions[0], self._interpolate_at(edges_m))
        integral = np.append(0, np.cumsum(areas))[knot_indices]
        integral += (
            (edges_m - ranges[knot_indices]) * (fractions[knot_indices] + edge_fractions) / 2
        )
        return np.clip(np.diff(integral) / np.diff(edges_m), 0, fractions.max())

    def _interpolate_at(self, ranges_m: float | np.ndarray) -> np.ndarray:
        return np.interp(ranges_m, self.ranges, self.fractions)
