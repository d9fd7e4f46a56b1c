"""Greedy source search in one segment: repeatedly add the arrival of greatest likelihood gain."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from uwsep.doa.correlation import Correlator, propose_arrivals_by_correlation
from uwsep.doa.mixture import PointModel
from uwsep.doa.points import TimeFrequencyPoints
from uwsep.support.sampling import sample_systematically

_TRIAL_MIXTURE_WEIGHT = 0.05  # at which a candidate is evaluated
_MIN_MIXTURE_WEIGHT = 1e-4
_SEED_POINT_COUNT = 48
_DUPLICATE_DELAY_FRACTION = 0.05  # of the aperture time
_MIN_LIKELIHOOD_GAIN = 0.002
_DISTINCT_ANGLE_RAD, _DISTINCT_GAIN_NEPERS = 0.25, 0.4


class Detection(NamedTuple):
    """A source in one segment."""

    arrival: np.ndarray
    """`(3, channels)`: delays at the centre of the segment, their rates, and log gains."""
    strength: float
    """The log-likelihood that it adds per point and channel, reduced if it may be an echo."""
    responsibilities: np.ndarray
    """Each point's weight times the posterior probability that it belongs to this source."""


class SourceSearch:
    """A mixture of arrivals and a background, fitted to one segment's points.

    Attributes:
        prior_densities: `(arrivals, points)` for `prior_arrivals`, the candidates known in advance.
    """

    def __init__(
        self, model: PointModel, correlator: Correlator, prior_arrivals: np.ndarray
    ) -> None:
        self._model, self._correlator = model, correlator
        self._point_weights = model.points.weights
        self._prior_arrivals = prior_arrivals
        self.prior_densities = model.compute_densities(prior_arrivals)
        self._arrivals = np.zeros((0, 3, model.geometry.channel_count))
        # Component 0 of both arrays is the background, so arrival i is component i + 1.
        self._densities = np.ones((1, len(self._point_weights)), np.float32)
        self._mixture_weights = np.ones(1, np.float32)

    def detect_sources(self, min_count: int, max_count: int) -> list[Detection]:
        """Return `min_count` to `max_count` detections, the strongest first."""
        while len(self._arrivals) < max_count:
            if not self._add_best_candidate(is_required=len(self._arrivals) < min_count):
                break
            self._refine_mixture(2)
        self._refine_mixture(2)
        self._remove_duplicates(min_count)
        self._refine_mixture(3)
        return self._rank_detections()

    def _add_best_candidate(self, *, is_required: bool) -> bool:
        """Add an arrival if it raises the likelihood or `is_required`. Return whether one was."""
        model, mixture_density = self._model, self._mixture_weights @ self._densities
        # Points that fit none of the current arrivals have the lowest density.
        residual_weights = self._point_weights * np.minimum(1 / mixture_density, 2) ** (
            1 / model.degrees_of_freedom
        )
        correlation_arrivals = propose_arrivals_by_correlation(
            self._correlator,
            model.points.values,
            model.points.frequencies_hz,
            residual_weights,
            lag_scale_s=model.geometry.aperture_time_s,
            channel_rotation=len(self._arrivals),
        )
        point_arrivals = _propose_arrivals_from_points(model.points, residual_weights)
        groups = [
            (correlation_arrivals, model.compute_densities(correlation_arrivals)),
            (self._prior_arrivals, self.prior_densities),
            (point_arrivals, model.compute_densities(point_arrivals)),
        ]
        candidates, densities = self._select_best_per_group(groups, mixture_density)
        for _ in range(3):
            total_densities = densities + mixture_density / _TRIAL_MIXTURE_WEIGHT
            responsibilities = self._point_weights * densities / total_densities
            candidates = self._refine_arrivals(candidates, responsibilities)
            densities = model.compute_densities(candidates)
        likelihood_gains = np.array(
            [
                self._compute_likelihood_gains(densities, mixture_density, mixture_weight)
                for mixture_weight in (0.01, 0.05, 0.3)
            ]
        )
        prior_weights = model.geometry.compute_prior_weight(candidates[:, 0])
        best_index = (likelihood_gains.max(axis=0) * prior_weights).argmax()
        if likelihood_gains.max() < _MIN_LIKELIHOOD_GAIN and not is_required:
            return False
        self._arrivals = np.concatenate([self._arrivals, candidates[[best_index]]])
        self._densities = np.concatenate([self._densities, densities[[best_index]]])
        self._mixture_weights = np.append(self._mixture_weights * 0.9, np.float32(0.1))
        return True

    def _select_best_per_group(
        self, groups: list[tuple[np.ndarray, np.ndarray]], mixture_density: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the best arrival of each non-empty group, and its densities."""
        best_arrivals, best_densities = [], []
        for arrivals, densities in groups:
            if len(arrivals):
                likelihood_gains = self._compute_likelihood_gains(densities, mixture_density)
                prior_weights = self._model.geometry.compute_prior_weight(arrivals[:, 0])
                best_index = ((likelihood_gains - likelihood_gains.min()) * prior_weights).argmax()
                best_arrivals.append(arrivals[best_index])
                best_densities.append(densities[best_index])
        return np.array(best_arrivals), np.array(best_densities)

    def _compute_likelihood_gains(
        self,
        densities: np.ndarray,
        mixture_density: np.ndarray,
        mixture_weight: float = _TRIAL_MIXTURE_WEIGHT,
    ) -> np.ndarray:
        """Return what each candidate would add to the mean log-likelihood, at `mixture_weight`."""
        ratios = densities * (mixture_weight / mixture_density)
        ratios += 1 - mixture_weight
        # Not `@`: BLAS threads would busy-wait in contention with the compiled core's.
        mean_log_ratios = np.vecdot(np.log(ratios, out=ratios), self._point_weights)
        return mean_log_ratios / self._model.degrees_of_freedom

    def _refine_arrivals(self, arrivals: np.ndarray, responsibilities: np.ndarray) -> np.ndarray:
        refined = map(self._model.refine_arrival, arrivals, responsibilities, strict=True)
        return np.array(list(refined))

    def _refine_mixture(self, iteration_count: int) -> None:
        """Update the mixture weights and all arrivals by expectation-maximisation."""
        for _ in range(iteration_count):
            self._mixture_weights = _fit_mixture_weights(
                self._densities, self._mixture_weights, self._point_weights
            )
            responsibilities = self._compute_responsibilities()[1:]
            self._arrivals = self._refine_arrivals(self._arrivals, responsibilities)
            self._densities[1:] = self._model.compute_densities(self._arrivals)

    def _remove_duplicates(self, min_count: int) -> None:
        """Remove near-identical arrivals, unless fewer than `min_count` would remain.

        They arise when a source moves at a varying speed.
        """
        delays_s, _, log_gains = self._arrivals.transpose(1, 0, 2)
        aperture_time_s = self._model.geometry.aperture_time_s
        delay_distances = (delays_s[:, None] - delays_s).std(axis=-1) / aperture_time_s
        gain_distances = (log_gains[:, None] - log_gains).std(axis=-1)
        # The sources of an instantaneous mixture differ in their gains alone.
        differs_in_gain = (delay_distances < _DUPLICATE_DELAY_FRACTION / 5) & (
            gain_distances > 0.05
        )
        is_duplicate = (delay_distances < _DUPLICATE_DELAY_FRACTION) & ~differs_in_gain
        retained_indices: list[int] = []
        for index in np.argsort(-self._mixture_weights[1:]):
            if not is_duplicate[index, retained_indices].any():
                retained_indices.append(index)
        if len(retained_indices) >= min_count:
            components = [0, *(1 + index for index in retained_indices)]
            self._arrivals = self._arrivals[retained_indices]
            self._densities = self._densities[components]
            self._mixture_weights = self._mixture_weights[components]

    def _compute_responsibilities(self) -> np.ndarray:
        weighted_densities = self._mixture_weights[:, None] * self._densities
        return weighted_densities * (self._point_weights / weighted_densities.sum(axis=0))

    def _rank_detections(self) -> list[Detection]:
        """Rank by backward elimination. A strength derives from the likelihood lost on removal."""
        model, geometry = self._model, self._model.geometry
        responsibilities = self._compute_responsibilities()

        # Points at which two sources overlap would otherwise be fitted as a third between them.
        largest_components = 1 + np.argsort(-self._mixture_weights[1:])
        overlap_densities = {
            (first, second): model.compute_overlap_density(*self._arrivals[[first - 1, second - 1]])
            for first, second in combinations(largest_components[:3], 2)
            if len(self._arrivals) > 2
        }

        def compute_removal_loss(component: int, other_components: list[int]) -> float:
            overlaps = [
                density
                for pair, density in overlap_densities.items()
                if set(pair) <= set(other_components)
            ]
            components = [component, 0, *other_components]
            densities = np.vstack([self._densities[components], *overlaps])
            overlap_weights = np.full(len(overlaps), 0.1, np.float32)
            weights = np.r_[self._mixture_weights[components], overlap_weights]
            full_density, reduced_density = (
                _fit_mixture_weights(densities[start:], weights[start:], self._point_weights)
                @ densities[start:]
                for start in (0, 1)
            )
            loss = float(np.log(full_density / reduced_density) @ self._point_weights)
            return loss / model.degrees_of_freedom

        delays_s, _, log_gains = self._arrivals.transpose(1, 0, 2)
        angles_rad = geometry.compute_angular_distance(delays_s[:, None], delays_s)
        gain_distances = (log_gains[:, None] - log_gains).std(axis=-1) / _DISTINCT_GAIN_NEPERS
        gain_distances *= geometry.offsets_s is None
        distinctness = -np.expm1(-((angles_rad / _DISTINCT_ANGLE_RAD) ** 2) - gain_distances**2)
        prior_weights = geometry.compute_prior_weight(delays_s) ** 2
        remaining, detections = list(range(1, len(self._mixture_weights))), []
        while remaining:
            strengths = []
            for component in remaining:
                others = [other for other in remaining if other != component]
                novelty = min((distinctness[component - 1, o - 1] for o in others), default=1.0)
                loss = max(compute_removal_loss(component, others), 0)
                strengths.append(loss * novelty * prior_weights[component - 1])
            weakest = remaining.pop(int(np.argmin(strengths)))
            detections.append(
                Detection(self._arrivals[weakest - 1], min(strengths), responsibilities[weakest])
            )
        return detections[::-1]


def _propose_arrivals_from_points(points: TimeFrequencyPoints, weights: np.ndarray) -> np.ndarray:
    """Return the arrivals that single points imply. They detect tones and long wavelengths."""
    indices = np.unique(sample_systematically(weights**2, _SEED_POINT_COUNT))
    values = points.values[:, indices]
    arrivals = np.zeros((len(indices), 3, len(values)))
    phase_cycles = np.angle(values * values[0].conj()) / (2 * np.pi)
    arrivals[:, 0] = -(phase_cycles / points.frequencies_hz[indices]).T
    arrivals[::2, 2] = np.log(abs(values[:, ::2]) + 0.02).T
    return arrivals - arrivals.mean(axis=2, keepdims=True)


def _fit_mixture_weights(
    densities: np.ndarray, mixture_weights: np.ndarray, point_weights: np.ndarray
) -> np.ndarray:
    """Return `mixture_weights` after four expectation-maximisation updates."""
    for _ in range(4):
        mixture_density = np.einsum("k,kp->p", mixture_weights, densities)
        update_factors = np.vecdot(densities, point_weights / mixture_density)
        mixture_weights = mixture_weights * update_factors + np.float32(_MIN_MIXTURE_WEIGHT)
    return mixture_weights / mixture_weights.sum()
