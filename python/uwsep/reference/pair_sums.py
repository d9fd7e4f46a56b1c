"""The reference implementation of `uwsep.dsp.pair_sums`."""

import numpy as np

from uwsep.dsp.pair_sums import PairSums


def compute_pair_sums(reference: np.ndarray, estimate: np.ndarray) -> PairSums:
    """Sum along the last axis. No reference may be silent."""
    r, e = reference.astype(float, copy=False), estimate.astype(float, copy=False)
    energy, product = np.vecdot(r, r), np.vecdot(r, e)
    error, scaled_error = e - r, e - (product / energy)[..., None] * r
    centred_r, centred_e = (x - x.mean(axis=-1, keepdims=True) for x in (r, e))
    return PairSums(
        energy,
        np.vecdot(e, e),
        product,
        np.abs(r * e).sum(axis=-1),
        np.vecdot(error, error),
        np.vecdot(scaled_error, scaled_error),
        np.vecdot(centred_r, centred_r),
        np.vecdot(centred_e, centred_e),
        np.vecdot(centred_r, centred_e),
    )
