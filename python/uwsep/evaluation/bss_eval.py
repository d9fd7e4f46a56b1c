"""BSS Eval's SDR, SIR and SAR of estimates that are already paired with their references."""

import numpy as np
lazy from fast_bss_eval.numpy.metrics import square_cosine_metrics

from uwsep.evaluation.metrics import compute_energy, compute_ratio_db, divide_safely

BSS_EVAL_KEYS = ("bss_sdr", "bss_sir", "bss_sar")
_TAP_COUNT = 512
_DIAGONAL_LOADING = 1e-12  # regularises the singular autocorrelation of a pure tone


def compute_bss_eval(references: np.ndarray, estimates: np.ndarray) -> np.ndarray:
    """Return `(3, references)`: the scores of `BSS_EVAL_KEYS`, in dB."""
    references, estimates = (
        signals.astype(float, copy=False) for signals in (references, estimates)
    )
    scores = np.full((len(BSS_EVAL_KEYS), len(references)), np.nan)
    is_active = estimates.any(axis=-1) & references.any(axis=-1)
    if references.shape[-1] > _TAP_COUNT * len(references):
        # fast_bss_eval's function for fixed pairs fails on NumPy 2, and its PyTorch version
        # fails once the thread count has been set, so this takes the pairwise diagonal.
        # The library treats low-level signals as silence, so they are scaled to unit norm.
        normalised_signals = (
            divide_safely(signals, np.sqrt(compute_energy(signals))[:, None])
            for signals in (references, estimates)
        )
        squared_cosines = square_cosine_metrics(
            *normalised_signals,
            _TAP_COUNT,
            load_diag=_DIAGONAL_LOADING,
            pairwise=True,
        )
        # The fraction of each estimate's energy in the span of its reference, and of all.
        target_fraction, sources_fraction = (
            np.diagonal(matrix).clip(0, 1) for matrix in squared_cosines
        )
        target_energy = np.array([target_fraction, target_fraction, sources_fraction])
        error_energy = np.array(
            [1 - target_fraction, sources_fraction - target_fraction, 1 - sources_fraction]
        ).clip(0)
        scores[:, is_active] = compute_ratio_db(target_energy, error_energy)[:, is_active]
    return scores
