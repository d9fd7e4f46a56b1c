"""The sufficient statistics for every metric of an estimate against its reference."""

from typing import NamedTuple

import numpy as np

from uwsep._core import native


class PairSums(NamedTuple):
    """Sums over the samples of a reference r and an estimate e, in float64."""

    reference_energy: np.ndarray
    """Σ r²"""
    estimate_energy: np.ndarray
    """Σ e²"""
    product: np.ndarray
    """Σ re"""
    absolute_product: np.ndarray
    """Σ |re|"""
    error_energy: np.ndarray
    """Σ (e − r)²"""
    scaled_error_energy: np.ndarray
    """Σ (e − ar)², for the least-squares gain a."""
    centred_reference_energy: np.ndarray
    """Σ (r − r̄)²"""
    centred_estimate_energy: np.ndarray
    """Σ (e − ē)²"""
    centred_product: np.ndarray
    """Σ (r − r̄)(e − ē)"""


def compute_pair_sums(reference: np.ndarray, estimate: np.ndarray) -> PairSums:
    """Sum along the last axis of float32 or float64 arrays that broadcast together."""
    if reference.shape != estimate.shape:
        reference, estimate = np.broadcast_arrays(reference, estimate)
    *batch_shape, sample_count = reference.shape
    dtype = np.result_type(reference, estimate)
    signals = [x.astype(dtype, copy=False).reshape(-1, sample_count) for x in (reference, estimate)]
    sums = np.empty((len(PairSums._fields), len(signals[0])))
    native.pair_sums(*signals, sums.T)
    return PairSums(*sums.reshape(len(sums), *batch_shape))
