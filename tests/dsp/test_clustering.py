import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn import cluster

import uwsep
from uwsep.dsp.clustering import find_nearest_centres
from uwsep.reference import clustering as reference


def generate_blobs(point_count, dimension_count, cluster_count, standard_deviation=1.0):
    rng = np.random.default_rng(point_count)
    labels = np.arange(point_count) % cluster_count
    centres = rng.normal(0, 3, (cluster_count, dimension_count))
    return centres[labels] + rng.normal(
        0, standard_deviation, (point_count, dimension_count)
    ), labels


@given(
    st.integers(12, 9000),
    st.integers(1, 35),
    st.integers(1, 11),
    st.booleans(),
    st.sampled_from("CF"),
)
def test_k_means_matches_reference(point_count, dimension_count, cluster_count, is_weighted, order):
    points = np.asarray(generate_blobs(point_count, dimension_count, 5)[0], order=order)
    weights = np.random.default_rng(1).random(point_count) if is_weighted else np.ones(point_count)
    uniform_samples = np.random.default_rng(7).random(
        (cluster_count, 2 + int(np.log(cluster_count)))
    )
    initial_centres = reference.seed_centres(points, weights, uniform_samples)
    # Rounding decides an exact tie between k-means++ candidates, so exclude inputs with one.
    perturbation = 1e-9 * np.random.default_rng(2).normal(size=point_count)
    for perturbed_weights in (weights * (1 + perturbation), weights * (1 - perturbation)):
        perturbed_centres = reference.seed_centres(points, perturbed_weights, uniform_samples)
        assume(np.array_equal(perturbed_centres, initial_centres))
    expected = reference.run_lloyd(points, weights, initial_centres, 20, 1e-4)
    centres, labels, inertia = uwsep.k_means(
        points,
        cluster_count,
        sample_weight=weights if is_weighted else None,
        max_iter=20,
        random_state=7,
    )
    np.testing.assert_allclose(centres, expected[0], atol=1e-9)
    np.testing.assert_array_equal(labels, expected[1])
    np.testing.assert_array_equal(find_nearest_centres(points, centres), labels)
    assert inertia == pytest.approx(expected[2])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("max_iter", "tol"), [(2, 0), (300, 0), (300, 1e-2)])
def test_k_means_matches_scikit_learn(dtype, max_iter, tol):
    points = generate_blobs(1001, 20, 6, 3)[0].astype(dtype)
    weights = np.random.default_rng(0).integers(1, 9, len(points))
    options = {"sample_weight": weights, "init": points[:60:10], "max_iter": max_iter, "tol": tol}
    actual = uwsep.k_means(points, 6, return_n_iter=True, **options)
    expected = cluster.k_means(points, 6, n_init=1, return_n_iter=True, **options)
    assert (actual[0].dtype, actual[1].dtype) == (expected[0].dtype, expected[1].dtype)
    np.testing.assert_allclose(actual[0], expected[0], atol=1e-4)
    np.testing.assert_array_equal(actual[1], expected[1])
    assert actual[2:] == (pytest.approx(expected[2], rel=1e-4), expected[3])


@pytest.mark.parametrize("cluster_count", [127, 128, 300])
def test_k_means_matches_reference_for_many_clusters(cluster_count):
    points = generate_blobs(3001, 3, 5)[0]
    centres, labels, inertia = uwsep.k_means(
        points, cluster_count, init=points[:cluster_count], max_iter=4, tol=0
    )
    expected = reference.run_lloyd(points, np.ones(3001), points[:cluster_count], 4, 0)
    np.testing.assert_allclose(centres, expected[0], atol=1e-9)
    np.testing.assert_array_equal(labels, expected[1])
    assert inertia == pytest.approx(expected[2])


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("index", [0, 11, 40])
def test_find_nearest_centres_rejects_non_finite_points(index, value):
    points = -np.ones((41, 5), np.float32)
    points[index, 4] = value
    with pytest.raises(uwsep.InputError, match=rf"\[{index}, 4\]"):
        find_nearest_centres(points, np.eye(5))


def test_k_means_assigns_farthest_point_to_empty_cluster():
    points, initial_centres = np.array([[0.0], [1], [2], [50]]), np.array([[1.0], [1000], [2000]])
    centres, labels, inertia = uwsep.k_means(points, 3, init=initial_centres)
    assert (centres[1, 0], len(set(labels)), inertia) == (50, 3, 0.5)
    np.testing.assert_allclose(
        centres, reference.run_lloyd(points, np.ones(4), initial_centres, 300, 1e-4)[0]
    )


def test_k_means_handles_fewer_distinct_points_than_clusters():
    centres, labels, inertia = uwsep.k_means(
        np.repeat([[1.0], [4.0]], 20, axis=0), 5, random_state=0
    )
    assert (set(centres[:, 0]), len(set(labels)), inertia) == ({1, 4}, 2, 0)


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_k_means_ignores_zero_weight_points(init):
    points = [[0.0], [1], [10], [11], [1e6]]
    centres, *_ = uwsep.k_means(points, 2, sample_weight=[1, 1, 1, 3, 0], init=init, random_state=0)
    assert sorted(centres[:, 0]) == pytest.approx([0.5, 10.75])


def test_k_means_returns_best_restart():
    points, _ = generate_blobs(600, 2, 12, 0.1)
    inertias = [
        uwsep.k_means(points, 12, init="random", n_init=n, random_state=0)[2] for n in (1, 40)
    ]
    assert inertias[1] < 0.8 * inertias[0]


def test_k_means_separates_float32_clusters_far_from_origin():
    points, true_labels = generate_blobs(2000, 3, 4, 0.05)
    _, labels, _ = uwsep.k_means((points + 1e5).astype(np.float32), 4, random_state=0)
    assert len(set(zip(labels, true_labels, strict=True))) == len(set(labels)) == 4


@pytest.mark.parametrize(
    ("points", "options", "expected_message"),
    [
        (np.ones((1, 2)), {}, "only 1 points"),
        (np.ones(9), {}, "shape"),
        (np.ones((0, 2)), {}, "shape"),
        ([[0.0], [np.nan], [1]], {}, r"NaN.*\[1, 0\]"),
        (np.float32([[0], [1e30], [1]]), {}, "too far apart"),
        (np.eye(3), {"sample_weight": [1, 1]}, "sample_weight"),
        (np.eye(3), {"sample_weight": [1, -1, 1]}, "non-negative"),
        (np.eye(3), {"sample_weight": [0, 0, 0]}, "not all zero"),
        (np.eye(3), {"init": np.eye(3)}, r"shape \(2, 3\)"),
        (np.eye(3), {"init": "best"}, "init"),
        (np.eye(3), {"n_init": 0}, "n_init"),
        (np.eye(3), {"tol": -1}, "tol"),
    ],
)
def test_k_means_rejects_invalid_arguments(points, options, expected_message):
    with pytest.raises(uwsep.InputError, match=expected_message):
        uwsep.k_means(points, 2, **options)
