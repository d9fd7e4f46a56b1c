"""K-means."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from uwsep._core import native
from uwsep.support.checks import check_finite, validate_integer, validate_real_array
from uwsep.support.errors import InputError

Seed = int | np.random.Generator | np.random.RandomState | None

_MIN_WEIGHT = 1e-30  # prevents division by zero; the maximum weight is 1


def k_means(
    points: ArrayLike,
    n_clusters: int,
    *,
    sample_weight: ArrayLike | None = None,
    init: Literal["k-means++", "random"] | ArrayLike | Callable = "k-means++",
    n_init: int | Literal["auto"] = "auto",
    max_iter: int = 300,
    tol: float = 1e-4,
    random_state: Seed = None,
    return_n_iter: bool = False,
    algorithm: str = "lloyd",
    copy_x: bool = True,
    verbose: bool = False,
) -> tuple:
    """Cluster points (Chen et al., eq. 13–16), as `sklearn.cluster.k_means` does.

    An empty cluster is reassigned the point that is farthest from its centre.

    Args:
        points: `(points, dimensions)`.
        n_clusters: The number of clusters.
        sample_weight: A weight of 0 or more for each point.
        init: `"k-means++"`, `"random"`, the centres, or a function of `points`, `n_clusters`
            and `random_state` that returns them.
        n_init: Restarts, of which the best is kept. `"auto"` is 10 for `"random"` or a function,
            and otherwise 1.
        max_iter: The maximum number of iterations in one run.
        tol: A run stops when the centres' summed squared displacement is within this fraction of
            the points' mean variance.
        random_state: A seed or a generator.
        return_n_iter: Whether to return the best run's number of iterations too.
        algorithm: Ignored; accepted for compatibility with scikit-learn, whose results it does
            not affect.
        copy_x: Ignored; `points` is never modified.
        verbose: Ignored; nothing is printed.

    Returns:
        The centres `(n_clusters, dimensions)`, each point's label, and the inertia: the weighted
        sum of squared distances to the centres.

    Examples:
        >>> import uwsep
        >>> centres, labels, inertia = uwsep.k_means([[0], [2], [10]], 2, init=[[0], [9]])
        >>> centres.tolist(), labels.tolist(), inertia
        ([[1.0], [10.0]], [0, 0, 1], 2.0)
    """
    points = _validate_points(points, "points")
    point_count, dimension_count = points.shape
    if validate_integer(n_clusters, "n_clusters", maximum=1 << 24) > point_count:
        raise InputError(f"n_clusters is {n_clusters}, but there are only {point_count} points")
    max_iter = validate_integer(max_iter, "max_iter", maximum=1 << 62)
    if not isinstance(tol, Real) or not 0 <= float(tol) < math.inf:
        raise InputError(f"tol must be a number of at least 0, not {tol!r}")
    weights, weight_scale = _normalise_weights(sample_weight, points)
    origin = _estimate_mean(points)
    packed, variance = _pack_points(points, origin)
    rng = _create_rng(random_state)

    def initialise_centres() -> np.ndarray:
        if callable(init):
            legacy_rng = np.random.RandomState(rng.integers(1 << 32))
            centres = init(points, n_clusters, random_state=legacy_rng)
            return _validate_centres(centres, points, n_clusters) - origin
        if not isinstance(init, str):
            return _validate_centres(init, points, n_clusters) - origin
        if init == "random":  # weighted sampling without replacement, by exponential keys
            arrival_times = rng.exponential(size=point_count) / np.maximum(weights, _MIN_WEIGHT)
            return points[np.argpartition(arrival_times, n_clusters - 1)[:n_clusters]] - origin
        if init != "k-means++":
            raise InputError(f"init must be 'k-means++', 'random' or the centres, not {init!r}")
        centres = np.empty((n_clusters, dimension_count), points.dtype)
        uniform_samples = rng.random((n_clusters, 2 + int(math.log(n_clusters))))
        native.seed_centres(packed, weights, uniform_samples, centres)
        return centres

    def run_lloyd() -> tuple[np.ndarray, np.ndarray, float, int]:
        centres = np.ascontiguousarray(initialise_centres())
        labels = np.empty(point_count, np.int32)
        inertia, n_iter = native.lloyd(packed, weights, max_iter, tol * variance, centres, labels)
        return centres + origin, labels, inertia * weight_scale, n_iter

    best_result = min(
        (run_lloyd() for _ in range(_count_restarts(init, n_init))), key=lambda result: result[2]
    )
    return best_result if return_n_iter else best_result[:3]


def find_nearest_centres(points: ArrayLike, centres: ArrayLike) -> np.ndarray:
    """Return the index of the centre nearest to each of `(points, dimensions)` (eq. 15)."""
    points = _validate_points(points, "points")
    centres = _validate_points(centres, "centres")
    centres = _validate_centres(centres, points, len(centres))
    origin, labels = centres.mean(axis=0), np.empty(len(points), np.int32)
    if not native.nearest_centre(points, origin, centres - origin, labels):
        check_finite(points, "points")
    return labels


def _validate_points(values: ArrayLike, name: str) -> np.ndarray:
    points = validate_real_array(values, name)
    if points.ndim != 2 or points.size == 0:
        raise InputError(f"{name} must have shape (count, dimensions), not {points.shape}")
    return points


def _validate_centres(values: ArrayLike, points: np.ndarray, n_clusters: int) -> np.ndarray:
    centres = validate_real_array(values, "the centres").astype(points.dtype)
    if centres.shape != (expected_shape := (n_clusters, points.shape[1])):
        raise InputError(f"the centres must have shape {expected_shape}, not {centres.shape}")
    check_finite(centres, "the centres")
    return centres


def _normalise_weights(values: ArrayLike | None, points: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the weights scaled to a maximum of 1, to avoid float32 overflow, and the scale."""
    weights = validate_real_array(1.0 if values is None else values, "sample_weight")
    if weights.ndim and weights.shape != (len(points),):
        raise InputError(f"sample_weight must have shape ({len(points)},), not {weights.shape}")
    max_weight = float(weights.max())
    if not (weights.min() >= 0 and 0 < max_weight < math.inf):
        raise InputError("sample_weight must be finite, non-negative, and not all zero")
    weights = (weights / max_weight).astype(points.dtype, copy=False)
    return np.broadcast_to(weights, len(points)), max_weight


def _estimate_mean(points: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):  # `_pack_points` reports non-finite points
        return points[:: len(points) // 256 + 1].mean(axis=0)


def _pack_points(points: np.ndarray, origin: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the points in tiles with one point per SIMD lane, and their mean variance."""
    vector_bytes = native.vector_bytes()
    tile_count = -(-len(points) * points.itemsize // vector_bytes)
    byte_count = tile_count * points.shape[1] * vector_bytes
    buffer = np.empty(byte_count + vector_bytes, np.uint8)  # unlike malloc, NumPy uses huge pages
    aligned = buffer[-buffer.ctypes.data % vector_bytes :][:byte_count]
    packed = aligned.view(points.dtype).reshape(tile_count, points.shape[1], -1)
    variance = native.pack_points(points, origin, packed)
    if not math.isfinite(variance):
        check_finite(points, "points")
        raise InputError(f"points are too far apart for {points.dtype}: scale them down")
    return packed, max(variance, 0.0)


def _create_rng(seed: Seed) -> np.random.Generator:
    if isinstance(seed, np.random.RandomState):
        seed = int(seed.randint(1 << 31))
    elif seed is not None and not isinstance(seed, np.random.Generator):
        seed = validate_integer(seed, "random_state", minimum=0)
    return np.random.default_rng(seed)


def _count_restarts(init: object, n_init: int | str) -> int:
    if n_init == "auto":
        return 10 if callable(init) or (isinstance(init, str) and init == "random") else 1
    restart_count = validate_integer(n_init, "n_init")
    return restart_count if callable(init) or isinstance(init, str) else 1
