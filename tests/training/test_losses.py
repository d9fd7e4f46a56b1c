import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import entropy

from uwsep.training.losses import compute_affinity_loss, compute_divergence
from uwsep.training.tasks.deep_clustering.segments import Segments, compute_labels


@given(seed=st.integers(0, 999), bin_count=st.integers(1, 30), source_count=st.integers(1, 4))
def test_affinity_loss_matches_equation_21_without_silent_bins(seed, bin_count, source_count):
    rng = np.random.default_rng(seed)
    embeddings = rng.normal(size=(bin_count, 5))
    labels, is_active = (
        np.eye(source_count)[rng.integers(source_count, size=bin_count)],
        rng.random(bin_count) < 0.8,
    )
    theta = (embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True))[is_active]
    expected = np.sum((theta @ theta.T - labels[is_active] @ labels[is_active].T) ** 2)
    actual = compute_affinity_loss(
        *(torch.tensor(array)[None] for array in (embeddings, labels * is_active[:, None]))
    )
    assert actual.item() == pytest.approx(expected, rel=1e-4, abs=1e-3)


def test_affinity_loss_weights_soft_labels_as_one_point_per_source():
    rng = np.random.default_rng(0)
    embeddings, weights = rng.normal(size=(7, 4)), rng.random((7, 3))
    theta = np.repeat(embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True), 3, axis=0)
    labels, pair_weights = np.tile(np.eye(3), (7, 1)), np.outer(weights, weights)
    expected = np.sum(pair_weights * (theta @ theta.T - labels @ labels.T) ** 2)
    actual = compute_affinity_loss(torch.tensor(embeddings)[None], torch.tensor(weights)[None])
    assert actual.item() == pytest.approx(expected, rel=1e-5)


def test_affinity_loss_gradient_is_finite_for_zero_embedding():
    embeddings = torch.zeros(1, 4, 3, requires_grad=True)
    compute_affinity_loss(embeddings, torch.ones(1, 4, 2)).backward()
    assert embeddings.grad.isfinite().all()


def test_dominant_labels_mark_loudest_source_of_active_bins():
    sources = np.array([[4, 1, 1e-6], [2, 3, 2e-6]], np.float32)[:, None, None]
    labels = compute_labels(Segments(sources.sum(axis=0), sources, np.ones(2)), "dominant")
    assert labels[:, 0, 0].tolist() == [[1, 0, 0], [0, 1, 0]]


def test_balanced_labels_give_faint_disjoint_source_comparable_weight():
    sources = np.array([[100, 0, 0], [0, 1, 0]], np.float32)[:, None, None]
    segments = Segments(sources.sum(axis=0), sources, np.array([100, 1]) / 101)
    labels = compute_labels(segments, "balanced")[:, 0, 0]
    assert (labels > 0).tolist() == [[True, False, False], [False, True, False]]
    assert labels.sum() == pytest.approx(1)
    assert labels[1, 1] > 0.3


@given(seed=st.integers(0, 999), bin_count=st.integers(2, 30))
def test_divergence_matches_scipy(seed, bin_count):
    targets, estimates = np.random.default_rng(seed).random((2, 3, bin_count))
    targets[:, 0] = 0
    actual = compute_divergence(torch.from_numpy(targets), torch.from_numpy(estimates))
    np.testing.assert_allclose(actual, entropy(targets, estimates, axis=1), atol=1e-5)
