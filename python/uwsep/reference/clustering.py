"""K-means (Chen et al., eq. 13–16)."""

import numpy as np


def find_nearest_centres(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Return each point's label (eq. 15)."""
    return np.argmax(points @ centres.T - np.sum(centres**2, axis=1) / 2, axis=1)


def seed_centres(
    points: np.ndarray, weights: np.ndarray, uniform_samples: np.ndarray
) -> np.ndarray:
    """Greedy k-means++. Each row of `uniform_samples` selects one centre's candidates."""
    potential = weights
    centres: list[np.ndarray] = []
    for row in uniform_samples:
        cumulative_potential = np.cumsum(potential, dtype=np.float64)
        candidates = points[
            np.searchsorted(cumulative_potential, row * cumulative_potential[-1], side="right")
        ]
        candidate_potentials = weights * np.sum((points - candidates[:, None]) ** 2, axis=2)
        candidate_potentials = (
            np.minimum(candidate_potentials, potential) if centres else candidate_potentials[:1]
        )
        best_index = candidate_potentials.sum(axis=1).argmin()
        centres.append(candidates[best_index])
        potential = candidate_potentials[best_index]
    return np.array(centres)


def run_lloyd(
    points: np.ndarray, weights: np.ndarray, centres: np.ndarray, max_iter: int, tol: float
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the centres, labels and inertia of Lloyd's algorithm, initialised at `centres`."""
    tolerance = tol * points.var(axis=0).mean()
    labels = find_nearest_centres(points, centres)
    for _ in range(max_iter):
        _refill_empty_clusters(points, weights, centres, labels)
        memberships = (labels == np.arange(len(centres))[:, None]) * weights
        total_weights = memberships.sum(axis=1, keepdims=True)
        # Equation 16.
        means = np.divide(
            memberships @ points, total_weights, out=centres.copy(), where=total_weights > 0
        )
        displacement, centres = np.sum((means - centres) ** 2), means
        previous_labels, labels = labels, find_nearest_centres(points, centres)
        if displacement <= tolerance or np.array_equal(previous_labels, labels):
            break
    return centres, labels, float(weights @ np.sum((points - centres[labels]) ** 2, axis=1))


def _refill_empty_clusters(
    points: np.ndarray, weights: np.ndarray, centres: np.ndarray, labels: np.ndarray
) -> None:
    def count_members() -> np.ndarray:
        return np.bincount(labels, weights > 0, len(centres))

    for cluster in np.flatnonzero(count_members() == 0):
        is_movable = (weights > 0) & (count_members()[labels] > 1)
        distances = is_movable * np.sum((points - centres[labels]) ** 2, axis=1)
        if distances.max() > 0:
            labels[distances.argmax()] = cluster
